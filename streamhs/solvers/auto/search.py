"""The search on a sample: which ridge, which valley and how narrow a band, by held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.losses import Loss, loss_values
from streamhs.sampling.held_out import stratified_folds
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.auto.candidate import Candidate
from streamhs.solvers.auto.selection import CLEARLY, Contest, lag
from streamhs.solvers.auto.starts import JOINING_WIDTH, band_path
from streamhs.solvers.problem import Objective, Problem, normalised
from streamhs.solvers.result import Round
from streamhs.support.types import Array

FOLDS = 3
# On standardised features. 1 is scikit-learn's default, and the baseline that we report.
RIDGES = (3000.0, 300.0, 30.0, 1.0, 3e-2, 1e-4, 1e-7)
PLAIN_RIDGE = 1.0
# A cap on a row's loss keeps a few wrong labels far out from deciding how strong the ridge is.
LOSS_CAP = 5.0

TUNED, PLAIN, TEMPERED = range(3)

FoldFits = Sequence[Candidate]
"""One objective, fitted once for each fold."""


class Fold(NamedTuple):
    problem: Problem
    unseen: Block


@dataclass
class Search:
    """Candidates: logistic with a tuned ridge, plain logistic, tempered, then narrowing bands."""

    folds: list[Fold]
    order: Array
    """Which of the problem's rows the folds hold out, one fold after another."""
    contest: Contest
    """Has each candidate's scores on those rows, in standard deviations."""
    candidates: list[FoldFits] = field(default_factory=list)
    ridge_matters: bool = False

    @classmethod
    def run(cls, problem: Problem, n_folds: int, seed: int) -> "Search":
        rows = problem.sample
        masks = stratified_folds(rows.codes, FOLDS, seed)[:n_folds]
        # A lone row has to serve both sides.
        seen = [rows if mask.all() else rows.take(~mask) for mask in masks]
        folds = [Fold(problem.on(s), rows.take(m)) for s, m in zip(seen, masks, strict=True)]
        order = np.concatenate([np.flatnonzero(mask) for mask in masks])
        search = cls(folds, order, Contest(rows.codes[order], rows.weights[order]))
        search._try_logistic()
        search._try_next(search.candidates[TUNED])
        search._try_bands(seed)
        search._narrow_tempered()
        return search

    def best_robust(self) -> int:
        """The candidate with the most to add to plain logistic regression."""
        others = list(range(PLAIN + 1, len(self.candidates)))
        return self.contest.choose(CLEARLY / 2, [TUNED] * self.ridge_matters + others)

    def history(self) -> list[Round]:
        return [candidate[0].record for candidate in self.candidates]

    def _try_logistic(self) -> None:
        def unseen_losses(candidate: FoldFits) -> Array:
            margins = (2.0 * self.contest.codes - 1) * self._scores([f.point for f in candidate])
            losses = np.minimum(loss_values(margins, Loss.LOGISTIC)[0], LOSS_CAP)
            return np.asarray(self.contest.weights * losses)

        by_ridge = list(zip(*(_logistic_path(fold.problem) for fold in self.folds), strict=True))
        losses, plain = list(map(unseen_losses, by_ridge)), RIDGES.index(PLAIN_RIDGE)
        tuned = int(np.sum(losses, axis=1).argmin())
        self.ridge_matters = lag(losses[plain], losses[tuned]) > CLEARLY
        self._add(by_ridge[tuned])
        self._add(by_ridge[plain])

    def _try_next(self, candidate: FoldFits) -> None:
        objective, starts = candidate[0].next, zip(self.folds, candidate, strict=True)
        self._add([Candidate.reached(f.problem, objective, s.point, "search") for f, s in starts])

    def _try_bands(self, seed: int) -> None:
        tuned = self.candidates[TUNED]
        ridge = float(np.mean([fit.band_ridge for fit in tuned]))
        starts = zip(self.folds, tuned, strict=True)
        paths = (band_path(fold.problem, start, ridge, seed) for fold, start in starts)
        for candidate in zip(*paths, strict=False):
            self._add(candidate)
            if candidate[0].objective.width < JOINING_WIDTH and (
                candidate[0].is_too_thin or self.contest.lags()[-1] > CLEARLY
            ):
                break

    def _narrow_tempered(self) -> None:
        """Where the boundary is sharp, the tempered fit overtakes the wide bands. Go on from it."""
        last = TEMPERED
        if self.candidates[last][0].next.width >= self.candidates[-1][0].objective.width:
            return
        while not self.candidates[last][0].is_too_thin and self.contest.lags()[last] <= CLEARLY:
            self._try_next(self.candidates[last])
            last = len(self.candidates) - 1

    def _add(self, candidate: FoldFits) -> None:
        self.candidates.append(candidate)
        self.contest.enter(self._scores([normalised(fit.point) for fit in candidate]))

    def _scores(self, points: list[Array]) -> Array:
        pairs = zip(self.folds, points, strict=True)
        return np.concatenate([fold.problem.scores(point, fold.unseen) for fold, point in pairs])


def frame_for(passes: Passes, pilot: Block, seed: int) -> Whitening:
    return Whitening.of(pilot, passes.plan.matrix_bytes, seed, shrinks=True).widened(pilot)


def refitted(problem: Problem, candidate: FoldFits, name: str) -> Candidate:
    """The candidate on all the problem's rows, from the folds' mean or the best of the folds."""
    objective, points = candidate[0].objective, [fit.point for fit in candidate]
    if len(points) > 1:  # Folds that lie in different valleys have a poor mean.
        starts = [np.mean(points, axis=0), *points]
        points = [min(starts, key=lambda point: problem.evaluate(objective, point).value)]
    return Candidate.reached(problem, objective, points[0], name)


def _logistic_path(problem: Problem) -> Iterator[Candidate]:
    """From the strongest ridge to the weakest, each fit starting from the last."""
    fit = None
    for ridge in RIDGES:
        # A loss counts weights over their mean, so this makes a weight of 2 the row twice.
        objective = Objective(Loss.LOGISTIC, ridge / problem.passes.pipeline.mean_weight)
        # Even along the direction of least variance, a ridge this weak changes nothing.
        if fit and fit.objective.ridge * problem.frame.gains.max() ** 2 < 1e-4 * fit.value:
            fit = fit._replace(objective=objective)
        else:
            start = fit.point if fit else problem.first_guess(objective)
            fit = Candidate.reached(problem, objective, start, "search")
        yield fit
