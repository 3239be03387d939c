"""Passes over a Dataset: all that solvers and diagnostics see of storage and dask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from streamhs.data.block import Block
from streamhs.data.dataset import Dataset, Sample
from streamhs.engine.gather import Gather, InOrder
from streamhs.engine.job import Job
from streamhs.engine.journal import Journal, digest
from streamhs.engine.memory_plan import WORKING_SET, MemoryPlan, wanted_threads
from streamhs.engine.schedulers import Scheduler, Threads
from streamhs.engine.task_graph import Span, Work
from streamhs.support.events import Advance, progress
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

R = TypeVar("R")

# Rows in memory are cut finer than a store, so that a small sample still feeds every thread.
SAMPLE_BLOCK_BYTES = 4 * MIB
# Handing less than this to dask takes longer than computing it.
THREADS_PAY_FROM = 12 * MIB


@dataclass
class Passes:
    dataset: Dataset
    plan: MemoryPlan
    scheduler: Scheduler
    n_jobs: int | None = None
    checkpoint: Journal | None = None
    made: int = 0
    """The full passes asked for so far, counting those that a checkpoint answered."""
    rows_read: int = 0
    """The rows of features that this run really read. A decoded chunk counts whole."""
    verified: bool = False
    _unverified: Sequence[Span] = ()
    """Where a sample came from, until a full pass starts to check it."""

    @property
    def n_rows(self) -> int:
        return self.dataset.n_rows

    @property
    def n_features(self) -> int:
        return self.dataset.n_features

    @property
    def class_counts(self) -> tuple[int, int]:
        assert self.dataset.coding is not None
        return self.dataset.coding.counts

    @property
    def in_memory(self) -> bool:
        return isinstance(self.dataset, Sample)

    def run(self, job: Job[R], title: str = "") -> R:
        """One full pass. The first also verifies the checksums."""
        self.made, self._unverified = self.made + 1, ()
        return self._answer(job, self._spans(), f"Pass {self.made}: {title}".rstrip(": "))

    def take(self, positions: Array, title: str = "Sampling") -> Block:
        """The rows at these rising positions."""
        groups = np.split(positions, np.searchsorted(positions, self.plan.bounds[1:-1]))
        pairs = zip(self._spans(), groups, strict=True)
        spans = [span._replace(positions=group) for span, group in pairs if len(group)]
        sample = self._answer(Gather(), spans, title)
        self._unverified = () if self.verified else spans
        return sample

    def stream(self, job: Job[R], title: str, row_bytes: int | None = None) -> Iterator[R]:
        """One full pass that yields each block's result, in order, a wave of spans at a time.

        `row_bytes` is the size of the result for each row, if that is less than the row itself.
        """
        self.made += 1
        spans, ordered = self._spans(), InOrder(job)
        span_bytes = spans[0].n_rows * (row_bytes or self.plan.row_bytes + 16)
        wave = max(int(WORKING_SET * self.plan.memory) // span_bytes, 1)
        with progress(title, self.n_rows * self.plan.row_bytes) as advance:
            for first in range(0, len(spans), wave):
                yield from self._reduce(ordered, spans[first : first + wave], advance)
        self.verified = True

    def scan_labels(self, job: Job[R]) -> R:
        """A pass over the labels alone. It is too cheap to count, or to save."""
        labels = self.dataset.labels_only()
        scan = replace(self, dataset=labels, plan=MemoryPlan.of(labels, self.plan.memory))
        with progress("Reading labels", self.n_rows) as advance:
            return scan._reduce(job, scan._spans(), advance)

    def over(self, block: Block) -> Self:
        """Passes over some rows in memory. They read nothing, and count for nothing here."""
        sample = Sample.of(block, self.dataset)
        plan = MemoryPlan.of(sample, self.plan.memory, SAMPLE_BLOCK_BYTES)
        threads = min(wanted_threads(self.n_jobs), plan.max_threads)
        is_small = block.features.nbytes < THREADS_PAY_FROM
        return type(self)(sample, plan, Threads(1 if is_small else threads), self.n_jobs)

    def check_unchanged(self) -> None:
        for reader in self.dataset.readers:
            reader.check_unchanged()

    def check_sample(self) -> None:
        """Verify the chunks that a sample was drawn from, if no pass has."""
        for span in self._unverified:
            self.dataset.features.verify(span.start, span.stop)

    def _spans(self) -> list[Span]:
        return [Span(start, stop) for start, stop in pairwise(self.plan.bounds.tolist())]

    def _answer(self, job: Job[R], spans: list[Span], title: str) -> R:
        if self.in_memory:
            return self._reduce(job, spans, lambda _: None)
        request = digest((job, spans)) if self.checkpoint else ""
        if self.checkpoint and (fields := self.checkpoint.recall(request)) is not None:
            return job.restore(fields)
        with progress(title, sum(span.n_rows for span in spans) * self.plan.row_bytes) as advance:
            result: Any = self._reduce(job, spans, advance)
        self.verified |= spans[0].positions is None
        if self.checkpoint:
            self.check_unchanged()
            self.checkpoint.record(request, result, self.verified)
        return result  # type: ignore[no-any-return]

    def _reduce(self, job: Job[R], spans: list[Span], advance: Advance) -> R:
        work = Work(job, self.dataset, self.plan.block_rows, verify=not self.verified)
        combined = self.scheduler.reduce(work, spans, self.plan, advance)
        touched = self.dataset.features.rows_touched
        self.rows_read += sum(touched(span.start, span.stop, span.n_rows) for span in spans)
        return job.finish(combined)
