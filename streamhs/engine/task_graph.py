"""The task graph of a pass.

Results are combined along one binary tree over the spans. A task computes a whole subtree, so
tasks can be sized to suit the threads or workers without changing a bit of the result.
"""

import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from streamhs.data.block import Block
from streamhs.data.dataset import Dataset
from streamhs.data.reader import NoColumns
from streamhs.engine.job import Job, NotFiniteError
from streamhs.support.errors import InputError
from streamhs.support.events import Advance
from streamhs.support.types import Array


class Span(NamedTuple):
    start: int
    stop: int
    positions: Array | None = None
    """The rows that are wanted, if not all."""

    @property
    def n_rows(self) -> int:
        return self.stop - self.start if self.positions is None else len(self.positions)


class Abandoned(Exception):
    """The pass failed or was interrupted elsewhere, so this task gave up."""


@dataclass(frozen=True)
class Work:
    """All that a task needs beside its spans. It holds no state, so a lost task can be redone."""

    job: Job[Any]
    dataset: Dataset
    block_rows: int
    verify: bool
    advance: Advance | None = None
    abandoned: threading.Event | None = None

    def fold(self, spans: list[Span], following: Span | None = None) -> Any:
        if len(spans) > 1:
            middle = len(spans) // 2
            earlier = self.fold(spans[:middle], spans[middle])
            return self.job.combine(earlier, self.fold(spans[middle:], following))
        if self.abandoned is not None and self.abandoned.is_set():
            raise Abandoned
        if following is not None and following.positions is None:
            self.dataset.features.prefetch(following.start, following.stop)
        return self._map_span(*spans[0])

    def fold_computed(self, span: Span, features: Array | None, labels: Array | None) -> Any:
        dataset = self.dataset.holding(span.start, features, labels)
        return replace(self, dataset=dataset).fold([span])

    def _map_span(self, start: int, stop: int, positions: Array | None) -> Any:
        dataset = self.dataset
        rows = (
            dataset.read(start, stop, self.verify) if positions is None else dataset.take(positions)
        )
        blocks = (rows.cut(i, i + self.block_rows) for i in range(0, rows.n_rows, self.block_rows))
        try:
            result = reduce(self.job.combine, map(self._map_block, blocks))
        except InputError:
            dataset.features.verify(start, stop)  # The bad value may be damage, yet unchecked.
            raise
        if self.advance is not None:
            self.advance(rows.n_rows * max(dataset.row_bytes, 1))
        return result

    def _map_block(self, block: Block) -> Any:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                return self.job.map(block)
        except NotFiniteError:
            raise self.dataset.explain_not_finite(block) from None


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    root: Any
    leaves: dict[Any, int]
    """The bytes that each reading task covers."""


def is_lazy(dataset: Dataset) -> bool:
    return any(reader.lazy for reader in dataset.readers)


def build_graph(work: Work, spans: list[Span], bounds: Array, spans_per_task: int) -> Graph:
    name, leaves = uuid.uuid4().hex, {}
    tasks: dict[Any, Any] = {}
    row_bytes = max(work.dataset.row_bytes, 1)
    if is_lazy(work.dataset):
        reading_task, spans_per_task = _lazy_reader(work, bounds, tasks), 1
    else:

        def reading_task(key: Any, part: list[Span]) -> Task:
            return Task(key, partial(work.fold, part))

    def add(part: list[Span]) -> Any:
        if len(part) <= spans_per_task:
            key = (f"read-{name}", part[0].start)
            tasks[key] = reading_task(key, part)
            leaves[key] = row_bytes * sum(span.n_rows for span in part)
        else:
            middle = len(part) // 2
            key = (f"combine-{name}", part[middle].start)
            halves = TaskRef(add(part[:middle])), TaskRef(add(part[middle:]))
            tasks[key] = Task(key, work.job.combine, *halves)
        return key

    return Graph(tasks, add(spans), leaves)


def _lazy_reader(
    work: Work, bounds: Array, tasks: dict[Any, Any]
) -> Callable[[Any, list[Span]], Task]:
    """Join the graphs of dask inputs to `tasks`, and give each span its computed chunks."""
    dataset, inputs = work.dataset, []
    for reader in (dataset.features, dataset.labels):
        graph, keys = reader.graph(bounds) if reader and reader.lazy else ({}, None)
        tasks.update(graph)
        inputs.append(keys)
    # The inputs arrive as arguments, so their graphs need not travel with every task.
    labels = dataset.labels if inputs[1] is None else None
    hollow = replace(
        work, dataset=replace(dataset, features=NoColumns(dataset.n_rows, 1), labels=labels)
    )

    def reading_task(key: Any, part: list[Span]) -> Task:
        index = int(np.searchsorted(bounds, part[0].start))
        chunks = (None if keys is None else TaskRef(keys[index]) for keys in inputs)
        return Task(key, partial(hollow.fold_computed, part[0]), *chunks)

    return reading_task
