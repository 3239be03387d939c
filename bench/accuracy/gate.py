"""Real tables of many classes, enlarged with jitter and fitted in too little memory to hold them.

The rival is scikit-learn's converged fit.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamhs
from bench.data.labelled import labelled_sets
from bench.harness import Options, Record
from bench.tuning import cached

MEMORY, JITTER, FRESH_ROWS = "32MB", 0.2, 20_000
TABLES = ("Dry Bean", "noisyag_news, embeddings, `noisy`", "trec_weak, embeddings, `noisy`")


def run(options: Options) -> Iterator[Record]:
    for name, X, y in _tables(options):
        random, rows = np.random.default_rng(0), min(150_000, 8_000_000 // X.shape[1])
        training, fresh = (_enlarged(X, y, n, random) for n in (rows, FRESH_ROWS))
        ours = streamhs.HalfspaceClassifier(memory=MEMORY).fit(*training)
        yield {
            "set": name.split(", `")[0],
            "rows": rows,
            "classes": len(np.unique(y)),
            "passes": ours.n_passes_,
            "error": 1 - ours.score(*fresh),
            "logistic_error": _logistic_error(training, fresh),
        }


@cached
def _logistic_error(training: tuple, fresh: tuple) -> float:
    rival = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cg"))
    return 1 - rival.fit(*training).score(*fresh)


def _tables(options: Options) -> Iterator[tuple[str, NDArray, NDArray]]:
    for name in ("wine",) if options.quick else ("iris", "wine", "digits"):
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)
    for split in [] if options.quick else labelled_sets(options.data, wide=False):
        if split.name in TABLES:
            yield split.name, split.X, np.unique(split.y_gold, return_inverse=True)[1]


def _enlarged(X: NDArray, y: NDArray, n: int, random: np.random.Generator) -> tuple:
    rows = random.integers(len(y), size=n)
    noise = JITTER * X.std(axis=0) * random.standard_normal((n, X.shape[1]))
    return (X[rows] + noise).astype(np.float32), y[rows]
