"""The one scorer: rows of any kind go by in batches, and each row's scores are converted.

Files and frames are scored as they are parsed, and stores and arrays in a pass. Nothing is written.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from streamhs.data.block import Block, light_rows
from streamhs.data.dataset import Dataset
from streamhs.data.mapper import Mapper
from streamhs.data.pipeline import Pipeline
from streamhs.data.reader import ArrayReader
from streamhs.data.sparse_reader import is_sparse
from streamhs.data.zarr.store_writer import rows_per_chunk
from streamhs.diagnostics.drift.tally import spread_positions
from streamhs.diagnostics.drift.watch import Watch, sample_rows
from streamhs.engine.blas import one_blas_thread
from streamhs.engine.memory_plan import wanted_threads
from streamhs.engine.open_passes import open_passes_for
from streamhs.engine.passes import Passes
from streamhs.inputs.in_memory import is_frame
from streamhs.inputs.opening import opened
from streamhs.inputs.records import as_table
from streamhs.inputs.request import PLAIN, Request
from streamhs.inputs.streaming import streamed
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.matrix import Matrix, NotFiniteError, finite
from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows, light_scores
from streamhs.model.linear import Linear
from streamhs.support.sizes import MIB, parse_memory
from streamhs.support.types import Array
from streamhs.workflows.lacking import LackingColumns
from streamhs.workflows.serve import are_few

R = TypeVar("R")
Convert = Callable[[Matrix, Array], Array]
"""From some rows' features, before any map, and their (k, n) scores to a line for each row."""

# A feature map makes rows much wider, so they are mapped this much at a time.
MAPPED_BYTES = 2 * MIB
# One thread parses a file, and cannot keep more than these busy. Each holds a batch.
MOST_SCORING_THREADS = 8


class Scored(NamedTuple):
    """The converted scores of a Dataset's rows from `first` on. It may be a part of the input."""

    values: Array
    dataset: Dataset
    first: int
    sample: Matrix | None = None
    """Some of their features, to compare with the training rows."""


def scored(
    model: Model,
    request: Request,
    convert: Convert,
    row_bytes: int,
    memory: str | int,
    n_jobs: int | None,
) -> Generator[Scored]:
    """All the rows, in order. `convert` gives `row_bytes` for each, and may run on a worker.

    At the end it warns if they differ grossly from the training rows, unless they are few.
    """
    schema, budget = model.schema, parse_memory(memory)
    if (X := as_table(request.X, schema)) is not request.X:
        request = replace(request, X=X)
    if request.options.missing == "mean":
        request = replace(request, on_lacking=LackingColumns(model))
    has_few_rows = _is_few(X, model)
    # Opening an array that needs no matching would take longer than scoring it.
    is_plain = type(X) is np.ndarray and request.options is PLAIN
    if has_few_rows and is_plain and X.shape[1] == schema.n_features:
        yield _few_scored(model, convert, Dataset(ArrayReader(X), None, schema))
    elif (parts := streamed(request, schema, budget)) is not None:
        with closing(parts):
            if has_few_rows:
                yield from (_few_scored(model, convert, part) for part in parts)
            else:
                pieces = _pieces(parts, row_bytes, budget)
                yield from _watched(model, _in_threads(Scorer.of(model, convert), pieces, n_jobs))
    elif has_few_rows:
        with opened(request, budget, schema, labels=False) as dataset:
            yield _few_scored(model, convert, dataset)
    else:
        with open_passes_for(model, request, memory, n_jobs, labels=False, mapped=False) as passes:
            yield from _watched(model, _in_a_pass(Scorer.of(model, convert), passes, row_bytes))


def on_light_rows(
    convert: Callable[[Rows, Array], Array], features: Matrix, scores: Array
) -> Array:
    """Makes a `Convert` of a function that needs only NumPy."""
    return convert(light_rows(features), scores)


@dataclass(frozen=True)
class Scorer:
    """What a task needs of a model: not its names or its history, which may be long."""

    linear: Linear
    mapper: Mapper | None
    convert: Convert
    n_sampled: int

    @classmethod
    def of(cls, model: Model, convert: Convert) -> Self:
        mapper = Mapper(model.feature_map, np.float64) if model.feature_map else None
        return cls(model.linear, mapper, convert, sample_rows(model))

    def __call__(self, block: Block) -> Array:
        mapper, step, parts = self.mapper, block.n_rows, []
        if mapper:
            is_csr = isinstance(block.features, CsrMatrix)
            width = mapper.added_values if is_csr else mapper.n_features
            step = max(MAPPED_BYTES // (8 * width), 1)
        for first in range(0, block.n_rows, step):
            inputs = block.features.cut(slice(first, first + step))
            tiles = self.linear.score_tiles(mapper(inputs) if mapper else inputs)
            parts += [self.convert(inputs.cut(rows), scores) for rows, scores in tiles]
        return np.concatenate(parts)

    def with_sample(self, positions: Array, block: Block) -> tuple[Array, Matrix]:
        """Also the features of its rows at any of these positions."""
        first = block.positions[0]
        start, stop = np.searchsorted(positions, [first, first + block.n_rows])
        return self(block), block.features.take(positions[start:stop] - first)

    def in_memory(self, dataset: Dataset, rows: range) -> Scored:
        function = partial(
            self.with_sample, rows.start + spread_positions(len(rows), self.n_sampled)
        )
        values, sample = _of_block(function, dataset, rows)
        return Scored(values, dataset, rows.start, sample)


def _is_few(X: Any, model: Model) -> bool:
    if isinstance(X, np.ndarray):
        return are_few(len(X), X.size, model)
    if is_frame(X):  # One of its columns may hold vectors.
        return are_few(X.shape[0], X.shape[0] * model.schema.inputs.n_inputs, model)
    return is_sparse(X) and are_few(X.shape[0], X.nnz, model)


def _few_scored(model: Model, convert: Convert, dataset: Dataset) -> Scored:
    def converted(block: Block) -> Array:
        rows = light_rows(block.features)
        scores = light_scores(model.coef, model.intercept, model.feature_map, rows)
        return convert(block.features, finite(scores))

    return Scored(_of_block(converted, dataset, range(dataset.n_rows)), dataset, 0)


@np.errstate(over="ignore", invalid="ignore")
def _of_block(function: Callable[[Block], R], dataset: Dataset, rows: range) -> R:
    block = Pipeline(dataset).rows(rows)
    try:
        return function(block)
    except NotFiniteError:
        raise dataset.explain_not_finite(block) from None


def _pieces(
    parts: Iterable[Dataset], row_bytes: int, memory: int
) -> Iterator[tuple[Dataset, range]]:
    """A batch fits in memory as it was read, but not with its zeros filled in, or as scores."""
    for part in parts:
        step = rows_per_chunk(part.row_bytes + row_bytes, memory)
        for first in range(0, part.n_rows, step):
            yield part, range(first, min(first + step, part.n_rows))


def _watched(model: Model, parts: Generator[Scored]) -> Iterator[Scored]:
    """The same parts, and then a warning if their samples show a gross drift."""
    watch = Watch(model)
    with closing(parts):
        for part in parts:
            assert part.sample is not None
            watch.see(light_rows(part.sample), len(part.values))
            yield part
    watch.warn()


def _in_a_pass(scorer: Scorer, passes: Passes, row_bytes: int) -> Generator[Scored]:
    first, sampled = 0, spread_positions(passes.n_rows, scorer.n_sampled)
    function = partial(scorer.with_sample, sampled)
    for values, sample in passes.stream(function, "Predicting", row_bytes):
        yield Scored(values, passes.dataset, first, sample)
        first += len(values)


def _in_threads(
    scorer: Scorer, pieces: Iterator[tuple[Dataset, range]], n_jobs: int | None
) -> Generator[Scored]:
    """Scores pieces while the next are parsed."""
    n_threads = min(wanted_threads(n_jobs), MOST_SCORING_THREADS)
    waiting: deque[Future[Scored]] = deque()
    with one_blas_thread, ThreadPoolExecutor(n_threads) as pool:
        for piece in pieces:
            waiting.append(pool.submit(scorer.in_memory, *piece))
            if len(waiting) >= n_threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
