"""How well the audit finds wrong labels and spares right ones, beside cleanlab.

Both see only the given labels. `cleanlab` is its default ranking of out-of-fold probabilities from
logistic regression with a tuned ridge. `cleanlab_best` is the best of its rankings for each case,
chosen with hindsight, and `cleanlab_boosted` is the same from gradient boosting.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

import streamhs
from bench.data.labelled import noisy_sets
from bench.data.real import corrupt, real_sets
from bench.harness import Options, Record
from bench.rivals.cleanlab import accused, boosted_chances, logistic_chances, rankings
from streamhs.diagnostics.audit import Audit

PLANTED = (*product(("random", "far"), (0.01, 0.05)), ("pull", 0.01), ("one-sided", 0.01))
# A rare class's share of the rows, and how many standard deviations it lies from the other.
RARE_CLASSES = ((0.01, 1.0), (0.01, 2.0), (0.001, 2.0))
RANDOM_FLIPS, TEXT_FLIPS, QUICK_ROWS, SEED = 0.05, 0.2, 3000, 0
# With fewer rows, chance alone would move a tenth's observed share by about 0.1.
ROWS_PER_TENTH = 100

Measure = Callable[[NDArray], float]
"""Scores a ranking, from whether each row in it is wrong."""


def run(options: Options) -> Iterator[Record]:
    for part in (
        real_mistakes,
        flipped_tables,
        planted_flips,
        clean_tables,
        rare_classes,
        flipped_text,
        raw_text,
    ):
        yield from ({"part": part.__name__} | record for record in part(options))


def real_mistakes(options: Options) -> Iterator[Record]:
    for split in noisy_sets(options.data):
        X, y, gold = _rows(options, split.X, split.y, split.y_gold)
        yield {"data": split.name} | _compared(X, y, y != gold, _average_precision)


def flipped_tables(options: Options) -> Iterator[Record]:
    for name, X, y in real_sets(options.data, wide=False):
        X, y = _rows(options, X, y)
        labels = {"random": y ^ (np.random.default_rng(SEED).random(len(y)) < RANDOM_FLIPS)}
        labels |= {noise: corrupt(X, y, noise, SEED) for noise in ("far", "pull")}
        for noise, noisy in labels.items():
            found = _compared(X, noisy, noisy != y, _average_precision, with_boosting=True)
            yield {"data": name, "noise": noise} | found


def planted_flips(options: Options) -> Iterator[Record]:
    for (noise, epsilon), threshold in product(PLANTED, (0.0, 1.0)):
        oracle = streamhs.Oracle(32, epsilon, noise, threshold, SEED)
        X, y, flipped = oracle.sample(QUICK_ROWS if options.quick else 100_000)
        found = _compared(X, (y > 0).astype(int), flipped, _precision_at_top, int(flipped.sum()))
        yield {"noise": noise, "threshold": threshold} | found


def clean_tables(options: Options) -> Iterator[Record]:
    for name, X, y in real_sets(options.data, wide=False):
        yield {"data": name} | _accusations(*_rows(options, X, y))


def rare_classes(options: Options) -> Iterator[Record]:
    rows, seeds = (20_000, 1) if options.quick else (100_000, 5)
    for (share, distance), seed in product(RARE_CLASSES, range(seeds)):
        random = np.random.default_rng(seed)
        y = (random.random(rows) < share).astype(int)
        X = random.standard_normal((rows, 10)) + y[:, None] * distance / np.sqrt(10)
        case = {"share": share, "distance": distance, "seed": seed}
        yield case | _accusations(X.astype(np.float32), y)


def flipped_text(options: Options) -> Iterator[Record]:
    """The reference labels, with random flips. Their own mistakes count as right labels."""
    for split in noisy_sets(options.data):
        name, kind, column = split.name.split(", ")
        if column == "`noisy`" and name != "cifar10n":
            (X, gold), random = _rows(options, split.X, split.y_gold), np.random.default_rng(SEED)
            flipped, k = random.random(len(gold)) < TEXT_FLIPS, gold.max() + 1
            y = np.where(flipped, (gold + random.integers(1, k, len(gold))) % k, gold)
            audit = streamhs.audit(streamhs.HalfspaceClassifier().fit(X, y), X, y, len(y))
            yield {"data": f"{name}, {kind}", "rows": len(y)} | _estimates(audit, flipped)


def raw_text(options: Options) -> Iterator[Record]:
    """Words and pairs of words are so many that the model memorises the labels."""
    if (path := options.data / "labelled" / "noisyag_news" / "table.csv.gz").exists():
        table = pd.read_csv(path, keep_default_na=False).query("split == 'train'")
        table = table.iloc[_rows(options, np.arange(len(table)))[0]]
        X, y, is_wrong = table[["text"]], table["noisy"], np.array(table["noisy"] != table["gold"])
        clf = streamhs.HalfspaceClassifier(encode={"text": "text"}).fit(X, y)
        audit = streamhs.audit(clf, X, y, top=None)
        counts = {"listed": audit.listed, "wrong_among_them": int(is_wrong[audit.rows].sum())}
        yield {"data": "noisyag_news", "rows": len(y), "wrong": int(is_wrong.sum())} | counts


def _estimates(audit: Audit, is_wrong: NDArray) -> Record:
    """The gap is the largest between flip probability and observed share in a tenth of 0 to 1."""
    tenths = np.minimum(10 * audit.probabilities, 9).astype(int)
    counts = np.bincount(tenths)
    gaps = np.bincount(tenths, audit.probabilities - is_wrong[audit.rows]) / counts.clip(1)
    return {
        "wrong": int(is_wrong.sum()),
        "expected_flips": audit.expected_flips,
        "range": audit.wrong_label_range,
        "largest_gap": float(np.abs(gaps[counts >= ROWS_PER_TENTH]).max(initial=0)),
    }


def _compared(
    X: Any,
    y: NDArray,
    is_wrong: NDArray,
    measure: Measure,
    top: int | None = None,
    with_boosting: bool = False,
) -> Record:
    """`measure` sees the first `top` rows of each ranking, or else all of them."""
    clf = streamhs.HalfspaceClassifier().fit(X, y)
    by_evidence = streamhs.audit(clf, X, y, top or len(y))
    record = {
        "rows": len(y),
        **_estimates(by_evidence, is_wrong),
        "streamhs": measure(is_wrong[by_evidence.rows]),
    }

    def rival(chances: NDArray) -> list[float]:
        return [measure(is_wrong[order[:top]]) for order in rankings(y, chances)]

    scores = rival(logistic_chances(X, y))
    record |= {"cleanlab": scores[0], "cleanlab_best": max(scores)}
    if with_boosting:
        record["cleanlab_boosted"] = max(rival(boosted_chances(X, y)))
    return record


def _accusations(X: NDArray, y: NDArray) -> Record:
    audit = streamhs.audit(streamhs.HalfspaceClassifier().fit(X, y), X, y, top=None)
    return {
        "rows": len(y),
        "rarer_class": int(np.bincount(y).min()),
        "contradicted": audit.contradicted,
        **audit.listed_kinds,
        "expected_flips": audit.expected_flips,
        "likely_flips": int(np.sum(audit.probabilities > 0.5)),
        "flip_rates": audit.flip_rates,
        "cleanlab": int(accused(y, logistic_chances(X, y)).sum()),
    }


def _average_precision(is_wrong: NDArray) -> float:
    return float(average_precision_score(is_wrong, -np.arange(len(is_wrong))))


def _precision_at_top(is_wrong: NDArray) -> float:
    return float(is_wrong.mean())


def _rows(options: Options, *arrays: Any) -> tuple[Any, ...]:
    """All of them, or a sample for a quick run."""
    if not options.quick:
        return arrays
    chosen = np.random.default_rng(SEED).permutation(arrays[0].shape[0])[:QUICK_ROWS]
    return tuple(array[chosen] for array in arrays)
