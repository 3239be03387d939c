"""A hundred overlapping classes with wrong labels, beside minibatch softmax in memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import zarr
from numpy.typing import NDArray

import streamhs
from bench.harness import Options, Record, alternating
from bench.rivals import softmax
from bench.speed.cases import many_classes
from bench.tuning import cached
from streamhs.data.zarr.store_writer import new_store, rows_per_chunk

TESTED_ROWS = 100_000
EPOCHS = 1, 3


def run(options: Options) -> Iterator[Record]:
    case = many_classes(options)
    store, (X, y, test, steps) = case.store(options), prepare(options)
    least = np.mean((test[0] @ case.oracle.coef.T.astype("f4")).argmax(axis=1) != test[1])
    facts = {"rows": case.rows, "least_error": least}

    ours, rivals = streamhs.HalfspaceClassifier().fit(store), {}
    for epochs, (step, error) in steps.items():
        work = partial(softmax.minibatch_softmax, X, y, step, epochs)
        rivals[work] = {"fitter": "Minibatch softmax, in memory", "passes": epochs, "error": error}
    times = alternating(partial(ours.fit, store), *rivals)
    for record, own in zip((_ours("streamhs", ours, test), *rivals.values()), times, strict=True):
        yield facts | record | {"seconds": np.median(own), "times_ours": np.median(own / times[0])}

    with options.scratch() as folder:
        order = np.argsort(y, kind="stable")
        ours.fit(_stored(folder / "sorted.zarr", X[order], y[order]))
        yield facts | _ours("streamhs, sorted by class", ours, test)


def prepare(options: Options) -> tuple[NDArray, NDArray, tuple, dict[int, tuple]]:
    """The rows in memory, test rows, and for each number of epochs the best step and its error."""
    case = many_classes(options)
    X, y = (zarr.open_array(case.store(options) / name, mode="r")[:] for name in "Xy")
    test = replace(case.oracle, noise=0).sample(TESTED_ROWS, 1)[:2]
    return X, y, test, {n: _best_step(repr(case), n, X=X, y=y, test=test) for n in EPOCHS}


@cached
def _best_step(key: str, epochs: int, *, X: NDArray, y: NDArray, test: tuple) -> tuple:
    return softmax.best_step(X, y, test, epochs)


def _ours(name: str, clf: streamhs.HalfspaceClassifier, test: tuple) -> Record:
    return {"fitter": name, "passes": clf.n_passes_, "error": 1 - clf.score(*test)}


def _stored(path: Path, X: NDArray, y: NDArray) -> Path:
    chunk_rows = rows_per_chunk(X[0].nbytes, 10**9)
    with new_store(path) as store:
        store.array("X", X.dtype, (chunk_rows, X.shape[1]), "none").append(X)
        store.array("y", y.dtype, (chunk_rows,)).append(y)
    return path
