"""The search on rows in memory: which ridge, which loss and which local minimum."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import choosing_folds
from streamhs.solvers.default.candidate import MILD_Q, STRONG_Q, Candidate
from streamhs.solvers.default.selection import (
    CLEARLY,
    RIDGE_FACTOR,
    Outcome,
    choose,
    lag,
    lags,
    with_best_ridge,
)
from streamhs.solvers.default.starts import JOINING_WIDTH, band_path
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import CHEAP_WORK, Problem, length_of, prior_offsets
from streamhs.solvers.result import Round
from streamhs.support.types import Array

# Ridges fall from this many times a row's squared length, to scikit-learn's default at least.
STRONGEST_RIDGE, PLAIN_RIDGE, WEAKEST_RIDGE = 100.0, 1.0, 1e-8
# With less loss than this for each row that could be a support vector, the rows are separated. A
# weaker ridge would only lengthen the model, and a later fit to more rows could hardly turn it.
SEPARATED = 0.01
# Bands on sparse rows need this many rows for each column.
BAND_ROWS_PER_COLUMN = 8

LOGISTIC, MILD = range(2)


class Fold(NamedTuple):
    problem: Problem
    unseen: Block


class Trial(NamedTuple):
    """One objective, fitted once for each fold."""

    fits: Sequence[Candidate]
    outcome: Outcome
    """On the folds' unseen rows, in standard deviations of the scores."""

    @property
    def objective(self) -> Objective:
        return self.fits[0].objective


@dataclass
class Search:
    """Its trials are logistic regression, the mild robust loss, and then the stronger ones."""

    folds: list[Fold]
    trials: list[Trial] = field(default_factory=list)

    @classmethod
    def run(cls, problem: Problem, rows: Block, seed: int) -> Self:
        is_cheap = rows.n_rows * problem.work_per_row <= CHEAP_WORK
        masks = choosing_folds(rows, seed, all_of_them=is_cheap)
        # A lone row has to serve both sides.
        folds = [Fold(problem.on(rows if m.all() else rows.take(~m)), rows.take(m)) for m in masks]
        search = cls(folds)
        search.trials.append(search._best_logistic())
        if has_bands(problem):  # The mild loss is then only the way to them.
            search.trials.append(search._with_q(MILD_Q))
            search._try_bands(seed)
            search._narrow_mild()
        elif search._separates(search.trials[LOGISTIC]):  # No label is contradicted.
            search.trials.append(search._with_q(MILD_Q))
        else:
            for q in (MILD_Q, STRONG_Q):
                first = search._with_q(q)
                search.trials.append(
                    with_best_ridge(first, search._with_ridge, lambda t: t.outcome)
                )
        return search

    @property
    def outcomes(self) -> list[Outcome]:
        return [trial.outcome for trial in self.trials]

    @property
    def codes(self) -> Array:
        return np.concatenate([fold.unseen.codes for fold in self.folds])

    def best_robust(self) -> Trial:
        return self.trials[MILD + choose(self.outcomes[MILD:], CLEARLY / 2)]

    def history(self) -> list[Round]:
        return [trial.fits[0].record for trial in self.trials]

    def _best_logistic(self) -> Trial:
        """From the strongest ridge to the weakest, each fit starting from the last."""
        problem = self.folds[0].problem
        # A loss counts weights over their mean, so this makes a weight of 2 the row twice.
        unit = 1 / problem.passes.pipeline.mean_weight
        objective = Objective(Loss.LOGISTIC, STRONGEST_RIDGE * problem.frame.squared_length * unit)
        starts = [_first_guess(fold.problem, objective) for fold in self.folds]
        best = last = self._fitted(objective, starts)
        overfits = 0
        while (ridge := last.objective.ridge) > WEAKEST_RIDGE * unit:
            value = last.fits[0].value
            is_past_best = overfits >= 2 and ridge <= PLAIN_RIDGE * unit
            if (
                is_past_best
                or self._separates(last)
                or not last.fits[0].feels(ridge, problem.frame)
            ):
                break
            last = self._with_ridge(last, 1 / RIDGE_FACTOR if last is best else 0.1)
            behind = lag(last.outcome.briers, best.outcome.briers)
            if last.outcome.briers.sum() < 0.999 * best.outcome.briers.sum():
                best, overfits = last, 0
            elif last.fits[0].value < 0.99 * value or behind > CLEARLY:
                overfits += 1 + (behind > CLEARLY)
        return best

    def _separates(self, trial: Trial) -> bool:
        """All the rows, but for those that a robust loss has given up, at a cost of 1/q each."""
        problem, fit, q = self.folds[0].problem, trial.fits[0], trial.objective.q
        loss = fit.value - (fit.record.errors / q if q else 0)
        return abs(loss) < SEPARATED * min(problem.size, problem.passes.n_rows)

    def _with_q(self, q: float) -> Trial:
        """A larger q weakens every row's slope, so it goes with less ridge."""
        milder = self.trials[-1]
        objective = milder.objective._replace(q=q, ridge=milder.objective.ridge / RIDGE_FACTOR)
        return self._fitted(objective, [fit.point for fit in milder.fits])

    def _try_bands(self, seed: int) -> None:
        logistic = self.trials[LOGISTIC].fits
        ridge = float(np.mean([fit.band_ridge for fit in logistic]))
        starts = zip(self.folds, logistic, strict=True)
        paths = (band_path(fold.problem, start, ridge, seed) for fold, start in starts)
        for fits in zip(*paths, strict=False):
            self.trials.append(self._judged(fits))
            # With heavy tails, a band must be narrow before it leaves out any rows and catches up.
            is_gaining = lags(self.outcomes[-2:])[0] > CLEARLY
            is_behind = lags(self.outcomes)[-1] > CLEARLY and not is_gaining
            if fits[0].objective.width < JOINING_WIDTH and (fits[0].is_too_thin or is_behind):
                break

    def _narrow_mild(self) -> None:
        """Where the boundary is sharp, the mild loss overtakes the wide bands. Go on from it."""
        last = MILD
        if self.trials[last].fits[0].next_band.width >= self.trials[-1].objective.width:
            return
        while not self.trials[last].fits[0].is_too_thin and lags(self.outcomes)[last] <= CLEARLY:
            fits = self.trials[last].fits
            self.trials.append(self._fitted(fits[0].next_band, [fit.point for fit in fits]))
            last = len(self.trials) - 1

    def _with_ridge(self, trial: Trial, factor: float) -> Trial:
        if factor < 1 and self._separates(trial):
            return trial
        objective = trial.objective._replace(ridge=trial.objective.ridge * factor)
        return self._fitted(objective, [fit.point for fit in trial.fits], trial)

    def _fitted(
        self, objective: Objective, starts: list[Array], near: Trial | None = None
    ) -> Trial:
        def fit(k: int) -> Candidate:
            return Candidate.reached(self.folds[k].problem, objective, starts[k], "search")

        fits = self.folds[0].problem.each(fit, range(len(starts)))
        is_unmoved = near and all(
            fit.point is start for fit, start in zip(fits, starts, strict=True)
        )
        return Trial(fits, near.outcome) if near and is_unmoved else self._judged(fits)

    def _judged(self, fits: Sequence[Candidate]) -> Trial:
        pairs = zip(self.folds, fits, strict=True)
        return Trial(
            fits, Outcome.of((in_deviations(f.problem, c.point), f.unseen) for f, c in pairs)
        )


def in_deviations(problem: Problem, point: Array) -> Linear:
    """A point's model, with scores whose standard deviation is about 1."""
    return problem.frame.linear(point / length_of(point, problem.n_scores))


def has_bands(problem: Problem) -> bool:
    is_too_wide = problem.passes.n_rows < BAND_ROWS_PER_COLUMN * problem.size
    return problem.n_scores == 1 and not (problem.passes.dataset.is_sparse and is_too_wide)


def refitted(problem: Problem, trial: Trial, stage: str, evaluations: int = 300) -> Candidate:
    """A trial's objective on all the problem's rows, from the folds' mean or the best of them."""
    objective, points = trial.objective, [fit.point for fit in trial.fits]
    start = np.mean(points, axis=0)
    if len(points) > 1 and objective.width:  # Folds in different local minima have a poor mean.
        start = min([start, *points], key=lambda point: problem.evaluate(objective, point).value)
    return Candidate.reached(problem, objective, start, stage, evaluations)


def _first_guess(problem: Problem, objective: Objective) -> Array:
    point = problem.origin if problem.passes.dataset.is_sparse else problem.first_guess(objective)
    if not point.any():
        offsets = prior_offsets(problem.sample, len(problem.passes.class_counts))
        point.reshape(problem.n_scores, -1)[:, -1] = offsets
    return point
