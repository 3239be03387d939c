"""Applies a model to rows: into an array, into a file, or lazily for dask."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.density import suits_dense
from streamhs.data.kept_columns import with_kept
from streamhs.data.sparse_reader import SparseReader, chunk_reader, is_sparse
from streamhs.data.table_writer import new_table
from streamhs.data.zarr.store_writer import rows_per_chunk
from streamhs.diagnostics.records import check_count, check_threshold
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.inputs.in_memory import as_dask_array, library_of
from streamhs.inputs.opening import Request, opened, with_columns_of
from streamhs.kernels.matrix import Matrix
from streamhs.model.fitted import Model
from streamhs.model.linear import predicted_codes
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.paths import PathLike
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array
from streamhs.workflows.scoring import Scorer, scored

# Labels are far larger as text than as codes, so a block is written in parts of this size.
WRITTEN_VALUES = 2**17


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


def predict_to_file(
    model: Model,
    request: Request,
    target: PathLike,
    memory: str | int,
    n_jobs: int | None,
    overwrite: bool = False,
    top: int = 1,
    threshold: float | None = None,
) -> int:
    """Write each row's number, prediction, score and probability. Returns the number of rows.

    For many classes these are the winner's, and `top` adds those of the runners-up.
    """
    n_classes, top = len(model.classes), check_count("top", top)
    threshold = check_threshold(threshold, n_classes)
    if n_classes == 2 and top > 1:
        raise InputError(f"top={top} is for many classes, and this model has two. Leave it out.")
    top = min(top, n_classes)
    # Tasks get the model without its history, which may be long.
    lean = replace(model, training={})
    choose = partial(_one_of_two, lean, threshold) if n_classes == 2 else partial(_best, lean, top)
    parts = scored(model, request, partial(_of_scores, choose), 24 * top, memory, n_jobs)
    n_rows = 0
    with new_table(target, overwrite) as write, closing(parts):
        for values, dataset, first, _ in parts:
            n_rows += len(values)
            for rows in np.array_split(values, -(-values.size // WRITTEN_VALUES)):
                positions = np.arange(first, first := first + len(rows))
                columns = {"row": dataset.row_numbers(positions)} | _columns(model, rows)
                write(with_kept(columns, dataset, positions))
    return n_rows


def _one_of_two(model: Model, threshold: float | None, scores: Array) -> Array:
    """As `_best`, but the score and the probability are always the second class's."""
    chances = model.probabilities(scores)[1]
    codes = predicted_codes(scores) if threshold is None else chances >= threshold
    return np.column_stack([codes, scores[0], chances])[:, None]


def _best(model: Model, top: int, scores: Array) -> Array:
    """(n, top, 3): the code, score and probability of each row's best classes."""
    chances, rows = model.probabilities(scores), np.arange(scores.shape[1])
    best = np.empty((len(rows), top, 3))
    for place in range(top):
        codes = predicted_codes(scores)
        best[:, place] = np.column_stack([codes, scores[codes, rows], chances[codes, rows]])
        scores[codes, rows] = -np.inf
    return best


def _columns(model: Model, best: Array) -> dict[str, Array]:
    columns = {}
    for place, (codes, scores, chances) in enumerate(best.transpose(1, 2, 0), start=1):
        ending = f"_{place}" if place > 1 else ""
        columns[f"prediction{ending}"] = model.labels(codes)
        columns |= {f"score{ending}": scores, f"probability{ending}": chances}
    return columns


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
