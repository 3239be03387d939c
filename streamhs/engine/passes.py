"""Passes over a Dataset: all that solvers and diagnostics see of storage and dask."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, TypeVar, cast

import numpy as np

from streamhs.data.block import Block
from streamhs.data.dataset import Dataset
from streamhs.data.labels import Coding
from streamhs.data.mapper import Mapper
from streamhs.data.pipeline import CodeCache, Pipeline, SamplePipeline
from streamhs.data.weights import LARGEST_WEIGHT
from streamhs.engine.gather import Gather, SumWeights
from streamhs.engine.job import EachBlock, Job, LaneJob
from streamhs.engine.journal import Journal
from streamhs.engine.ledger import Ledger
from streamhs.engine.memory_plan import WORKING_SET, MemoryPlan, wanted_threads
from streamhs.engine.schedulers import Scheduler, Threads
from streamhs.engine.task_graph import Lane, Reads, Span, Wave, Work
from streamhs.kernels.csr import places_of, sparse
from streamhs.model.classes import Label
from streamhs.model.feature_map import FeatureMap
from streamhs.support.errors import InputError
from streamhs.support.events import Advance, progress
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

R = TypeVar("R")
L = TypeVar("L", bound=LaneJob[Any])

# Rows in memory are cut finer than a store, so that a small sample still feeds every thread.
SAMPLE_BLOCK_BYTES = 4 * MIB
# On less than this, threads would mostly queue for the GIL.
THREADS_PAY_FROM = 12 * MIB


@dataclass(frozen=True)
class Passes:
    pipeline: Pipeline
    plan: MemoryPlan
    scheduler: Scheduler
    ledger: Ledger
    n_jobs: int | None = None
    journal: Journal | None = None

    @property
    def dataset(self) -> Dataset:
        return self.pipeline.dataset

    @property
    def n_rows(self) -> int:
        """Those that blocks are yielded for, which leaves out rows of weight 0."""
        sums = self.pipeline.weight_sums
        return sums.rows if sums else self.dataset.n_rows

    @property
    def n_features(self) -> int:
        return self.dataset.n_features

    @property
    def classes(self) -> tuple[Label, ...]:
        assert self.pipeline.coding is not None
        return self.pipeline.coding.classes

    @property
    def class_counts(self) -> tuple[int, ...]:
        assert self.pipeline.coding is not None
        return self.pipeline.coding.counts

    @property
    def n_scores(self) -> int:
        """Two classes share one."""
        return 1 if len(self.class_counts) == 2 else len(self.class_counts)

    @property
    def made(self) -> int:
        return self.ledger.passes

    @property
    def in_memory(self) -> bool:
        return isinstance(self.pipeline, SamplePipeline)

    @property
    def rows_in_memory(self) -> Block:
        assert isinstance(self.pipeline, SamplePipeline)
        return self.pipeline.block

    @property
    def spans(self) -> list[Span]:
        return [Span(start, stop) for start, stop in pairwise(self.plan.bounds.tolist())]

    def run(
        self,
        job: Job[R],
        title: str = "",
        spans: Reads | None = None,
        advance: Advance | None = None,
    ) -> R:
        """One pass, over all the rows or over `spans`. Checksums are verified in the first.

        Progress is shown under `title`, or else added to a display that is open, by `advance`.
        The result is None where `spans` hold only rows of weight 0.
        """
        ledger = self.ledger
        if spans is None:
            ledger.passes, ledger.sampled = ledger.passes + 1, []
            spans, title = self.spans, f"Pass {ledger.passes}: {title}".rstrip(": ")
        if self.in_memory and len(spans) == 1:  # A small fit makes thousands, so plan nothing.
            total = Work(job, self.pipeline, self.plan.block_rows, False).fold(spans)
            return cast(R, None if total is None else job.finish(total))
        if self.journal and (recalled := self.journal.recall(job, spans)) is not None:
            return recalled  # type: ignore[no-any-return]

        plan = self.plan.for_job(job.footprint(self.plan.block_rows), len(spans))
        work = Work(job, self.pipeline, plan.block_rows, not ledger.is_verified, plan.leaf_spans)
        n_bytes = sum(span.n_rows for span in spans) * plan.row_bytes
        is_shown = advance is None and not self.in_memory
        with progress(title, n_bytes) if is_shown else nullcontext(advance) as advance:
            combined = self.scheduler.reduce(work, spans, plan, advance or _unseen)
        if not self.in_memory:
            plan.make_room()
        result: Any = None if combined is None else job.finish(combined)
        ledger.count(spans)
        if self.journal and result is not None:
            ledger.check_unchanged()
            vouched = ledger.vouches_for(spans)
            self.journal.record(job, spans, result, ledger.is_verified, spans_verified=vouched)
        return result  # type: ignore[no-any-return]

    def step(self, job: L, lanes: list[list[Lane]], advance: Advance) -> tuple[L, list[Any]]:
        """The job after some waves of lanes, and what it kept of them. No journal is asked."""
        waves = [Wave.of(wave, job, self.plan) for wave in lanes]
        work = Work(job, self.pipeline, self.plan.block_rows, verify=False)
        state, kept = self.scheduler.step(work, waves, advance)
        self.plan.make_room()
        for wave in lanes:
            self.ledger.count(wave)
        return job.with_state(state), kept

    def take(self, positions: Array) -> Block:
        """The rows at these rising positions."""
        groups = np.split(positions, np.searchsorted(positions, self.plan.bounds[1:-1]))
        pairs = zip(self.spans, groups, strict=True)
        self.ledger.sampled = [span._replace(positions=rows) for span, rows in pairs if len(rows)]
        passes, is_few = self, len(positions) * self.plan.row_bytes < THREADS_PAY_FROM
        if is_few and isinstance(self.scheduler, Threads) and self.dataset.features.is_fast:
            passes = replace(self, scheduler=Threads(1))
        return passes.run(Gather(), "Sampling", self.ledger.sampled)

    def stream(
        self,
        function: Callable[[Block], R],
        title: str,
        row_bytes: int | None = None,
        scratch: int = 0,
    ) -> Iterator[R]:
        """One full pass that yields a function's value for each block, in order.

        `row_bytes` is the size of that value for each row, if it is less than the row itself.
        `scratch` is what the function holds while it runs.
        """
        spans, job = self.spans, EachBlock(function, scratch)
        most_rows = int(np.diff(self.plan.bounds).max())
        span_bytes = most_rows * row_bytes if row_bytes else self.plan.span_bytes + 16 * most_rows
        at_once = max(int(WORKING_SET * self.plan.memory) // span_bytes, 1)
        with progress(title, self.dataset.n_rows * self.plan.row_bytes) as advance:
            for first in range(0, len(spans), at_once):
                yield from self.run(job, title, spans[first : first + at_once], advance) or []

    def scan_labels(self, job: Job[R], pipeline: Pipeline | None = None) -> R:
        """A pass that reads no features. It is too cheap to count, or to save."""
        labels = (pipeline or self.pipeline).without_features()
        plan = MemoryPlan.of(labels.dataset, self.plan.memory)
        scan = Passes(labels, plan, self.scheduler, Ledger(labels.dataset))
        return scan.run(job, "Reading labels", scan.spans)

    def coded(self, coding: Coding) -> Self:
        """The same passes, with blocks that carry class codes and the user's weights."""
        pipeline = Pipeline(self.dataset, coding)
        sums = self.dataset.weights and self.scan_labels(SumWeights(coding.n_codes), pipeline)
        if sums and sums.mean < 1 / LARGEST_WEIGHT:
            name = self.dataset.where(self.dataset.weight_name)
            raise InputError(f"{name} has a mean of only {sums.mean:g}. Scale it up.")
        cache = CodeCache() if self.plan.caches_labels else None
        return self.piped(coding=coding, weight_sums=sums, cache=cache)

    def mapped(self, feature_map: FeatureMap | None, dtype: Any = np.float32) -> Self:
        """The same passes, with blocks that `feature_map` has been applied to, and their plan."""
        if feature_map is None:
            return self
        dataset = replace(self.dataset, mapper=Mapper(feature_map, dtype))
        passes = self.piped(dataset=dataset, cache=None)
        return replace(passes, plan=MemoryPlan.of(dataset, self.plan.memory))

    def unmapped(self) -> Self:
        """The reverse of `mapped`. It keeps the plan, and so the same blocks."""
        return replace(self.piped(dataset=replace(self.dataset, mapper=None)), journal=None)

    def piped(self, **changes: Any) -> Self:
        """The same passes, with these changes to the pipeline."""
        return replace(self, pipeline=replace(self.pipeline, **changes))

    def loaded(self) -> Self:
        """Passes over all the rows, in memory. They are numbered afresh, without any gaps."""
        if self.in_memory:
            return self
        return self.over(self.run(Gather(), "loading")._replace(positions=range(self.n_rows)))

    def with_columns(self, columns: Array) -> Self:
        """The same passes over only these columns of sparse rows."""
        if not isinstance(self.pipeline, SamplePipeline):
            targets = self.pipeline.targets and self.pipeline.targets.with_columns(columns)
            return self.piped(dataset=self.dataset.with_columns(columns), targets=targets)
        block, places = self.pipeline.block, places_of(columns, self.n_features)
        rows = sparse(block.features).renumbered(places, len(columns))
        return self.over(block._replace(features=rows))

    def over(self, block: Block) -> Self:
        """Passes over some rows in memory. They read nothing, and count for nothing here."""
        dataset = self.dataset.holding_only(block.features)
        whole = self.pipeline
        pipeline = SamplePipeline(
            dataset,
            whole.coding,
            whole.class_costs,
            splitting=whole.splitting,
            block=block,
            whole_mean_weight=whole.mean_weight,
        )
        plan = MemoryPlan.of(dataset, self.plan.memory, SAMPLE_BLOCK_BYTES)
        threads = 1 if block.features.nbytes < THREADS_PAY_FROM else wanted_threads(self.n_jobs)
        return type(self)(pipeline, plan, Threads(threads), Ledger(dataset), self.n_jobs)


def _unseen(n_bytes: int) -> None:
    """Passes in memory are too short to show."""
