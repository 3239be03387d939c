"""The job that takes a wave's steps. Each block that it is given is one lane."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, Job
from streamhs.engine.memory_plan import BLOCKS, WORKING_SET
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.solvers.default.learner import Learner
from streamhs.support.types import Array

# Added to a class's count in a lane and to the count expected, so that chance shifts it little.
PSEUDO_ROWS = 5
# A lane reads one span at a time, and only the held-out rows are kept.
EXTRA_SHARE = BLOCKS / 2 + WORKING_SET / 2


class Learned(NamedTuple):
    sums: list[tuple[Any, ...]] | None
    """For each learner, or None if no row was for training."""
    held: list[Block]
    """The rows that report or choose."""


@dataclass(frozen=True)
class Step(Job[Learned]):
    learners: tuple[Learner, ...]
    class_counts: Array
    """Of all the rows."""
    batch_rows: int
    seed: tuple[int, ...]
    held_out: HeldOut | None = None
    lanes: int = 1
    wave_rows: int = 0
    lane_bytes: int = 0

    def footprint(self, block_rows: int) -> Footprint:
        sizes = [learner.nbytes for learner in self.learners]
        # A lane's result is its own copy of the learners, so one of those needs no room.
        return Footprint(sum(sizes), max(2 * self.lane_bytes - sum(sizes) // 4, 0), EXTRA_SHARE)

    def map(self, block: Block) -> Learned:
        is_held = np.zeros(block.n_rows, bool)
        if self.held_out:
            is_held = self.held_out.roles(block) != Role.TRAINING
        held = self.held_out.kept_of(block, is_held) if self.held_out else block.take(is_held)
        random = np.random.default_rng([*self.seed, int(block.positions[0])])
        order = random.permutation(np.flatnonzero(~is_held))
        if not len(order):
            return Learned(None, [held])
        shifts, n_rows = self._shifts(block.codes[order]), float(self.class_counts.sum())
        wave = self.lanes, self.wave_rows
        learners = [learner.in_lane(*wave) for learner in self.learners]
        for index in np.array_split(order, max(round(len(order) / self.batch_rows), 1)):
            batch = learners[0].batch(block, index)
            learners = [learner.step(batch, shifts, n_rows) for learner in learners]
        pairs = zip(learners, self.learners, strict=True)
        return Learned([own.sums(before, len(order), *wave) for own, before in pairs], [held])

    def combine(self, earlier: Learned, later: Learned) -> Learned:
        return _joined(operator.add, earlier, later)

    def add(self, total: Learned, later: Learned) -> Learned:
        return _joined(operator.iadd, total, later)

    def merged(self, learned: Learned) -> list[Learner]:
        if learned.sums is None:
            return list(self.learners)
        return [old.merged(sums) for old, sums in zip(self.learners, learned.sums, strict=True)]

    def _shifts(self, codes: Array) -> Array:
        """What to add to each score in a lane with these labels.

        Rows picked by their class follow the same model with other offsets, as in a case-control
        study. So a lane of sorted data that lacks some classes does not unlearn them.
        """
        counts = self.class_counts
        found, expected = np.bincount(codes, None, len(counts)), counts * len(codes) / counts.sum()
        shifts = np.log((found + PSEUDO_ROWS) / (expected + PSEUDO_ROWS))
        return np.diff(shifts) if len(shifts) == 2 else np.asarray(shifts)


def _joined(add: Any, earlier: Learned, later: Learned) -> Learned:
    sums = earlier.sums or later.sums
    if earlier.sums and later.sums:
        sums = [tuple(map(add, *pair)) for pair in zip(earlier.sums, later.sums, strict=True)]
    return Learned(sums, earlier.held + later.held)
