"""The task graph of a pass.

Results are combined along one binary tree over the spans. A task computes a whole subtree, so
tasks can be sized to suit the threads or workers without changing a bit of the result.
"""

import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from dask.task_spec import Task, TaskRef

from streamhs.data.block import Block, Positions
from streamhs.data.pipeline import Pipeline
from streamhs.data.reader import NoColumns
from streamhs.engine.gather import Gather
from streamhs.engine.job import Job, LaneJob
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.kernels.matrix import NotFiniteError
from streamhs.support.events import Advance
from streamhs.support.types import Array

T = TypeVar("T")

# A mapped file stays open, and a process may have only so many. This is for each thread.
MOST_MAPS = 16


class Span(NamedTuple):
    start: int
    stop: int
    positions: Positions | None = None
    """The rows that are wanted, if not all."""

    @property
    def wanted(self) -> Positions:
        return range(self.start, self.stop) if self.positions is None else self.positions

    @property
    def n_rows(self) -> int:
        return len(self.wanted)

    def batches(self, size: int | None) -> list[Positions]:
        if size is None or self.positions is not None:
            return [self.wanted]
        return [self.wanted[top : top + size] for top in range(0, self.n_rows, size)]


class Leg(NamedTuple):
    """Runs of rows from several spans, which a job is given as one block.

    Each span is cut into runs that are dealt to `turns` legs in rotation. This is leg `turn`.
    """

    spans: list[Span]
    run_rows: int
    turns: int
    turn: int
    verifies: bool
    """Whether it is the first to read from its spans, and so checks their checksums."""

    @property
    def n_rows(self) -> int:
        return sum(map(self.rows_from, range(len(self.spans))))

    def rows_from(self, index: int) -> int:
        rounds, rest = divmod(self.spans[index].n_rows, self.turns * self.run_rows)
        return rounds * self.run_rows + min(max(rest - self._skipped(index), 0), self.run_rows)

    def parts(self) -> Iterator[Span]:
        for index, span in enumerate(self.spans):
            first, count = span.start + self._skipped(index), self.rows_from(index)
            if count > self.run_rows and self.turns > 1:
                starts = np.arange(first, span.stop, self.turns * self.run_rows)
                positions = (starts[:, None] + np.arange(self.run_rows)).ravel()[:count]
                yield span._replace(positions=positions)
            elif count:  # A range can be mapped, which saves a copy.
                yield span._replace(positions=range(first, first + count))

    def _skipped(self, index: int) -> int:
        return (self.turn + index) % self.turns * self.run_rows


class Lane(NamedTuple):
    """Legs that one task steps through in turn."""

    start: int
    """Its number in the pass."""
    legs: list[Leg]

    @property
    def n_rows(self) -> int:
        return sum(leg.n_rows for leg in self.legs)


class Wave(NamedTuple):
    lanes: list[Lane]
    shape: tuple[int, int, int]
    """As `LaneJob.for_wave` takes it."""
    plan: MemoryPlan

    @classmethod
    def of(cls, lanes: list[Lane], job: LaneJob[Any], plan: MemoryPlan) -> "Wave":
        sizes = [leg.n_rows for lane in lanes for leg in lane.legs]
        shape = len(lanes), sum(sizes), max(sizes) * plan.row_bytes
        footprint = job.for_wave(*shape).footprint(plan.block_rows)
        return cls(lanes, shape, plan.for_job(footprint, len(lanes)))


Reads = Sequence[Span] | Sequence[Lane]


class Abandoned(Exception):
    """The pass failed or was interrupted elsewhere, so this task gave up."""


@dataclass(frozen=True)
class Work:
    """All that a task needs beside its spans. It holds no state, so a lost task can be redone."""

    job: Job[Any]
    pipeline: Pipeline
    block_rows: int
    verify: bool
    leaf_spans: int = 1
    """The tree's leaves have up to this many spans, whose blocks are added up in turn."""
    advance: Advance | None = None
    abandoned: threading.Event | None = None

    def fold(self, spans: Reads, following: Span | Lane | None = None) -> Any:
        """The result of some spans, or None if they have no rows. `following` is read ahead."""
        if len(spans) > self.leaf_spans:
            middle = len(spans) // 2
            earlier = self.fold(spans[:middle], spans[middle])
            return joined(self.job.add, earlier, self.fold(spans[middle:], following))
        total = None
        reads: list[Span | Lane] = [*spans]
        for span, upcoming in zip(reads, [*reads[1:], following], strict=True):
            if isinstance(span, Lane):
                total = joined(self.job.add, total, self.map_lane(map(self._gathered, span.legs)))
                continue
            for block in self._blocks(span, upcoming):
                try:
                    with np.errstate(over="ignore", invalid="ignore"):
                        result = self.job.map(block)
                except NotFiniteError:
                    # The bad value may be damage that no checksum has been asked about yet.
                    self.pipeline.dataset.features.verify(span.start, span.stop)
                    raise self.pipeline.dataset.explain_not_finite(block) from None
                total = joined(self.job.add, total, result)
                del block, result  # The next span needs their memory.
        return total

    def fold_computed(self, span: Span, names: list[str], *chunks: Array) -> Any:
        dataset = self.pipeline.dataset.holding(span.start, dict(zip(names, chunks, strict=True)))
        return replace(self, pipeline=replace(self.pipeline, dataset=dataset)).fold([span])

    def map_lane(self, legs: Iterable[Block | None]) -> Any:
        assert isinstance(self.job, LaneJob)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.job.map_lane(filter(None, legs))

    def map_computed_leg(self, *parts: list[Block] | None) -> Any:
        return self.map_lane([_as_block(parts)])

    def _gathered(self, leg: Leg) -> Block | None:
        for span in leg.spans if leg.verifies else []:
            self.pipeline.dataset.features.verify(span.start, span.stop)
        gathering = replace(self, job=Gather(len(leg.spans) > MOST_MAPS), verify=False)
        return _as_block(gathering.fold([part]) for part in leg.parts())

    def _blocks(self, span: Span, upcoming: Span | Lane | None) -> Iterator[Any]:
        if self.abandoned is not None and self.abandoned.is_set():
            raise Abandoned
        dataset = self.pipeline.dataset
        if isinstance(upcoming, Span) and upcoming.positions is None:
            dataset.features.prefetch(upcoming.start, upcoming.stop)
        is_one_block = dataset.n_rows <= self.block_rows  # Its sums are the same in any layout.
        for wanted in span.batches(None if is_one_block else dataset.features.rows_at_once):
            yield from self.pipeline.blocks(wanted, self.verify, self.block_rows)
        if self.advance is not None:
            self.advance(span.n_rows * max(dataset.row_bytes, 1))


def _as_block(parts: Iterable[list[Block] | None]) -> Block | None:
    blocks = [block for part in parts for block in part or []]
    return Block.joined(blocks) if blocks else None


def joined(combine: Callable[[Any, Any], Any], earlier: Any, later: Any) -> Any:
    """Spans whose rows all have weight 0 give no result."""
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return combine(earlier, later)


@dataclass
class _Call:
    """A task's function, which can be let go of."""

    function: Any

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs)


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    root: Any
    leaves: dict[Any, int]
    """The bytes that each reading task covers."""

    def release(self) -> None:
        """dask leaves its tasks in reference cycles, which would keep the job alive."""
        for task in self.tasks.values():
            if isinstance(call := getattr(task, "func", None), _Call):
                call.function = None


def build_graph(work: Work, spans: Reads, bounds: Array, spans_per_task: int) -> Graph:
    name, leaves = uuid.uuid4().hex, {}
    tasks: dict[Any, Any] = {}
    row_bytes = max(work.pipeline.dataset.row_bytes, 1)
    spans_per_task = max(spans_per_task, work.leaf_spans)
    if work.pipeline.dataset.is_lazy:
        reading_task, spans_per_task = _lazy_reader(work, bounds, tasks), 1
    else:

        def reading_task(key: Any, part: Reads) -> Task:
            return Task(key, _Call(partial(work.fold, part)))

    def leaf(part: Reads) -> Any:
        key = (f"read-{name}", part[0].start)
        tasks[key] = reading_task(key, part)
        leaves[key] = row_bytes * sum(span.n_rows for span in part)
        return key

    def node(*halves: Any) -> Any:
        key = (f"combine-{name}", len(tasks))
        tasks[key] = Task(key, _Call(partial(joined, work.job.combine)), *map(TaskRef, halves))
        return key

    return Graph(tasks, over_tree(spans, spans_per_task, leaf, node), leaves)


def over_tree(reads: Reads, size: int, leaf: Callable[[Reads], T], node: Callable[[T, T], T]) -> T:
    """Walk the top of the tree, down to subtrees of at most `size` reads."""
    if len(reads) <= size:
        return leaf(reads)
    halves = reads[: len(reads) // 2], reads[len(reads) // 2 :]
    return node(*(over_tree(half, size, leaf, node) for half in halves))


def _lazy_reader(work: Work, bounds: Array, tasks: dict[Any, Any]) -> Callable[[Any, Reads], Task]:
    """Join the graphs of dask inputs to `tasks`, and give each span its computed chunks."""
    dataset, keys = work.pipeline.dataset, {}
    for name in ("features", "labels", "weights"):
        if (reader := getattr(dataset, name)) and reader.lazy:
            graph, keys[name] = reader.graph(bounds)
            tasks.update(graph)
    # The inputs arrive as arguments, so their graphs need not travel with every task.
    blanks: Any = dict.fromkeys(keys, NoColumns(dataset.n_rows, 1))
    hollow = replace(work, pipeline=replace(work.pipeline, dataset=replace(dataset, **blanks)))

    def span_task(key: Any, work: Work, span: Span) -> Task:
        index = int(np.searchsorted(bounds, span.start))
        chunks = (TaskRef(of_spans[index]) for of_spans in keys.values())
        return Task(key, partial(work.fold_computed, span, list(keys)), *chunks)

    def reading_task(key: Any, part: Reads) -> Task:
        if isinstance(read := part[0], Span):
            return span_task(key, hollow, read)
        (leg,) = read.legs
        spans, gathering = {(*key, s.start): s for s in leg.parts()}, replace(hollow, job=Gather())
        tasks.update({own: span_task(own, gathering, span) for own, span in spans.items()})
        return Task(key, _Call(hollow.map_computed_leg), *map(TaskRef, spans))

    return reading_task
