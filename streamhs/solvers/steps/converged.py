"""Data that is small enough to solve to convergence many times over, for cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.memory_plan import STATE
from streamhs.engine.passes import Passes
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import choosing_folds, reporting_folds
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.lbfgs import CONVERGED, Descent
from streamhs.solvers.problem import Objective, Problem
from streamhs.solvers.recipe import Recipe, Tuning
from streamhs.solvers.result import WARM_START, Fit
from streamhs.solvers.softmax import DESCENT_VECTORS, SoftmaxProblem, SumSoftmax, prior_offsets
from streamhs.solvers.steps.outcomes import CLEAR_LEAD, Outcomes, calibrate, stage
from streamhs.solvers.validation import validate
from streamhs.support.types import Array

# Multiplications in one scoring of all the rows. A fit makes about a thousand times as many.
MOST_WORK = 2**30
# Fewer scores or features than this save no time.
LEAST_WIDTH = 16
# The search keeps a point for each fold of each candidate.
SEARCH_VECTORS = 64
# A search uses no more rows than these.
SEARCH_ROWS = 2**16
# Ridges are the number of features times these powers of √10. Less ridge comes later.
RIDGE_POWERS = range(2, -15, -1)
QS = (0.0, 0.35, 0.7, 1.0)
# The ridge is lowered while that takes this share off the held-out loss.
LEAST_GAIN = 0.002
# What is left to gain, in mean loss, when a descent stops. Few rows count as 1,000.
SEARCH_TOLERANCE, FINAL_TOLERANCE = 2e-5, 1e-6


class Choice(NamedTuple):
    """A place in the grid of candidates."""

    ridge: int
    q: int = 0

    def objective(self, n_features: int) -> Objective:
        ridge = n_features * 10 ** (RIDGE_POWERS[self.ridge] / 2)
        return Objective(Loss.LOGISTIC, ridge, q=QS[self.q])

    def neighbours(self) -> list["Choice"]:
        """A larger q weakens every row's pull, so it tends to go with less ridge."""
        moves = (0, 1), (1, 1), (1, 0), (-1, 0), (0, -1)
        places = (Choice(self.ridge + down, self.q + across) for down, across in moves)
        return [c for c in places if 0 <= c.ridge < len(RIDGE_POWERS) and 0 <= c.q < len(QS)]


def is_small(passes: Passes) -> bool:
    k, d = len(passes.class_counts), passes.n_features
    work = passes.n_rows * max(k, LEAST_WIDTH) * (d + LEAST_WIDTH)
    state = (DESCENT_VECTORS + SEARCH_VECTORS) * 8 * k * (d + 1)
    return passes.in_memory and work <= MOST_WORK and state <= STATE * passes.plan.memory


def solve(passes: Passes, frame: Whitening, seed: int) -> Fit:
    """Choose and fit on all the rows. Rows report only on a search that left them out."""
    rows = passes.rows_in_memory
    whole = SoftmaxProblem(passes, rows, frame)
    everything, folds = np.arange(rows.n_rows), reporting_folds(rows.n_rows, seed)
    splits = [_Split.of(everything, fold) for fold in folds]
    points, baselines = [], []
    for split in splits:
        choice, plain = _Search.on(whole, split.kept, seed).run()
        points.append(_fit(split.problem(whole), choice).point)
        baselines.append(points[-1] if plain == choice else _fit(split.problem(whole), plain).point)
    held = np.concatenate([split.held for split in splits])
    ours, theirs = (Outcomes.of(_tested(whole, splits, p)).predicted for p in (points, baselines))
    validation = validate(rows.codes[held], rows.weights[held], ours, theirs, len(splits))

    if len(splits) > 1:  # Rows are so few that the choice is worth making again with all of them.
        choice, _ = _Search.on(whole, everything, seed).run()
        points = [_fit(split.problem(whole), choice).point for split in splits]
    calibration = calibrate(_tested(whole, splits, points))
    descent = _fit(whole.on(rows), choice, FINAL_TOLERANCE)
    objective = choice.objective(passes.n_features)
    name = stage(objective.q, objective.ridge)
    history = [record._replace(stage=name) for record in descent.rounds]
    recipe = Recipe((Tuning(objective.ridge, q=objective.q),))
    return Fit(frame.linear(descent.point), CONVERGED, history, validation, calibration, recipe)


def resume(passes: Passes, frame: Whitening, start: Linear, tuning: Tuning) -> Fit:
    problem = SoftmaxProblem(passes, passes.rows_in_memory, frame).on(passes.rows_in_memory)
    objective = Objective(Loss.LOGISTIC, tuning.ridge, q=tuning.q)
    tolerance = FINAL_TOLERANCE * max(passes.n_rows, 1000)
    descent = problem.descend(objective, frame.point(start), tolerance)
    history = [record._replace(stage=WARM_START) for record in descent.rounds]
    return Fit(frame.linear(descent.point), CONVERGED, history)


class _Split(NamedTuple):
    """Indexes of rows. The rows are copied only while they are used, to stay within the budget."""

    kept: Array
    held: Array

    @classmethod
    def of(cls, indexes: Array, is_held: Array) -> "_Split":
        return cls(indexes[~is_held], indexes[is_held])

    def problem(self, whole: Problem) -> Problem:
        return whole.on(whole.sample.take(self.kept))


def _tested(
    whole: Problem, splits: list[_Split], points: list[Array]
) -> Iterator[tuple[Linear, Block]]:
    for split, point in zip(splits, points, strict=True):
        yield whole.frame.linear(point), whole.sample.take(split.held)


def _fit(problem: Problem, choice: Choice, tolerance: float = SEARCH_TOLERANCE) -> Descent:
    """Start with the logistic loss, which has one minimum, and raise q from there."""
    point = _start(problem)
    for milder in (choice._replace(q=q) for q in range(choice.q + 1)):
        point = _descend(problem, milder, point).point
    return _descend(problem, choice, point, tolerance)


def _start(problem: Problem) -> Array:
    point = problem.origin.reshape(problem.n_scores, -1)
    point[:, -1] = prior_offsets(problem.sample, problem.n_scores)
    return point.ravel()


def _descend(
    problem: Problem, choice: Choice, start: Array, tolerance: float = SEARCH_TOLERANCE
) -> Descent:
    objective = choice.objective(problem.passes.n_features)
    return problem.descend(objective, start, tolerance * max(problem.passes.n_rows, 1000))


class _Trial(NamedTuple):
    points: list[Array]
    """One for each fold."""
    outcomes: Outcomes


@dataclass
class _Search:
    """Walks the grid. Each fit starts from that of a neighbour on the same rows."""

    whole: Problem
    splits: list[_Split]
    trials: dict[Choice, _Trial] = field(default_factory=dict)

    @classmethod
    def on(cls, whole: Problem, indexes: Array, seed: int) -> "_Search":
        indexes = np.sort(np.random.default_rng(seed).permutation(indexes)[:SEARCH_ROWS])
        folds = choosing_folds(whole.sample.codes[indexes], seed)
        return cls(whole, [_Split.of(indexes, fold) for fold in folds])

    def run(self) -> tuple[Choice, Choice]:
        """The best candidate, and the best with the plain logistic loss."""
        here = likeliest = self._likeliest_logistic()
        while True:
            for neighbour in here.neighbours():
                self._try(neighbour, self.trials[here].points)
            best = min([here, *here.neighbours()], key=self._soft_error)
            if best == here:
                break
            here = best
        plain = min((choice for choice in self.trials if not choice.q), key=self._soft_error)
        plain = self._if_clearly_better(plain, likeliest)
        return self._if_clearly_better(here, plain), plain

    def _likeliest_logistic(self) -> Choice:
        """Lower the ridge while the held-out likelihood grows. Unlike error, it has no plateaus."""
        points, best, least = [_start(self.whole)] * len(self.splits), 0, np.inf
        for ridge in range(len(RIDGE_POWERS)):
            points = self._try(Choice(ridge), points).points
            tested = _tested(self.whole, self.splits, points)
            loss = sum(SumSoftmax(linear).map(held).loss for linear, held in tested)
            if loss >= least * (1 - LEAST_GAIN):
                break
            best, least = ridge, loss
        return Choice(best)

    def _try(self, choice: Choice, starts: list[Array]) -> _Trial:
        if choice not in self.trials:
            pairs = zip(self.splits, starts, strict=True)
            points = [_descend(s.problem(self.whole), choice, start).point for s, start in pairs]
            outcomes = Outcomes.of(_tested(self.whole, self.splits, points))
            self.trials[choice] = _Trial(points, outcomes)
        return self.trials[choice]

    def _soft_error(self, choice: Choice) -> float:
        return self.trials[choice].outcomes.soft_error

    def _if_clearly_better(self, choice: Choice, fallback: Choice) -> Choice:
        lead = self.trials[choice].outcomes.lead_over(self.trials[fallback].outcomes)
        return choice if lead > CLEAR_LEAD else fallback
