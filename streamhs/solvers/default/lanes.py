"""Deals the rows into lanes, whose legs each fit in memory and have a fair share of each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Job
from streamhs.engine.memory_plan import LARGEST_TASK
from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Lane, Leg, Span
from streamhs.support.types import Array

# A leg is read in runs of rows: this many for each class, within these limits.
RUNS_PER_CLASS, FEWEST_RUNS, MOST_RUNS = 4, 256, 4096
# Where the classes are mixed already, rows may still drift with time or place.
MIXED_RUNS = 8
# Whole spans will do for a leg if its classes' shares are this near the true ones, in χ².
FAIR_SHARES = 0.05
# Lanes drift apart until they are merged, so an epoch has at least this many waves.
FEWEST_WAVES = 16


@dataclass(frozen=True)
class Deal:
    """Spans form groups, each spread over the data. A group's runs are dealt to `turns` legs."""

    spans: list[Span]
    lanes: int
    """In a wave."""
    legs: int
    """In a lane."""
    groups: int
    turns: int
    run_rows: int
    readings: int
    """How many times the data is read in an epoch: `turns`, if spans are decoded whole."""

    @classmethod
    def of(cls, passes: Passes, lanes: int, fewest_rows: int, most_readings: int) -> Self:
        spans, stored, reader = passes.spans, passes.dataset.n_rows, passes.dataset.features
        span_rows = max(span.n_rows for span in spans)
        is_decoded = reader.rows_touched(0, spans[0].stop, 1) > 1
        shares = np.divide(passes.class_counts, passes.n_rows)
        imbalance = passes.scan_labels(ClassImbalanceByChunk(shares, span_rows)) / passes.n_rows
        # A leg is held twice while it is joined, and threads should fit for several lanes.
        share = 2 if lanes == 1 else 4 if lanes <= 4 else 8
        room = max(passes.plan.working_rows // share, 1)
        wanted = leg_rows = max(stored // (lanes * FEWEST_WAVES), fewest_rows)
        if is_decoded:  # Small legs would decode each span many times.
            whole = max(span_rows, int(imbalance / FAIR_SHARES * span_rows))
            room, leg_rows = (
                max(room, min(whole, passes.plan.working_rows // 2)),
                max(wanted, whole),
            )
        leg_rows = min(room, leg_rows)

        needed = int(imbalance * span_rows / leg_rows / FAIR_SHARES) + 1
        runs = min(max(RUNS_PER_CLASS * len(passes.class_counts), FEWEST_RUNS), MOST_RUNS)
        runs = MIXED_RUNS if imbalance <= FAIR_SHARES else runs
        turns = min(-(-stored // leg_rows), -(-runs * span_rows // leg_rows))
        if is_decoded:
            turns = max(min(turns, needed, most_readings), -(-span_rows // leg_rows))
        groups = -(-len(spans) // max(turns * leg_rows // span_rows, 1))
        run_rows = -(-span_rows // (turns * max(round(runs * groups / len(spans)), 1)))
        # Long lanes spare merges. But dask would compute all of a lane's chunks before its task.
        longest = min(wanted, LARGEST_TASK // passes.plan.row_bytes) * groups * turns // stored
        legs = 1 if lanes == 1 or passes.dataset.is_lazy else max(longest, 1)
        return cls(spans, lanes, legs, groups, turns, run_rows, turns if is_decoded else 1)

    def __len__(self) -> int:
        """The waves in an epoch."""
        return -(-self.groups * self.turns // (self.lanes * self.legs))

    def waves(self, epoch: int, seed: int) -> Iterator[list[Lane]]:
        """They hold every row once, in another order in each epoch."""
        order = np.random.default_rng([seed, epoch]).permutation(self.groups * self.turns)
        unverified = set(range(self.groups if epoch == 0 else 0))

        def leg(number: int) -> Leg:
            group, turn = divmod(number, self.turns)
            verifies = group in unverified
            unverified.discard(group)
            return Leg(self.spans[group :: self.groups], self.run_rows, self.turns, turn, verifies)

        for numbers in np.array_split(order, len(self)):
            lanes = np.array_split(numbers, min(self.lanes, len(numbers)))
            yield [Lane(int(lane[0]), list(map(leg, lane.tolist()))) for lane in lanes]


@dataclass(frozen=True)
class ClassImbalanceByChunk(Job[float]):
    """Σ rows × a χ² statistic of each chunk's class shares, less what chance explains."""

    shares: Array
    chunk_rows: int

    def map(self, block: Block) -> float:
        total = 0.0
        for start in range(0, block.n_rows, self.chunk_rows):
            codes = block.codes[start : start + self.chunk_rows]
            counts = np.bincount(codes, minlength=len(self.shares))
            pairs = float((counts * (counts - 1) / np.maximum(self.shares, 1e-300)).sum())
            total += pairs / len(codes) - (len(codes) - 1)
        return total
