"""Steps through a stream's batches, which cannot be read again."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.sampling.held_out import Role
from streamhs.sampling.sparse_frame import SparseFrame
from streamhs.solvers.default.candidate import Blend
from streamhs.solvers.default.sparse_steps import SparseLearner
from streamhs.solvers.default.stand_ins import reweighted, thinned_by_class, topped_up
from streamhs.solvers.default.state import StreamState
from streamhs.solvers.default.stepped import Stepped
from streamhs.solvers.rearranging import rearranged_rows
from streamhs.support.types import Array


@dataclass
class SteppedStream(Stepped, StreamState):
    stand_ins: Block | None = None
    """Earlier rows, for the classes that a batch lacks."""
    capacity: int = 0
    """The most stand-ins, and the most choosing rows."""

    def keeping(self, earlier: Block, capacity: int) -> Self:
        stand_ins = thinned_by_class(earlier, capacity, np.random.default_rng(self.held_out.seed))
        return replace(self, stand_ins=stand_ins[0], capacity=capacity)

    def add(self, passes: Passes, batch: Block, counts: Array) -> tuple[Blend, Blend]:
        self.waves, self.history = self.waves + 1, []
        random = np.random.default_rng([self.held_out.seed, self.waves])
        # A sparse column's first rows are met by a model that knows nothing of it.
        sweeps = 2 if isinstance(self.frame, SparseFrame) else 1
        # A sample of the rows waits to choose and to calibrate. Those that it lets go are learned.
        is_offered = self.held_out.roles(batch) == Role.CHOOSING
        offered = Block.joined([*self.held_rows, batch.take(is_offered)])
        held, is_held = thinned_by_class(offered, self.capacity, random)
        rows = Block.joined([batch.take(~is_offered), _unsampled(offered.take(~is_held))])
        mixed, self.held_rows = topped_up(rows, self.kept_rows(), counts, random), [held]
        self.learners = self._swept(self.learners, mixed, counts, sweeps)
        kept = Block.joined([self.kept_rows(), rows])
        self.stand_ins = thinned_by_class(kept, self.capacity, random)[0]

        self._check(held if held.n_rows else batch, None)
        self.fits = list(map(self._candidate, self.learners))
        shares = self.shares() if 4 * held.n_rows >= self.capacity else [0.0, 1.0]
        # The model that is shown has met the waiting rows too, though the state has not.
        final = [
            (share, self._candidate(self._swept([learner], _unsampled(held), counts, sweeps)[0]))
            for share, learner in zip(shares, self.learners, strict=True)
            if share
        ]
        return self.blend(shares), final

    def fade(self, factor: float) -> None:
        self.learners = [learner.faded(factor) for learner in self.learners]
        self.stand_ins = reweighted(self.kept_rows(), factor)
        self.held_rows = [reweighted(rows, factor) for rows in self.held_rows]

    def kept_rows(self) -> Block:
        assert self.stand_ins is not None
        return self.stand_ins

    def with_columns(self, columns: Array) -> Self | None:
        if not isinstance(self.frame, SparseFrame):
            return None
        frame, classes = self.frame.with_columns(columns), np.arange(len(self.held_out.choosing))
        stepping = frame.for_steps()
        return replace(
            self,
            frame=frame,
            learners=[
                learner.with_columns(stepping, columns)
                for learner in self.learners
                if isinstance(learner, SparseLearner)
            ],
            stand_ins=rearranged_rows(self.kept_rows(), columns, classes),
            held_rows=[rearranged_rows(rows, columns, classes) for rows in self.held_rows],
        )


def _unsampled(rows: Block) -> Block:
    """Each row for itself alone, and no longer for others like it."""
    return rows._replace(factors=np.ones(rows.n_rows, np.float32))
