"""A logistic learner and a robust one take the same rows, each on a thread of its own."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamhs.data.block import Block
from streamhs.solvers.steps.course import Course
from streamhs.solvers.steps.outcomes import Outcomes
from streamhs.solvers.steps.race import Race, better_ridge, class_shifts
from streamhs.solvers.steps.sparse.learner import RowLearner
from streamhs.solvers.steps.sparse.tuning import BrierOutcomes
from streamhs.solvers.steps.sparse.units import Units
from streamhs.support.types import Array

# A wave is put in order and in our units a piece at a time, while the last piece is learned from.
PIECE_BYTES = 2**22
# A race ends when another epoch is not expected to take this share off the least soft error.
SETTLED = 0.015
# Where a pass is this few multiplications, less is worth one, and several are always made.
SHORT_PASS, SETTLED_IF_SHORT, FEWEST_IF_SHORT = 2**25, 0.001, 6


@dataclass(frozen=True)
class RowCourse(Course[RowLearner]):
    units: Units
    pool: Executor

    def learn(self, race: Race[RowLearner], wave: Block, order: Array) -> None:
        epoch = race.waves // len(self.waves) + 1
        shifts = class_shifts(wave.codes[order], np.array(self.passes.class_counts))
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
            sweeps = self.pool.map(partial(sweep, piece), race.learners)
            piece = self.pool.submit(self.units.standardised, wave, rows).result()
            list(sweeps)

    def check(self, race: Race[RowLearner], choosing: Block) -> None:
        """`choosing` is in our units."""
        race.rank(list(self.pool.map(partial(_tuned, choosing), race.learners)), keep=1)
        passes, (epochs, within) = self.passes, divmod(race.waves, len(self.waves))
        work = passes.n_rows * passes.dataset.row_bytes // passes.dataset.entry_bytes
        if not within and work * passes.n_scores > SHORT_PASS:
            race.is_settled = race.hope(epochs) <= SETTLED
        elif not within and epochs >= FEWEST_IF_SHORT:
            race.is_settled = race.hope(epochs) <= SETTLED_IF_SHORT


def _tuned(choosing: Block, learner: RowLearner) -> Outcomes:
    ridge, outcomes = better_ridge(
        learner.ridge, lambda other: BrierOutcomes.of([(learner.linear_with(other), choosing)])
    )
    if ridge != learner.ridge:
        learner.move_ridge(ridge)
    return outcomes
