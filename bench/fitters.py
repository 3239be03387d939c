"""The rivals in speed. Each prepares untimed, and returns the work to time.

That work returns (coef, intercept, passes). What a rival does to prepare, such as loading the
rows or converting them, is reported apart.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import zarr
from numpy.typing import NDArray

Work = Callable[[], tuple[NDArray, float, float | None]]


def _arrays(store: Path) -> tuple[zarr.Array, zarr.Array]:
    group = zarr.open_group(store, mode="r")
    return group["X"], group["y"]


def ours(solver: str, store: Path) -> Work:
    import streamhs

    classifier = streamhs.HalfspaceClassifier(solver)
    X = _arrays(store)[0]
    rows, labels, _ = streamhs.Oracle(16).sample(200_000)
    # Loads the kernels. `startup` measures that, and their compilation.
    streamhs.HalfspaceClassifier(solver, memory="32MB").fit(rows.astype(X.dtype), labels)

    def work() -> tuple[NDArray, float, float]:
        classifier.fit(store)
        return classifier.coef_[0], classifier.intercept_[0], classifier.n_passes_

    return work


def sgd_epoch(store: Path) -> Work:
    from sklearn.linear_model import SGDClassifier

    X, y = _arrays(store)
    # The hinge is its fastest loss. The rows come shuffled, and a small step suits so many.
    model = SGDClassifier(learning_rate="constant", eta0=1e-4, shuffle=False)

    def work() -> tuple[NDArray, float, float]:
        for start in range(0, X.shape[0], X.chunks[0]):
            rows = slice(start, start + X.chunks[0])
            model.partial_fit(X[rows].astype(np.float32, copy=False), y[rows], classes=[-1, 1])
        return model.coef_[0], model.intercept_[0], 1

    return work


def _in_memory(model: object, store: Path) -> Work:
    X, y = (array[:] for array in _arrays(store))
    X, y = X.astype(np.float32, copy=False), (y > 0).astype(np.float32)

    def work() -> tuple[NDArray, float, None]:
        model.fit(X, y)
        return np.ravel(model.coef_), np.ravel(model.intercept_)[0], None

    return work


def logistic_regression(store: Path) -> Work:
    from sklearn.linear_model import LogisticRegression

    return _in_memory(LogisticRegression(), store)


def glum(store: Path) -> Work:
    from glum import GeneralizedLinearRegressor

    return _in_memory(GeneralizedLinearRegressor(family="binomial", alpha=0, copy_X=False), store)


def dask_ml(solver: str, store: Path) -> Work:
    import dask.array as da
    from dask_ml.linear_model import LogisticRegression

    X, y = (da.from_zarr(array) for array in _arrays(store))
    model = LogisticRegression(solver=solver, solver_kwargs={"normalize": False})

    def work() -> tuple[NDArray, float, None]:
        model.fit(X.astype(np.float32), (y > 0).astype(np.float32))
        return model.coef_, model.intercept_, None

    return work


def vowpal_wabbit(store: Path) -> Work:
    """One pass over its own binary cache, which is made from text while preparing."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from vowpalwabbit import Workspace

    X, y = _arrays(store)
    text, cache = store.with_suffix(".vw"), store.with_suffix(".cache")
    with text.open("w") as file:
        for start in range(0, X.shape[0], X.chunks[0]):
            rows = X[start : start + X.chunks[0]].astype(np.float32)
            parts = [pc.cast(y[start : start + len(rows)], pa.string()), " |"]
            for j, column in enumerate(rows.T):
                parts += [f" {j}:", pc.cast(np.ascontiguousarray(column), pa.string())]
            file.writelines(pc.binary_join_element_wise(*parts, "\n", "").to_pylist())
    Workspace(arg_list=["--quiet", "--noop", "-d", str(text), "--cache_file", str(cache)]).finish()
    text.unlink()

    def work() -> tuple[NDArray, float, float]:
        arguments = ["--quiet", "--loss_function", "hinge", "--cache_file", str(cache)]
        model = Workspace(arg_list=arguments)
        model.run_parser()
        intercept = model.predict("|")
        return np.array([model.get_weight(j) for j in range(X.shape[1])]), intercept, 1

    return work


FITTERS: dict[str, Callable[[Path], Work]] = {
    "streamhs": partial(ours, "auto"),
    "streamhs opgd": partial(ours, "opgd"),
    "streamhs convex": partial(ours, "convex"),
    "SGDClassifier, one epoch": sgd_epoch,
    "LogisticRegression, in memory": logistic_regression,
    "glum, in memory": glum,
    "dask-ml newton": partial(dask_ml, "newton"),
    "dask-ml lbfgs": partial(dask_ml, "lbfgs"),
    "Vowpal Wabbit, one pass": vowpal_wabbit,
}
