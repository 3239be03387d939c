"""Learning from votes, against the majority, Dawid-Skene and CROWDLAB with logistic regression."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import softmax
from scipy.stats import spearmanr

import streamhs
from bench.accuracy.paired import standard_errors_above
from bench.data.crowds import simulated_crowd
from bench.data.labelled import Split, labelled_sets
from bench.harness import Options, Record
from bench.rivals.cleanlab import logistic_chances
from bench.rivals.logistic import fewest_mistakes
from bench.tuning import cached

REAL, SIMULATED = ("sentiment_polarity", "trec_weak"), ("cifar10n", "banking77")
DRAWS = 1
# Annotators with this many votes have their accuracy compared with that on the reference labels.
RANKED_VOTES = 10


def run(options: Options) -> Iterator[Record]:
    wanted = [*REAL, *SIMULATED][: 1 if options.quick else None]
    with options.scratch() as folder:
        for data in labelled_sets(options.data, wide=False):
            if (name := data.name.split(",")[0]) not in wanted:
                continue
            wanted.remove(name)
            classes, gold = np.unique(data.y_gold, return_inverse=True)
            data = data._replace(name=name, y_gold=gold, y_test=classes.searchsorted(data.y_test))
            if name in REAL:
                votes = pd.read_csv(
                    options.data / "labelled" / name / "votes.csv.gz", dtype={"label": str}
                )
                crowds = [votes.assign(label=classes.searchsorted(np.array(votes["label"], str)))]
            else:
                crowds = [simulated_crowd(gold, seed) for seed in range(DRAWS)]
            yield _compared(data, crowds, folder / "votes.parquet")


def _compared(data: Split, crowds: list[pd.DataFrame], path: Path) -> Record:
    mistakes: dict[str, list[NDArray]] = {}
    correlations, test = [], (data.X_test, data.y_test)
    for votes in crowds:
        votes.to_parquet(path)
        clf = streamhs.HalfspaceClassifier().fit(streamhs.source(data.X, votes=path))
        mistakes.setdefault("streamhs", []).append(clf.predict(data.X_test) != data.y_test)
        rows, votes["item"] = np.unique(votes["row"], return_inverse=True)
        for rival, labels in _consensuses(data.X[rows], votes).items():
            mistakes.setdefault(rival, []).append(fewest_mistakes(data.X[rows], labels, *test))
        truly = (votes["label"] == data.y_gold[votes["row"]]).groupby(votes["annotator"]).mean()
        ranked = [own for own in clf.annotators_ if own["votes"] >= RANKED_VOTES]
        pairs = [(own["accuracy"], truly[own["annotator"]]) for own in ranked]
        correlations.append(spearmanr(pairs)[0])
    errors = {name: np.mean(own) for name, own in mistakes.items()}
    best = min(errors.keys() - {"streamhs"}, key=errors.get)
    return {
        "data": data.name,
        "draws": len(crowds),
        **errors,
        "gold": fewest_mistakes(data.X, data.y_gold, *test).mean(),
        "standard_errors_above_best": standard_errors_above(mistakes["streamhs"], mistakes[best]),
        "rank_correlation": np.mean(correlations),
    }


@cached
def _consensuses(X: NDArray, votes: pd.DataFrame) -> dict[str, NDArray]:
    counts = pd.crosstab(votes["item"], votes["label"]).to_numpy()
    majority = (counts + np.random.default_rng(0).random(counts.shape) / 2).argmax(axis=1)
    wide = votes.pivot_table("label", "item", "annotator", "last").astype("Int64")
    # Float16 marks embeddings, which keep their geometry.
    chances = logistic_chances(X.astype(np.float16), majority)
    found = get_label_quality_multiannotator(
        wide, chances, return_detailed_quality=False, return_annotator_stats=False, verbose=False
    )
    return {
        "majority": majority,
        "dawid_skene": _dawid_skene(votes, counts / counts.sum(axis=1, keepdims=True)),
        "crowdlab": found["label_quality"]["consensus_label"].to_numpy(int),
    }


def _dawid_skene(votes: pd.DataFrame, truth: NDArray, steps: int = 30) -> NDArray:
    """Each matrix is shrunk to the crowd's by five votes for each class, as few votes need."""
    k, (who, names) = truth.shape[1], pd.factorize(votes["annotator"])
    places = votes["item"], who * k + votes["label"]
    cast = csr_array((np.ones(len(votes)), places), (len(truth), len(names) * k))
    for _ in range(steps):
        counts = (cast.T @ truth).reshape(-1, k, k)
        pooled = counts.sum(axis=0) + 1
        counts += 5 * pooled / pooled.sum(axis=0)
        logs = np.log(counts / counts.sum(axis=1, keepdims=True)).reshape(-1, k)
        truth = softmax(cast @ logs + np.log(truth.mean(axis=0)), axis=1)
    return truth.argmax(axis=1)
