"""A stream of many classes, or of sparse rows: one robust learner steps through each wave."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.row_steps import MEAN
from streamhs.model.linear import Linear
from streamhs.solvers.online.record import LEARNING_ROWS, TrackRecord
from streamhs.solvers.online.stand_ins import thinned_by_class, topped_up
from streamhs.solvers.recipe import Recipe, Tuning
from streamhs.solvers.result import STREAMING, Fit, Round
from streamhs.solvers.steps.learner import RISING_STEPS, Learner
from streamhs.solvers.steps.preconditioner import Whitened
from streamhs.solvers.steps.race import Stepper, class_shifts
from streamhs.solvers.steps.solver import FIRST_RIDGE, budget, step_rows, whitening_of
from streamhs.solvers.steps.sparse.learner import RowLearner, first_floor
from streamhs.solvers.steps.sparse.solver import ROBUST_SPREAD, require_tables
from streamhs.solvers.steps.sparse.units import Units
from streamhs.solvers.steps.warm import resumed_learner
from streamhs.support.types import Array

# However clean the pilot was, later labels may not be.
LEAST_Q = 0.35
# The part of the stream's capacity that is spent on stand-ins.
STAND_IN_SHARE = 1 / 4
# What is assumed of a model that was never validated.
UNKNOWN_ERROR = 0.25


class _Dense(NamedTuple):
    frame: Whitened
    learner: Learner
    step_rows: int
    n_rows: int

    @classmethod
    def of(cls, pilot: Block, passes: Passes, start: Fit, counts: Array, seed: int) -> Self:
        frame, n_rows = Whitened(whitening_of(passes, pilot, seed)), int(counts.sum())
        tuning = start.recipe.main if start.recipe else Tuning(FIRST_RIDGE * passes.n_features)
        tuning = tuning._replace(q=max(tuning.q, LEAST_Q), epochs=1)
        learner = resumed_learner(passes, pilot, frame, start.linear, tuning, n_rows)
        budget(passes, learner.point)  # Refuses a model that is too large.
        return cls(frame, learner, step_rows(passes), n_rows)

    @property
    def linear(self) -> Linear:
        return self.frame.linear(self.learner.average)

    def after(self, wave: Block, order: Array, counts: Array) -> Self:
        learner, n_rows = deepcopy(self.learner), int(counts.sum())
        learner.grow(n_rows / self.n_rows)
        self._step(learner, wave, order, counts)
        return self._replace(learner=learner, n_rows=n_rows)

    def introduced(self, is_new: Array, wave: Block, order: Array, counts: Array) -> Self:
        learner, trial = deepcopy(self.learner), deepcopy(self.learner)
        trial.point[:] = trial.average
        trial.squares[~is_new] = 1e60  # This holds the other classes still.
        for q in (0.0, learner.q):
            trial.q = q
            trial.start_new_average()
            self._step(trial, wave, np.resize(order, RISING_STEPS * self.step_rows), counts)
        learner.point[is_new] = learner.average[is_new] = trial.average[is_new]
        learner.squares[is_new], learner.bends[is_new] = trial.squares[is_new], trial.bends[is_new]
        return self._replace(learner=learner)

    def _step(self, learner: Learner, wave: Block, order: Array, counts: Array) -> None:
        with ThreadPoolExecutor(1) as pool:
            Stepper(self.frame, counts, self.step_rows, 1, pool).learn([learner], wave, order)


class _Sparse(NamedTuple):
    units: Units
    learner: RowLearner

    @classmethod
    def of(cls, pilot: Block, passes: Passes, start: Fit, counts: Array, seed: int) -> Self:
        require_tables(passes)
        units = Units.of(pilot)
        recipe = start.recipe or Recipe((Tuning(units.squared_length / ROBUST_SPREAD),))
        tuning = max(recipe.tunings, key=lambda tuning: (tuning.floor > 0, tuning.share))
        tuning = tuning._replace(floor=tuning.floor or first_floor(tuple(counts + 1)))
        rows, linear = units.standardised(pilot), units.own(start.linear)
        return cls(units, RowLearner.resumed(linear, tuning, rows, int(counts.sum())))

    @property
    def linear(self) -> Linear:
        return self.units.stored(self.learner.linear)

    def after(self, wave: Block, order: Array, counts: Array) -> Self:
        learner, shifts = deepcopy(self.learner), class_shifts(wave.codes, counts)
        shifts = np.diff(shifts) if len(shifts) == 2 else shifts
        learner.sweep(self.units.standardised(wave), order, shifts, learns_floor=True)
        return self._replace(learner=learner)

    def introduced(self, is_new: Array, wave: Block, order: Array, counts: Array) -> Self:
        if self.learner.n_scores == 1:  # Its one score was learned from both classes.
            return self
        learner, new = deepcopy(self.learner), np.flatnonzero(is_new)
        trial = replace(deepcopy(learner), noise=np.zeros(2))
        trial.sweep(self.units.standardised(wave), order, class_shifts(wave.codes, counts))
        learner.table[:, MEAN, new] = trial.table[:, MEAN, new]
        return self._replace(learner=learner)


@dataclass(frozen=True)
class Stepped:
    fit: Fit
    steps: _Dense | _Sparse
    record: TrackRecord
    introduced_at: Array
    """The rows that each class had when it was last fitted with the logistic loss."""
    stand_ins: Block
    most_stand_ins: int
    seed: int

    @classmethod
    def of(
        cls, pilot: Block, passes: Passes, start: Fit, counts: Array, capacity: int, seed: int
    ) -> Self:
        """At a model that was fitted to these `counts` of rows, which are like the pilot's."""
        sample = pilot.scaled(np.full(pilot.n_rows, 1 / pilot.weights.mean(dtype=float)))
        kind = _Sparse if passes.dataset.is_sparse else _Dense
        steps = kind.of(sample, passes, start, counts, seed)
        error = start.recipe.error if start.recipe else UNKNOWN_ERROR
        size = int(STAND_IN_SHARE * capacity)
        stand_ins = thinned_by_class(pilot, size, np.random.default_rng(seed))
        record = TrackRecord.of(passes.n_scores, counts, error)
        return cls(start, steps, record, counts, stand_ins, size, seed)

    def after(self, wave: Block, passes: Passes, counts: Array) -> "Stepped":
        """`counts` are of all the rows so far, with the wave's."""
        random = np.random.default_rng([self.seed, counts.sum()])
        record, trusted = self.record.tested(self.steps.linear, wave, random)
        rows = topped_up(trusted, self.stand_ins, counts, random)
        steps, order = self.steps, random.permutation(rows.n_rows)
        # To a robust loss, every row of a class that it has hardly met looks like a wrong label.
        # So such a class first gets its coefficients from a trial with the logistic loss.
        is_new = counts > 2 * self.introduced_at + LEARNING_ROWS
        is_new &= self.record.mistakes > self.record.rows / 2
        if is_new.any():
            steps = steps.introduced(is_new, rows, order, counts)
        steps = steps.after(rows, order, counts)
        stand_ins = Block.joined([self.stand_ins, trusted])
        stand_ins = thinned_by_class(stand_ins, self.most_stand_ins, random)

        errors = float(record.mistakes.sum() - self.record.mistakes.sum())
        history = [Round("wave", wave.n_rows, errors, 0.0)]
        calibration = record.calibration(passes.pipeline.class_costs is None)
        calibration = calibration or self.fit.calibration
        fit = Fit(steps.linear.in_float64(), STREAMING, history, None, calibration, self.fit.recipe)
        introduced_at = np.where(is_new, counts, self.introduced_at)
        return Stepped(fit, steps, record, introduced_at, stand_ins, self.most_stand_ins, self.seed)
