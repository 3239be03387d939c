"""A logistic learner and a robust one take the same rows, each on a thread of its own."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.solvers.result import Round
from streamhs.solvers.steps.course import hope
from streamhs.solvers.steps.outcomes import CLEAR_LEAD, Outcomes
from streamhs.solvers.steps.race import RIDGE_STEP, class_shifts
from streamhs.solvers.steps.sparse.learner import RowLearner, stage
from streamhs.solvers.steps.sparse.units import Units
from streamhs.support.types import Array

# A wave is put in order and in our units a piece at a time, while the last piece is learned from.
PIECE_BYTES = 2**22


@dataclass
class RowRace:
    units: Units
    class_counts: Array
    choosing: Block
    """In our units."""
    waves_per_epoch: int
    enough: float
    """The race ends when another epoch is not expected to take this share off the soft error."""
    fewest_epochs: int
    pool: Executor
    learners: list[RowLearner]
    """The first has the plain logistic loss."""
    history: list[Round] = field(default_factory=list)
    leader: int = 0
    waves: int = 0
    is_settled: bool = False
    soft_errors: tuple[float, ...] = ()

    def learn(self, wave: Block, order: Array) -> None:
        """Step through the rows of the wave that `order` lists."""
        if not len(order):
            return
        epoch = self.waves // self.waves_per_epoch + 1
        shifts = class_shifts(wave.codes[order], self.class_counts)
        shifts = np.diff(shifts) if len(shifts) == 2 else shifts

        def sweep(rows: Block, learner: RowLearner) -> None:
            while learner.epochs < epoch:
                learner.start_epoch()
            # A row that was met before is predicted too well to say how many labels are wrong.
            learner.sweep(rows, np.arange(rows.n_rows), shifts, learns_floor=epoch == 1)

        pieces = min(wave.features.nbytes // PIECE_BYTES + 1, len(order))
        first, *later = np.array_split(order, pieces)
        piece = self.units.standardised(wave, first)
        for rows in (*later, order[:0]):
            sweeps = self.pool.map(partial(sweep, piece), self.learners)
            piece = self.pool.submit(self.units.standardised, wave, rows).result()
            list(sweeps)

    def review(self) -> None:
        """Tune each ridge and name the leader."""
        outcomes = list(self.pool.map(self._tune, self.learners))
        earlier, self.soft_errors = self.soft_errors, tuple(o.soft_error for o in outcomes)
        self.leader = int(np.argmin(self.soft_errors))
        best = self.learners[self.leader]
        self.history.append(outcomes[self.leader].round(stage(best.floor, best.ridge)))
        epochs, within = divmod(self.waves, self.waves_per_epoch)
        if epochs >= self.fewest_epochs and not within:
            self.is_settled = hope(earlier, self.soft_errors, epochs) <= self.enough

    def stored(self) -> tuple[Any, ...]:
        learners = tuple(tuple(vars(learner).values()) for learner in self.learners)
        progress = self.leader, self.waves, self.is_settled
        return learners, tuple(self.history), self.soft_errors, *progress

    def restore(self, fields: Sequence[Any]) -> None:
        learners, history, soft_errors, self.leader, self.waves, self.is_settled = fields
        self.learners = [RowLearner(*state) for state in learners]
        self.history, self.soft_errors = [Round(*record) for record in history], tuple(soft_errors)

    def _tune(self, learner: RowLearner) -> Outcomes:
        now = Outcomes.of([(learner.linear, self.choosing)])
        for ridge in (learner.ridge * RIDGE_STEP, learner.ridge / RIDGE_STEP):
            other = Outcomes.of([(learner.linear_with(ridge), self.choosing)])
            if other.lead_over(now) > CLEAR_LEAD:
                learner.move_ridge(ridge)
                return other
        return now
