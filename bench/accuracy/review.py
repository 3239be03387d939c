"""Audit, review, refit, on labels that crowds and rules gave. Reference labels do the reviewing.

A sheet has the audit's top suspects, spot checks drawn from the other rows, or half of each. The
rivals overwrite the reviewed labels, or train on the reviewed rows alone.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.decomposition import PCA

import streamhs
from bench.accuracy.paired import standard_errors_above
from bench.data.labelled import Split, noisy_sets
from bench.harness import Options, Record
from bench.rivals.logistic import fewest_mistakes

NEWS = "noisyag_news, embeddings, `noisy`"
EVERY_MIX, HALF = (1.0, 0.5, 0.0), (0.5,)
# For each set: the numbers of reviewed rows, and the shares of suspects among them.
CASES = {
    NEWS: {20: HALF, 200: HALF, 500: EVERY_MIX, 2000: HALF},
    "noisyag_news, words, `noisy`": {500: HALF},
    "trec_weak, embeddings, `noisy`": {20: HALF, 236: EVERY_MIX, 945: HALF},
    "sentiment_polarity, embeddings, `noisy`": {20: HALF, 1000: HALF},
    "cifar10n, embeddings, `noisy_worst`": {20: HALF, 3000: HALF},
}
DRAWS = 2
# Intervals are checked on many draws of so few rows and features that each fit is quick.
INTERVAL_DRAWS, INTERVAL_ROWS, INTERVAL_FEATURES, INTERVAL_REVIEWED = 100, 3000, 24, 300


def run(options: Options) -> Iterator[Record]:
    with options.scratch() as folder:
        for data in noisy_sets(options.data):
            if data.name == NEWS or (data.name in CASES and not options.quick):
                yield from _reviews(data, folder / "sheet.csv", 1 if options.quick else DRAWS)
            if data.name == NEWS:
                yield _intervals(
                    data, folder / "sheet.csv", 10 if options.quick else INTERVAL_DRAWS
                )


def _reviews(data: Split, sheet: Path, n_draws: int) -> Iterator[Record]:
    first = streamhs.HalfspaceClassifier().fit(data.X, data.y)
    ranked = streamhs.audit(first, data.X, data.y, max(CASES[data.name])).rows
    test = data.X_test, data.y_test
    unreviewed = 1 - first.score(*test)
    for size, shares in CASES[data.name].items():
        for share in shares:
            ours, overwriting, alone = [], [], []
            for seed in range(1 if share == 1 else n_draws):
                rows = _review(sheet, ranked[: round(share * size)], size, data.y_gold, seed)
                clf = streamhs.HalfspaceClassifier(random_state=seed)
                clf.fit(streamhs.source(data.X, reviewed=sheet), data.y)
                ours.append(clf.predict(data.X_test) != data.y_test)
                labels = data.y.copy()
                labels[rows] = data.y_gold[rows]
                overwriting.append(fewest_mistakes(data.X, labels, *test))
                alone.append(fewest_mistakes(data.X[rows], labels[rows], *test))
            yield {
                "data": data.name,
                "reviewed": size,
                "suspects": share,
                "draws": len(ours),
                "unreviewed": unreviewed,
                "error": np.mean(ours),
                "overwriting": np.mean(overwriting),
                "alone": np.mean(alone),
                "standard_errors_above_overwriting": standard_errors_above(ours, overwriting),
            }


def _intervals(data: Split, sheet: Path, n_draws: int) -> Record:
    """Each draw has other training rows. The true error is that on all the remaining ones."""
    features = PCA(INTERVAL_FEATURES, random_state=0).fit_transform(data.X.astype(np.float32))
    holds, gaps = [], []
    for seed in range(n_draws):
        own, rest = np.split(np.random.default_rng(seed).permutation(len(data.y)), [INTERVAL_ROWS])
        X, y, gold = features[own], data.y[own], data.y_gold[own]
        first = streamhs.HalfspaceClassifier("convex").fit(X, y)
        doubts = first.predict_proba(X)[np.arange(len(y)), y]
        _review(sheet, np.argsort(doubts)[: INTERVAL_REVIEWED // 2], INTERVAL_REVIEWED, gold, seed)
        clf = streamhs.HalfspaceClassifier().fit(streamhs.source(X, reviewed=sheet), y)
        found, error = clf.validation_, 1 - clf.score(features[rest], data.y_gold[rest])
        pairs = (
            (found["true_interval"], error),
            (found["wrong_labels_interval"], np.mean(y != gold)),
        )
        holds.append([low <= value <= high for (low, high), value in pairs])
        gaps.append(found["true_error"] - error)
    of_error, of_wrong_labels = np.mean(holds, axis=0)
    return {
        "interval_draws": n_draws,
        "true_interval_holds": of_error,
        "wrong_labels_interval_holds": of_wrong_labels,
        "true_error_bias": np.mean(gaps),
    }


def _review(sheet: Path, suspects: NDArray, size: int, gold: NDArray, seed: int) -> NDArray:
    """Write an answered sheet of these suspects, filled up with spot checks."""
    others = np.random.default_rng([seed, 1]).permutation(np.setdiff1d(range(len(gold)), suspects))
    rows = np.concatenate([suspects, others])[:size].astype(int)
    table = pd.DataFrame({"row": rows, "corrected": gold[rows]})
    table.assign(spot_check=np.arange(size) >= len(suspects)).to_csv(sheet, index=False)
    return rows
