"""Deals the rows into waves that fit in memory and each have a fair share of every class."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Job
from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Span
from streamhs.support.types import Array

# A wave is read in runs of rows: this many for each class, within these limits.
RUNS_PER_CLASS = 4
FEWEST_RUNS, MOST_RUNS = 256, 4096
# Where the classes are mixed already, rows may still drift with time or place.
MIXED_RUNS = 64
# Whole spans will do for a wave if its classes' shares are this near the true ones, in χ².
FAIR_SHARES = 0.05


@dataclass(frozen=True)
class Waves:
    """Spans form groups, each spread over the data. A group's runs are dealt to `turns` waves."""

    spans: list[Span]
    groups: int
    turns: int
    run_rows: int
    readings: int
    """How many times the data is read for all the waves: `turns`, if spans are decoded whole."""

    @classmethod
    def of(cls, passes: Passes, most_readings: int) -> Self:
        # The other half of the working set is for the held-out rows.
        spans, wave_rows = passes.spans, max(passes.plan.working_rows // 2, 1)
        span_rows, stored = max(span.n_rows for span in spans), passes.dataset.n_rows
        runs = min(max(RUNS_PER_CLASS * len(passes.class_counts), FEWEST_RUNS), MOST_RUNS)
        shares = np.divide(passes.class_counts, passes.n_rows)
        unfairness = passes.scan_labels(_SumUnfairness(shares, span_rows)) / passes.n_rows
        needed = int(unfairness * span_rows / wave_rows / FAIR_SHARES) + 1
        runs = min(runs, MIXED_RUNS) if needed <= 1 else runs
        turns = min(-(-stored // wave_rows), -(-runs * span_rows // wave_rows))
        is_decoded = passes.dataset.features.rows_touched(0, spans[0].stop, 1) > 1
        if is_decoded:
            turns = max(min(turns, needed, most_readings), -(-span_rows // wave_rows))
        groups = -(-len(spans) // max(turns * wave_rows // span_rows, 1))
        runs_per_span = turns * max(round(runs * groups / len(spans)), 1)
        run_rows = -(-span_rows // runs_per_span)
        return cls(spans, groups, turns, run_rows, turns if is_decoded else 1)

    def __len__(self) -> int:
        return self.groups * self.turns

    def wave(self, number: int, seed: int) -> list[Span]:
        """Each `len(self)` waves hold every row once, and are dealt afresh."""
        epoch, index = divmod(number, len(self))
        order = np.random.default_rng([seed, epoch]).permutation(len(self))
        group, turn = divmod(int(order[index]), self.turns)
        spans = self.spans[group :: self.groups]
        if self.turns == 1:
            return spans
        return list(self._dealt(spans, turn, np.random.default_rng([seed, epoch, group + 1])))

    def _dealt(self, spans: list[Span], turn: int, random: np.random.Generator) -> Iterator[Span]:
        for span in spans:
            starts = np.arange(span.start, span.stop, self.run_rows)
            # Each wave gets one of every `turns` runs in a row, so that no stretch is missed.
            hands = random.random((-(-len(starts) // self.turns), self.turns)).argsort(axis=1)
            ours = starts[hands.ravel()[: len(starts)] == turn]
            positions = (ours[:, None] + np.arange(self.run_rows)).ravel()
            if len(ours) == 1 and self.readings == 1:  # A range can be mapped, which saves a copy.
                yield Span(int(ours[0]), min(int(ours[0]) + self.run_rows, span.stop))
            elif len(ours):
                yield span._replace(positions=positions[positions < span.stop])


@dataclass(frozen=True)
class _SumUnfairness(Job[float]):
    """Σ over stretches of rows × the χ² of their classes' shares, less what chance explains."""

    shares: Array
    stretch_rows: int

    def map(self, block: Block) -> float:
        total = 0.0
        for start in range(0, block.n_rows, self.stretch_rows):
            codes = block.codes[start : start + self.stretch_rows]
            counts = np.bincount(codes, minlength=len(self.shares))
            pairs = float((counts * (counts - 1) / self.shares).sum())
            total += pairs / len(codes) - (len(codes) - 1)
        return total
