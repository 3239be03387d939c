"""Audit, correct, refit, on labels that crowds gave. The reference labels stand in for a reviewer.

The rows to review are chosen by the audit, by cleanlab, or at random. Each choice goes through a
corrections file and the default fit, and is scored on the test rows' reference labels.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import streamhs
from bench.cleanlab_rival import logistic_chances, rankings
from bench.harness import Options, Record
from bench.labelled import Split, noisy_sets

SETS = ("noisyag_news, embeddings, `noisy`", "sentiment_polarity, embeddings, `noisy`")
REVIEWED_SHARES = (0.05, 0.1, 0.2)
RANDOM_DRAWS = 3


def run(options: Options) -> Iterator[Record]:
    with options.scratch() as folder:
        for data in noisy_sets(options.data):
            if data.name in SETS:
                yield from _reviews(data, folder / "suspects.csv", options.quick)


def _reviews(data: Split, sheet: Path, is_quick: bool) -> Iterator[Record]:
    X, y, n = data.X, data.y, len(data.y)
    first = streamhs.HalfspaceClassifier().fit(X, y)

    def after_review(chooser: str, rows: NDArray) -> Record:
        pd.DataFrame({"row": rows, "corrected": data.y_gold[rows]}).to_csv(sheet, index=False)
        refitted = streamhs.HalfspaceClassifier().fit(streamhs.source(X, corrections=sheet), y)
        return {
            "data": data.name,
            "rows": n,
            "reviewed": len(rows),
            "chooser": chooser,
            "fixed": int(np.sum(y[rows] != data.y_gold[rows])),
            "error": 1 - refitted.score(data.X_test, data.y_test),
        }

    yield after_review("none", np.arange(0))
    theirs, random = rankings(y, logistic_chances(X, y))[0], np.random.default_rng(0)
    for share in REVIEWED_SHARES[: 1 if is_quick else None]:
        top = round(share * n)
        yield after_review("streamhs", streamhs.audit(first, X, y, top).rows)
        yield after_review("cleanlab", theirs[:top])
        for _ in range(1 if is_quick else RANDOM_DRAWS):
            yield after_review("random", random.permutation(n)[:top])
    yield after_review("all", np.arange(n))
