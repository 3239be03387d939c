"""Sparse data that is small enough to fit many times over, for cross-validation.

Two kinds of model are tuned: logistic regression, solved to convergence, and robust sweeps that may
stop early. Their mean is used, unless one of them is clearly better alone.
"""

import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.gather import Gather
from streamhs.engine.memory_plan import BLOCKS, STATE, wanted_threads
from streamhs.engine.passes import Passes
from streamhs.kernels.csr import sparse
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import choosing_folds, reporting_folds
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.problem import Objective, Problem
from streamhs.solvers.recipe import Recipe, Tuning
from streamhs.solvers.result import WARM_START, Fit, Round
from streamhs.solvers.softmax import DESCENT_VECTORS, SoftmaxProblem
from streamhs.solvers.steps.outcomes import CLEAR_LEAD, Outcomes
from streamhs.solvers.steps.sparse.calibration import calibrate_for
from streamhs.solvers.steps.sparse.learner import RowLearner, first_floor, first_offsets, stage
from streamhs.solvers.steps.sparse.tuning import (
    BrierOutcomes,
    Candidate,
    Trial,
    soft_error,
    walk_ridges,
)
from streamhs.solvers.steps.sparse.units import Units
from streamhs.solvers.validation import validate
from streamhs.support.types import Array

# Multiplications in one scoring of all the rows, of which a fit makes several hundred. Fewer
# scores than LEAST_WIDTH save no time.
MOST_WORK, LEAST_WIDTH = 2**26, 4
# The rows are held as they came, in our units and in folds, and may take this share of memory.
ROWS_SHARE = 0.05
# The models that are held: a few for each fold of a search, and those that report.
SEARCH_VECTORS = 24
# A learner's table, which is padded, and the copies that are made of it.
SWEEP_VECTORS = 6
# The variance of the scores that the first ridge expects.
FIRST_SPREAD = 16.0
EPOCHS = (2, 8)
# Scaling rare columns up in full would slow a descent, since rows that are fitted well barely bend
# the loss. So this many times the mean variance is added to each column's.
EVENING = 4.0
# What is left to gain, as a share of the loss, when a descent stops.
SEARCH_TOLERANCE, FINAL_TOLERANCE = 2e-4, 1e-5
MOST_EVALUATIONS = 300


def is_small(passes: Passes) -> bool:
    n_bytes = passes.n_rows * passes.dataset.row_bytes
    work = n_bytes // passes.dataset.entry_bytes * max(passes.n_scores, LEAST_WIDTH)
    has_room = (
        n_bytes <= ROWS_SHARE * passes.plan.memory and _spare_vectors(passes) >= SWEEP_VECTORS
    )
    return passes.in_memory and work <= MOST_WORK and has_room


def solve(passes: Passes, units: Units, seed: int) -> Fit:
    """Choose and fit on all the rows. Rows report only on a search that left them out."""
    folds, choices = reporting_folds(passes.n_rows, seed), Counter[Candidate]()
    history: list[Round] = []
    starts: dict[Candidate, Linear] = {}
    fits, plain = [], []
    with _open_fitter(passes, units, seed) as fitter:
        rows = fitter.rows
        for fold in folds:
            logistic, chosen = _Search.on(fitter, ~fold).run(history)
            near = {trial.candidate: fitter.blend(trial.models) for trial in (logistic, *chosen)}
            models = fitter.fit_each(near, ~fold, SEARCH_TOLERANCE)
            used = {trial.candidate: models[trial.candidate] for trial in chosen}
            held = rows.take(fold)
            fits.append((fitter.blend(list(used.values())), held))
            plain.append(Outcomes.of([(models[logistic.candidate], held)]).predicted)
            choices.update(dict.fromkeys(used, 2 // len(used)))
            starts |= used
            del logistic, chosen, near, models
        reporting, predicted = Block.joined([held for _, held in fits]), Outcomes.of(fits).predicted
        validation = validate(
            reporting.codes, reporting.weights, predicted, np.concatenate(plain), len(folds)
        )
        calibration = calibrate_for(passes, fits)
        del fits
        # Where the searches disagree, the mean of their choices varies less than any one.
        models = fitter.fit_each(starts, np.ones(rows.n_rows, bool), FINAL_TOLERANCE)
    linear = fitter.blend([models[candidate] for candidate in choices.elements()])
    tunings = (Tuning(c.ridge, n, floor=c.floor, epochs=c.epochs) for c, n in choices.items())
    recipe = Recipe(tuple(tunings))
    return Fit(units.stored(linear), CONVERGED, history, validation, calibration, recipe)


def resume(passes: Passes, units: Units, seed: int, start: Linear, recipe: Recipe) -> Fit:
    with _open_fitter(passes, units, seed) as fitter:
        choices = Counter({fitter.nearest(t): math.ceil(t.share) for t in recipe.tunings})
        starts = dict.fromkeys(choices, units.own(start))
        models = fitter.fit_each(starts, np.ones(passes.n_rows, bool), FINAL_TOLERANCE)
    linear = fitter.blend([models[candidate] for candidate in choices.elements()])
    history = [Outcomes.of([(linear, fitter.rows)]).round(WARM_START)]
    return Fit(units.stored(linear), CONVERGED, history)


@contextmanager
def _open_fitter(passes: Passes, units: Units, seed: int) -> Iterator["_Fitter"]:
    rows = passes.run(Gather(), "loading")
    rows = units.standardised(rows._replace(features=sparse(rows.features).summed()))
    descents = _spare_vectors(passes) // DESCENT_VECTORS
    threads = min(
        wanted_threads(passes.n_jobs), descents or _spare_vectors(passes) // SWEEP_VECTORS
    )
    with ThreadPoolExecutor(threads) as pool:
        yield _Fitter(passes, rows, units.squared_length, descents > 0, seed, pool)


def _spare_vectors(passes: Passes) -> int:
    """No thread reads while rows in memory are fitted, so half of their share is free too."""
    room = (STATE + BLOCKS / 2) * passes.plan.memory
    return int(room // (8 * passes.n_scores * (passes.n_features + 1))) - SEARCH_VECTORS


@dataclass(frozen=True)
class _Fitter:
    """Fits candidates to the rows that a mask keeps."""

    passes: Passes
    rows: Block
    squared_length: float
    can_descend: bool
    seed: int
    pool: Executor

    def nearest(self, tuning: Tuning) -> Candidate:
        """The tuning may come from a race, or from a fit that had more memory."""
        if not tuning.epochs and self.can_descend:
            return Candidate(tuning.ridge)
        epochs = EPOCHS[0] if 0 < tuning.epochs <= EPOCHS[0] else EPOCHS[-1]
        return Candidate(tuning.ridge, tuning.floor, epochs)

    def fit_each(
        self, starts: dict[Candidate, Linear], kept: Array, tolerance: float
    ) -> dict[Candidate, Linear]:
        """A descent begins at its start. Sweeps begin afresh, since they are to stop early."""

        def fit(candidate: Candidate) -> Linear:
            if candidate.epochs:
                return self.swept(candidate, kept)[-1]
            return self.descended(candidate.ridge, tolerance, kept, starts[candidate])

        return dict(zip(starts, self.pool.map(fit, starts), strict=True))

    def swept(self, candidate: Candidate, kept: Array) -> list[Linear]:
        """The model after each of EPOCHS, up to the candidate's."""
        offsets = first_offsets(self.rows.scaled(kept), len(self.passes.class_counts))
        learner = RowLearner.at(offsets, self.passes.n_features, *candidate[:2])
        random, models = np.random.default_rng(self.seed), []
        for epoch in range(1, candidate.epochs + 1):
            learner.sweep(self.rows, random.permutation(np.flatnonzero(kept)), 0 * offsets)
            if epoch in EPOCHS:
                models.append(learner.linear)
            learner.start_epoch()
        return models

    def descended(
        self, ridge: float, tolerance: float, kept: Array, start: Linear | None
    ) -> Linear:
        rows, frame = self.rows.scaled(kept), self._frame
        kind = Problem if self.passes.n_scores == 1 else SoftmaxProblem
        problem = kind(self.passes.over(rows), rows, frame)
        point = problem.origin if start is None else frame.point(start)
        objective = Objective(Loss.LOGISTIC, ridge)
        # A weak ridge leaves little loss, and what is left to gain must be small beside that.
        tolerance *= problem.evaluate(objective, point).value
        return frame.linear(problem.descend(objective, point, tolerance, MOST_EVALUATIONS).point)

    def blend(self, models: list[Linear]) -> Linear:
        """Their mean, once each is scaled so that its scores vary as much as the average one's."""
        few = self.rows.features.cut(slice(None, None, self.rows.n_rows // 2048 + 1))
        spreads = np.array([model.scores(few).std(axis=1).mean() + 1e-30 for model in models])
        parts = list(zip(spreads.mean() / spreads / len(models), models, strict=True))
        coef = np.asarray(sum(share * model.coef for share, model in parts))
        offset = np.asarray(sum(share * (m.offset - m.coef @ m.centre) for share, m in parts))
        return Linear(coef, offset, np.zeros(coef.shape[1]))

    @cached_property
    def _frame(self) -> Whitening:
        """Steps are scaled by column, while the ridge stays in the rows' own units."""
        frame = Whitening.by_column(sparse(self.rows.features), self.rows.weights)
        gains = (frame.scale**2 + EVENING * np.mean(frame.scale**2)) ** -0.5
        return Whitening(frame.centre, np.ones_like(gains), frame.basis, gains)


@dataclass(frozen=True)
class _Search:
    fitter: _Fitter
    kept: list[Array]
    """For each fold, a mask of the rows to fit to."""
    held: list[Block]

    @classmethod
    def on(cls, fitter: _Fitter, allowed: Array) -> "_Search":
        rows, index = fitter.rows, np.flatnonzero(allowed)
        folds = [index[fold] for fold in choosing_folds(rows.codes[index], fitter.seed)]
        kept = [allowed & ~np.isin(np.arange(rows.n_rows), fold) for fold in folds]
        kept = kept if len(index) > 1 else [allowed]  # A single row cannot be split.
        return cls(fitter, kept, [rows.take(fold) for fold in folds])

    def run(self, history: list[Round]) -> tuple[Trial, list[Trial]]:
        """The best logistic regression, and the one or two candidates to use."""
        floor = first_floor(self.fitter.passes.class_counts)
        first = self.fitter.squared_length / FIRST_SPREAD
        robust = walk_ridges(first, partial(self._swept, floor))
        plain = self._descended if self.fitter.can_descend else partial(self._swept, 0.0)
        logistic = walk_ridges(first, plain)
        for (ridge, floor, _), _, outcomes in (logistic, robust):
            history.append(outcomes.round(stage(floor, ridge)))

        pairs = zip(logistic.models, robust.models, strict=True)
        both = self._outcomes([self.fitter.blend(list(pair)) for pair in pairs])
        alone = min(logistic, robust, key=soft_error)
        is_clear = alone.outcomes.lead_over(both) > CLEAR_LEAD
        return logistic, [alone] if is_clear else [logistic, robust]

    def _swept(self, floor: float, ridge: float, near: Trial | None) -> Trial:
        sweep = partial(self.fitter.swept, Candidate(ridge, floor, EPOCHS[-1]))
        by_epochs = zip(EPOCHS, *self.fitter.pool.map(sweep, self.kept), strict=True)
        trials = (
            Trial(Candidate(ridge, floor, epochs), models, self._outcomes(models))
            for epochs, *models in by_epochs
        )
        return min(trials, key=soft_error)

    def _descended(self, ridge: float, near: Trial | None) -> Trial:
        starts: list[Any] = near.models if near else [None] * len(self.kept)
        descend = partial(self.fitter.descended, ridge, SEARCH_TOLERANCE)
        models = list(self.fitter.pool.map(descend, self.kept, starts))
        return Trial(Candidate(ridge), models, self._outcomes(models))

    def _outcomes(self, models: list[Linear]) -> Outcomes:
        return BrierOutcomes.of(list(zip(models, self.held, strict=True)))
