"""The default fit of a cached store, beside one epoch of SGD and a converged convex fit."""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean, median

import numpy as np
import zarr
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamhs
from bench.fitters import ours, sgd_epoch
from bench.harness import GIB, Options, Record, seconds
from bench.real_data import fashion_tops
from bench.stores import rows_in
from streamhs.support.gaussian import disagreement

FEATURES, NOISE, THRESHOLD = 64, 0.05, 1.0
TURNS = 5
FASHION_TRAINING_ROWS = 60_000


def run(options: Options) -> Iterator[Record]:
    for adversary in ("far", "margin"):
        with options.scratch() as folder:
            yield from _planted(folder, options.size(4), adversary)
    yield from _shifted_fashion(options)


def _planted(folder: Path, n_bytes: int, adversary: str) -> Iterator[Record]:
    store, rows = folder / "raw.zarr", rows_in(n_bytes, FEATURES)
    oracle = streamhs.generate(store, rows, FEATURES, NOISE, adversary, THRESHOLD)
    os.sync()

    def distance(coef: np.ndarray, intercept: float, _: object) -> float:
        return disagreement(coef, intercept, oracle.coef, oracle.threshold) / NOISE

    fit, epoch = ours("auto", store), sgd_epoch(store)
    model, turns = fit(), [(seconds(fit), seconds(epoch)) for _ in range(TURNS)]
    case = {"noise": adversary, "gib": n_bytes / GIB}
    yield case | {
        "passes": model[2],
        "seconds": median(own for own, _ in turns),
        "times_sgd": median(rival / own for own, rival in turns),
        "disagreement_over_epsilon": distance(*model),
        "convex_disagreement_over_epsilon": distance(*ours("convex", store)()),
    }

    packed = folder / "zstd.zarr"
    part = zarr.open_group(store, mode="r")
    group = zarr.create_group(packed)  # With zarr's own codec and chunks.
    for name in ("X", "y"):
        group.create_array(name, data=part[name][: rows // 2])
    model = ours("auto", packed)()
    yield {"noise": adversary, "zstd_gib": n_bytes / 2 / GIB, "passes": model[2]}


def _shifted_fashion(options: Options) -> Iterator[Record]:
    """Each image in nine places. The rows hold one shift after another."""
    if not (fashion := fashion_tops()):
        return
    rows = FASHION_TRAINING_ROWS // (6 if options.quick else 1)
    X, y = shifted(fashion.X[:rows], fashion.y[:rows])
    test = shifted(fashion.X[FASHION_TRAINING_ROWS:], fashion.y[FASHION_TRAINING_ROWS:])

    rival = make_pipeline(StandardScaler(copy=False), LogisticRegression(solver="newton-cholesky"))
    logistic_error = 1 - rival.fit(X.astype(np.float32), y).score(*test)
    for memory in ("128MB", "64MB"):
        fits = [
            streamhs.HalfspaceClassifier(memory=memory, random_state=k).fit(X, y) for k in (0, 1)
        ]
        yield {
            "set": "Fashion-MNIST, shifted",
            "mb": X.nbytes / 1e6,
            "memory": memory,
            "passes": fmean(fit.n_passes_ for fit in fits),
            "error": fmean(1 - fit.score(*test) for fit in fits),
            "logistic_error": logistic_error,
        }


def shifted(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    images, shifts = X.reshape(-1, 28, 28), list(product((0, -1, 1), repeat=2))
    moved = np.concatenate([np.roll(images, shift, (1, 2)) for shift in shifts])
    return moved.reshape(-1, 784), np.tile(y, len(shifts))
