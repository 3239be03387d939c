"""Applies a model to rows: into an array, or lazily for dask."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.density import suits_dense
from streamhs.data.sparse_reader import SparseReader, chunk_reader, is_sparse
from streamhs.data.zarr.store_writer import rows_per_chunk
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.inputs.in_memory import as_dask_array, library_of
from streamhs.inputs.opening import opened, with_columns_of
from streamhs.inputs.request import Request
from streamhs.kernels.matrix import Matrix
from streamhs.model.fitted import Model
from streamhs.model.schema import Schema
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array
from streamhs.workflows.scoring import Scorer, scored
from streamhs.workflows.serve import scores_of_dicts


def predict_array(
    model: Model,
    request: Request,
    convert: Callable[[Array], Array],
    memory: str | int,
    n_jobs: int | None,
) -> Any:
    """`convert` of the (k, n) scores of all the rows. A dask input gives a lazy dask array."""
    if library_of(request.X) == "dask":
        return _lazily(model, request.X, convert, memory)
    if (scores := scores_of_dicts(model, request)) is not None:
        return np.ascontiguousarray(convert(scores))
    row_bytes = 8 * len(model.classes)
    parts = scored(model, request, partial(_of_scores, convert), row_bytes, memory, n_jobs)
    result, n_rows = None, 0
    for values, dataset, first, _ in parts:
        if result is None:
            result = np.empty((0, *values.shape[1:]), values.dtype)
        if first == 0:  # In place, since a copy would need the memory twice.
            result.resize((n_rows + dataset.n_rows, *values.shape[1:]), refcheck=False)
        result[n_rows : n_rows + len(values)] = values
        n_rows += len(values)
    return result


def _of_scores(convert: Callable[[Array], Array], _: Matrix, scores: Array) -> Array:
    return convert(scores)


def _lazily(model: Model, X: Any, convert: Callable[[Array], Array], memory: str | int) -> Any:
    array = as_dask_array(with_columns_of(X, model.schema), lengths=False)
    if array.ndim == 2 and np.isnan(array.shape[1]):
        array = array.copy().compute_chunk_sizes()
    # One made-up row finds a wrong shape now, and not when the result is computed.
    example = np.zeros((1, *array.shape[1:]), array.dtype)
    budget = parse_memory(memory)
    if is_sparse(array._meta):
        from scipy.sparse import csr_array

        example = csr_array(example.shape, dtype=array.dtype)
    with opened(Request(example), budget, model.schema, labels=False) as dataset:
        MemoryPlan.of(dataset, budget)
    array, meta = array.rechunk({1: -1}), convert(np.zeros((len(model.coef), 1)))[:0]
    firsts = np.cumsum([0, *array.chunks[0]])
    # The tasks run later, and the caller may have changed its coefficients in place by then.
    scorer = Scorer.of(model, partial(_of_scores, convert))
    scorer = replace(scorer, linear=deepcopy(scorer.linear))
    task = _ChunkPredictor(scorer, model.schema, meta, budget, firsts)
    if meta.ndim == 1:
        return array.map_blocks(task, drop_axis=1, meta=meta, token="predict")
    chunks = (array.chunks[0], meta.shape[1:])
    return array.map_blocks(task, chunks=chunks, meta=meta, token="predict")


@dataclass(frozen=True)
class _ChunkPredictor:
    scorer: Scorer
    schema: Schema
    no_rows: Array
    memory: int
    firsts: Array
    """The first row of each chunk, or NaN where dask does not know it."""

    def __call__(self, chunk: Any, block_id: tuple[int, ...]) -> Array:
        if not chunk.shape[0]:
            return self.no_rows
        index = block_id[0]
        is_placed = np.isfinite(self.firsts[index])
        first = int(self.firsts[index]) if is_placed else 0
        rows = chunk_reader(chunk, first)
        dataset = Dataset(rows, None, self.schema, "" if is_placed else f"Partition {index}")
        if isinstance(rows, SparseReader):
            dataset = replace(
                dataset, is_sparse=not suits_dense(self.schema, chunk.shape[0], rows.n_values)
            )
        step, end = (
            rows_per_chunk(1 if dataset.is_sparse else dataset.row_bytes, self.memory),
            rows.shape[0],
        )
        pieces = (range(start, min(start + step, end)) for start in range(first, end, step))
        return np.concatenate([self.scorer.in_memory(dataset, piece).values for piece in pieces])
