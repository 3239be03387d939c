"""Applies a model to rows: into an array, into a file, or lazily for dask."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamhs.data.objects import as_dask_array, library_of
from streamhs.data.opening import Request, with_columns_of
from streamhs.data.source import Array
from streamhs.data.table_writer import check_table_target, new_table
from streamhs.engine.jobs import Score
from streamhs.engine.passes import Passes
from streamhs.engine.reading import reading_for
from streamhs.model import Model
from streamhs.paths import PathLike


def predict_array(
    model: Model,
    request: Request,
    convert: Callable[[Array], Array],
    memory: str | int,
    n_jobs: int | None,
) -> Any:
    """`convert` of every row's score. A dask input gives a lazy dask array."""
    if library_of(request.X) == "dask":
        return _lazily(model, request.X, convert, memory)
    with reading_for(model, request, memory, n_jobs, labels=False) as passes:
        example = convert(np.zeros(1))
        result = np.empty((passes.n_rows, *example.shape[1:]), example.dtype)
        for start, scores in _scores(model, passes):
            result[start : start + len(scores)] = convert(scores)
    return result


def predict_to_file(
    model: Model,
    request: Request,
    target: PathLike,
    memory: str | int,
    n_jobs: int | None,
    overwrite: bool = False,
) -> int:
    """Write each row's number, prediction, score and probability. Returns the number of rows."""
    check_table_target(target, overwrite)
    with (
        new_table(target, overwrite) as write,
        reading_for(model, request, memory, n_jobs, labels=False) as passes,
    ):
        for start, scores in _scores(model, passes):
            write(
                {
                    "row": passes.dataset.row_numbers(np.arange(start, start + len(scores))),
                    "prediction": model.labels(scores > 0),
                    "score": scores,
                    "probability": model.calibration.probability(scores),
                }
            )
    return passes.n_rows


def _scores(model: Model, passes: Passes) -> Iterator[tuple[int, Array]]:
    start = 0
    for scores in passes.stream(Score(model.halfspace), "Predicting"):
        yield start, scores
        start += len(scores)


def _lazily(model: Model, X: Any, convert: Callable[[Array], Array], memory: str | int) -> Any:
    array = as_dask_array(with_columns_of(X, model.schema), lengths=False)
    if array.ndim == 2 and np.isnan(array.shape[1]):
        array = array.copy().compute_chunk_sizes()
    # One made-up row finds a wrong shape now, and not when the result is computed.
    meta = _chunk(np.zeros((1, *array.shape[1:]), array.dtype), model, convert, memory)[:0]
    array = array.rechunk({1: -1})
    if meta.ndim == 1:
        return array.map_blocks(_chunk, model, convert, memory, drop_axis=1, meta=meta)
    chunks = (array.chunks[0], meta.shape[1:])
    return array.map_blocks(_chunk, model, convert, memory, chunks=chunks, meta=meta)


def _chunk(X: Array, model: Model, convert: Callable[[Array], Array], memory: str | int) -> Array:
    if not len(X):
        return convert(np.zeros(0))
    return np.asarray(predict_array(model, Request(X), convert, memory, n_jobs=1))
