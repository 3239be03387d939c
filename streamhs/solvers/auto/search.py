"""The search on a sample: which ridge, which valley and how narrow a band, by held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.losses import Loss, loss_values
from streamhs.solvers.auto.candidate import Candidate
from streamhs.solvers.auto.selection import Mistakes
from streamhs.solvers.auto.starts import JOINING_WIDTH, band_path
from streamhs.solvers.problem import Objective, Problem, normalised
from streamhs.support.types import Array

FOLDS = 3
# On standardised features. 1 is scikit-learn's default, and the baseline that we report.
RIDGES = (3000.0, 300.0, 30.0, 1.0, 3e-2, 1e-4, 1e-7)
PLAIN_RIDGE = 1.0
# A cap on a row's loss keeps a few wrong labels far out from deciding how strong the ridge is.
LOSS_CAP = 5.0

TUNED, PLAIN = 0, 1

FoldFits = Sequence[Candidate]
"""One objective, fitted once for each fold."""


class Fold(NamedTuple):
    problem: Problem
    unseen: Block


@dataclass
class Search:
    """Candidates: logistic with a tuned ridge, plain logistic, then ever narrower bands."""

    folds: list[Fold]
    candidates: list[FoldFits] = field(default_factory=list)
    scores: list[Array] = field(default_factory=list)
    """Each candidate's scores on the rows that it has not seen, in standard deviations."""

    @classmethod
    def run(cls, problem: Problem, folds: int, seed: int) -> "Search":
        search = cls(list(islice(_folds(problem, seed), folds)))
        search._try_logistic()
        search._try_bands(seed)
        return search

    @property
    def band_ridge(self) -> float:
        """The ramp's points have norm 1, and its curvature is about half the logistic loss's."""
        tuned = self.candidates[TUNED]
        squared_norm = np.mean([np.square(fit.point[:-1]).sum() for fit in tuned])
        return tuned[0].objective.ridge * float(squared_norm) / 2

    def mistakes(self, scores: list[Array] | None = None) -> Mistakes:
        return Mistakes.of(scores or self.scores, *self._unseen_labels())

    def _try_logistic(self) -> None:
        codes, weights = self._unseen_labels()

        def unseen_loss(candidate: FoldFits) -> float:
            margins = (2.0 * codes - 1) * self._scores([fit.point for fit in candidate])
            return float(weights @ np.minimum(loss_values(margins, Loss.LOGISTIC)[0], LOSS_CAP))

        by_ridge = list(zip(*(_logistic_path(fold.problem) for fold in self.folds), strict=True))
        self._add(min(by_ridge, key=unseen_loss))
        self._add(by_ridge[RIDGES.index(PLAIN_RIDGE)])

    def _try_bands(self, seed: int) -> None:
        starts = zip(self.folds, self.candidates[TUNED], strict=True)
        paths = (band_path(fold.problem, start, self.band_ridge, seed) for fold, start in starts)
        for candidate in zip(*paths, strict=False):
            self._add(candidate)
            if candidate[0].objective.width < JOINING_WIDTH and (
                candidate[0].is_too_thin or self.mistakes().last_is_clearly_worse()
            ):
                break

    def _add(self, candidate: FoldFits) -> None:
        self.candidates.append(candidate)
        self.scores.append(self._scores([normalised(fit.point) for fit in candidate]))

    def _scores(self, points: list[Array]) -> Array:
        pairs = zip(self.folds, points, strict=True)
        return np.concatenate([fold.problem.scores(point, fold.unseen) for fold, point in pairs])

    def _unseen_labels(self) -> tuple[Array, Array]:
        unseen = [fold.unseen for fold in self.folds]
        weights = np.concatenate([block.weights for block in unseen])
        return np.concatenate([block.codes for block in unseen]), weights


def refitted(problem: Problem, candidate: FoldFits, name: str) -> Candidate:
    """The candidate on all the problem's rows, from the folds' mean or the best of the folds."""
    objective, points = candidate[0].objective, [fit.point for fit in candidate]
    if len(points) > 1:  # Folds that lie in different valleys have a poor mean.
        starts = [np.mean(points, axis=0), *points]
        points = [min(starts, key=lambda point: problem.evaluate(objective, point).value)]
    return Candidate.reached(problem, objective, points[0], name)


def _folds(problem: Problem, seed: int) -> Iterator[Fold]:
    """Random folds, each with its share of either class."""
    sample = problem.sample
    shuffled = np.random.default_rng(seed).permutation(sample.n_rows)
    fold_of = np.empty(sample.n_rows, int)
    by_class = shuffled[np.argsort(sample.codes[shuffled], kind="stable")]
    fold_of[by_class] = np.arange(sample.n_rows) % FOLDS
    for k in range(min(FOLDS, sample.n_rows)):
        yield Fold(problem.on(sample.take(fold_of != k)), sample.take(fold_of == k))


def _logistic_path(problem: Problem) -> Iterator[Candidate]:
    """From the strongest ridge to the weakest, each fit starting from the last."""
    fit = None
    for ridge in RIDGES:
        objective = Objective(Loss.LOGISTIC, ridge)
        # Even along the direction of least variance, a ridge this weak changes nothing.
        if fit and fit.objective.ridge * problem.frame.gains.max() ** 2 < 1e-4 * fit.value:
            fit = fit._replace(objective=objective)
        else:
            start = fit.point if fit else problem.first_guess(objective)
            fit = Candidate.reached(problem, objective, start, "search")
        yield fit
