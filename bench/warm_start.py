"""A warm start after a tenth more rows, against a fit from nothing."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import streamhs
from bench.harness import Options, Record, best_seconds
from bench.labelled import Split, labelled_sets

ORACLES = {
    "two classes, `far`": streamhs.Oracle(64, 0.05, "far", 0.5),
    "20 classes, `uniform`": streamhs.Oracle(128, 0.2, "uniform", classes=20, overlap=0.2),
}
ROWS, TESTED_ROWS = 1_100_000, 200_000
REAL_SETS = ("noisyag_news", "sentiment_polarity", "Dry Bean")


def run(options: Options) -> Iterator[Record]:
    for split in _splits(options):
        yield _compared(split)


def _splits(options: Options) -> Iterator[Split]:
    for name, oracle in ORACLES.items():
        rows = oracle.sample(5500 if options.quick else ROWS)[:2]
        yield Split(name, True, *rows, *replace(oracle, noise=0).sample(TESTED_ROWS, draw=1)[:2])
    if not options.quick:
        yield from (s for s in labelled_sets(options.data, False) if s.name.startswith(REAL_SETS))


def _compared(split: Split) -> Record:
    X, y, old, fits = split.X, split.y, len(split.y) * 10 // 11, {}
    earlier = streamhs.HalfspaceClassifier(warm_start=True).fit(X[:old], y[:old])
    cold, warm = best_seconds(
        lambda: fits.update(cold=streamhs.HalfspaceClassifier().fit(X, y)),
        lambda: fits.update(warm=copy(earlier).fit(X, y)),
        repeats=2,
    )
    errors = {f"{k}_error": 1 - fit.score(split.X_test, split.y_test) for k, fit in fits.items()}
    return {
        "set": split.name,
        "rows": len(y),
        "cold_seconds": cold,
        "speed_up": cold / warm,
    } | errors
