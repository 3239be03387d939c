"""Rivals on a dense store of two classes. Each prepares untimed, and returns the work to time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sklearn
import zarr
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, SGDClassifier

from bench.rivals import vowpal_wabbit
from bench.stores import chunk_files

Work = Callable[[], Any]
"""Returns a model with `coef_` and `intercept_`."""


def sgd_epoch(store: Path, step: float, is_mapped: bool = False) -> Work:
    """It reads through zarr, or else maps our raw files and verifies nothing."""
    (X, y), files = _arrays(store), chunk_files(store)
    labels, size = y[:], X.chunks[0]

    def chunk(k: int) -> NDArray:
        if is_mapped:
            return np.memmap(files[k], X.dtype, "c", shape=X.chunks)[: len(labels) - k * size]
        return X[k * size : (k + 1) * size]

    def work() -> SGDClassifier:
        # The hinge is its fastest loss, and the rows come shuffled.
        model = SGDClassifier(penalty=None, learning_rate="constant", eta0=step, shuffle=False)
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            for k in range(len(files)):
                rows = chunk(k).astype(np.float32, copy=False)
                model.partial_fit(rows, labels[k * size : (k + 1) * size], classes=[-1, 1])
        return model

    return work


def logistic_regression(store: Path) -> Work:
    return _in_memory(LogisticRegression(), store)


def glum(store: Path) -> Work:
    from glum import GeneralizedLinearRegressor

    return _in_memory(GeneralizedLinearRegressor(family="binomial", alpha=0), store)


def dask_ml(store: Path) -> Work:
    """L-BFGS is its fastest solver here."""
    import dask.array as da
    from dask_ml.linear_model import LogisticRegression

    X, y = (da.from_zarr(array) for array in _arrays(store))
    model = LogisticRegression(solver="lbfgs", solver_kwargs={"normalize": False})
    return lambda: model.fit(X.astype(np.float32), (y > 0).astype(np.float32))


def vowpal_wabbit_pass(store: Path, step: float) -> Work:
    X, y = _arrays(store)

    def lines(start: int) -> pa.Array:
        rows = X[start : start + X.chunks[0]].astype(np.float32)
        parts = [pc.cast(y[start : start + len(rows)], pa.string()), " |"]
        for j, column in enumerate(rows.T):
            parts += [f" {j}:", pc.cast(np.ascontiguousarray(column), pa.string())]
        return pc.binary_join_element_wise(*parts, "\n", "")

    cache, batches = store.with_suffix(".cache"), map(lines, range(0, X.shape[0], X.chunks[0]))
    vowpal_wabbit.convert(batches, cache, X.shape[1])
    return lambda: vowpal_wabbit.Fitted(cache, X.shape[1], "hinge", step, epochs=1)


def _arrays(store: Path) -> tuple[zarr.Array, zarr.Array]:
    group = zarr.open_group(store, mode="r")
    return group["X"], group["y"]


def _in_memory(model: Any, store: Path) -> Work:
    X, y = (array[:] for array in _arrays(store))
    X, y = X.astype(np.float32, copy=False), (y > 0).astype(np.float32)
    return lambda: model.fit(X, y)
