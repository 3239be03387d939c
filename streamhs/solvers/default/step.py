"""The job that takes a wave's steps."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, LaneJob
from streamhs.engine.memory_plan import BLOCKS, WORKING_SET
from streamhs.engine.side_by_side import side_by_side
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.solvers.default.learner import Learner
from streamhs.support.types import Array

# Added to a class's count in a lane and to the count expected, so that chance shifts it little.
PSEUDO_ROWS = 5
# A lane reads one span at a time, and only the held-out rows are kept.
EXTRA_SHARE = BLOCKS / 2 + WORKING_SET / 2
# Threads within a lane meet after this many batches.
BATCHES_FOR_THREADS = 16


class Learned(NamedTuple):
    sums: list[tuple[Any, ...]] | None
    """For each learner, or None if no row was for training."""
    held: list[Block]
    """The rows that report or choose."""
    is_whole: bool = False
    """Whether it is a wave's only lane. `sums` are then the learners as they are stored."""


@dataclass(frozen=True)
class Step(LaneJob[Learned]):
    learners: tuple[Learner, ...]
    class_counts: Array
    """Of all the rows."""
    batch_rows: int
    seed: tuple[int, ...]
    held_out: HeldOut | None = None
    keeps_held: bool = True
    threads: int = 1
    """That one lane may use."""
    lanes: int = 1
    wave_rows: int = 0
    leg_bytes: int = 0

    @property
    def state(self) -> list[tuple[Any, ...]]:
        return [learner.stored() for learner in self.learners]

    def with_state(self, state: Any) -> Self:
        state = state or [[None] * len(values) for values in self.state]
        pairs = zip(self.learners, state, strict=True)
        return replace(self, learners=tuple(learner.restored(values) for learner, values in pairs))

    def for_wave(self, lanes: int, n_rows: int, leg_bytes: int) -> Self:
        return replace(self, lanes=lanes, wave_rows=n_rows, leg_bytes=leg_bytes)

    def footprint(self, block_rows: int) -> Footprint:
        sizes = [learner.nbytes for learner in self.learners]
        # A lane's result is its own copy of the learners, so one of those needs no room.
        return Footprint(sum(sizes), max(2 * self.leg_bytes - sum(sizes) // 4, 0), EXTRA_SHARE)

    def map_lane(self, blocks: Iterable[Block]) -> Learned:
        wave, n_rows = (self.lanes, self.wave_rows), float(self.class_counts.sum())
        learners, held, n_learned = [learner.in_lane(*wave) for learner in self.learners], [], 0
        for block in blocks:
            is_held = np.zeros(block.n_rows, bool)
            if self.held_out:
                is_held = self.held_out.roles(block) != Role.TRAINING
            if self.keeps_held:
                held.append(
                    (self.held_out.kept_of if self.held_out else Block.take)(block, is_held)
                )
            random = np.random.default_rng([*self.seed, int(block.positions[0])])
            order = random.permutation(np.flatnonzero(~is_held))
            if len(order):
                learners = self._stepped(learners, block, order, n_rows)
            n_learned += len(order)
            del block  # The next one needs its memory.
        if not n_learned:
            return Learned(None, held)
        if self.lanes == 1:
            return Learned([learner.stored() for learner in learners], held, is_whole=True)
        pairs = zip(learners, self.learners, strict=True)
        return Learned([own.sums(before, n_learned, *wave) for own, before in pairs], held)

    def combine(self, earlier: Learned, later: Learned) -> Learned:
        return _joined(operator.add, earlier, later)

    def add(self, total: Learned, later: Learned) -> Learned:
        return _joined(operator.iadd, total, later)

    def merged(self, learned: Learned) -> list[Learner]:
        if learned.sums is None:
            return list(self.learners)
        pairs = zip(self.learners, learned.sums, strict=True)
        return [old.restored(sums) if learned.is_whole else old.merged(sums) for old, sums in pairs]

    def after(self, combined: Learned) -> Self:
        return replace(self, learners=tuple(self.merged(combined)))

    def kept(self, combined: Learned) -> list[Block]:
        return combined.held

    def without_kept(self, result: Learned) -> Learned:
        return result._replace(held=[])

    def _stepped(
        self, learners: list[Learner], block: Block, order: Array, n_rows: float
    ) -> list[Learner]:
        shifts = self._shifts(block.codes[order])
        indexes = np.array_split(order, max(round(len(order) / self.batch_rows), 1))

        def stepped(batches: list[Block], learner: Learner) -> Learner:
            for batch in batches:
                learner = learner.step(batch, shifts, n_rows)
            return learner

        at_once = BATCHES_FOR_THREADS if self.threads > 1 else 1
        for first in range(0, len(indexes), at_once):
            take = partial(learners[0].batch, block)
            batches = side_by_side(take, indexes[first : first + at_once], self.threads)
            learners = side_by_side(partial(stepped, batches), learners, self.threads)
        return learners

    def _shifts(self, codes: Array) -> Array:
        """What to add to each score in a block with these labels.

        Rows picked by their class follow the same model with other offsets, as in a case-control
        study. So a block of sorted data that lacks some classes does not unlearn them.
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
