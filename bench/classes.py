"""A hundred overlapping classes with wrong labels, beside a pass's two matrix products."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import streamhs
from bench.harness import Options, Record, best_seconds, seconds
from streamhs.data.zarr.store_writer import new_store, rows_per_chunk
from streamhs.engine.memory_plan import wanted_threads
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.opening import Request
from streamhs.model.linear import Linear
from streamhs.solvers.sums import SumLoss

ORACLE = streamhs.Oracle(384, 0.2, "uniform", classes=100, overlap=0.33, correlation=0.9)
TESTED_ROWS = 100_000
PRODUCT_ROWS = 4096


def run(options: Options) -> Iterator[Record]:
    oracle = replace(ORACLE, features=48, classes=12) if options.quick else ORACLE
    X, y, _ = oracle.sample(100_000 if options.quick else 1_000_000)
    X_test, y_test, _ = replace(oracle, noise=0).sample(TESTED_ROWS, draw=1)
    least = np.mean((X_test @ oracle.coef.T.astype("f4")).argmax(axis=1) != y_test)
    (products,) = best_seconds(partial(_two_products, X, oracle.coef.astype("f4")), repeats=3)

    def record(work: str, time: float, model: object = None) -> Record:
        error = model and 1 - model.score(X_test, y_test)
        timing = {"work": work, "seconds": time, "times_products": time / products}
        quality = {"error": error, "times_least_error": error and error / least}
        return timing | {"passes": getattr(model, "n_passes_", None)} | quality

    yield record("The two products", products)
    with options.scratch() as folder:
        mixed, order = _stored(folder / "mixed.zarr", X, y), np.argsort(y, kind="stable")
        yield record("A pass for the softmax's gradient", _pass_seconds(mixed, oracle.coef))
        by_class = _stored(folder / "sorted.zarr", X[order], y[order])
        for work, store in (("streamhs", mixed), ("streamhs, sorted by class", by_class)):
            model = streamhs.HalfspaceClassifier()
            yield record(work, *best_seconds(partial(model.fit, store), repeats=2), model)
    rival = LogisticRegression()
    yield record("LogisticRegression, in memory", seconds(partial(rival.fit, X, y)), rival)


def _two_products(X: NDArray, coef: NDArray) -> None:
    """Each thread takes whole tiles, which is faster than BLAS's own threads."""

    def products(start: int) -> None:
        rows = X[start : start + PRODUCT_ROWS]
        (coef @ rows.T) @ rows

    with threadpool_limits(1), ThreadPoolExecutor(wanted_threads(None)) as pool:
        list(pool.map(products, range(0, len(X), PRODUCT_ROWS)))


def _pass_seconds(store: Path, coef: NDArray) -> float:
    linear = Linear(coef.astype("f4"), np.zeros(len(coef)), np.zeros(coef.shape[1], "f4"))
    with open_passes(Request(store), "1GB", None) as passes:
        passes = passes.coded(read_labels(passes).for_training(None))
        return best_seconds(partial(passes.run, SumLoss(linear, q=0.5)), repeats=3)[0]


def _stored(path: Path, X: NDArray, y: NDArray) -> Path:
    chunk_rows = rows_per_chunk(X[0].nbytes, 10**9)
    with new_store(path) as store:
        store.array("X", X.dtype, (chunk_rows, X.shape[1]), "none").append(X)
        store.array("y", y.dtype, (chunk_rows,)).append(y)
    os.sync()  # Or the first measurement would share the machine with the writing.
    return path
