"""Small data: cross-validate, and blend the candidates that it cannot tell apart.

On few rows the winner is partly luck, and the mean of the near winners has less variance. The
whole search is done without the rows that report on it, and for each fold of them in turn.
"""

import numpy as np

from streamhs.sampling.held_out import reporting_folds
from streamhs.solvers.auto.candidate import Blend, blended
from streamhs.solvers.auto.search import FOLDS, PLAIN, FoldFits, Search, refitted
from streamhs.solvers.auto.selection import CLEARLY, Contest
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.problem import Problem, normalised
from streamhs.solvers.recipe import Recipe, Tuning
from streamhs.solvers.result import Fit, Round
from streamhs.solvers.validation import calibration_for, validate
from streamhs.support.types import Array


def solve_small(problem: Problem, seed: int) -> Fit:
    rows, folds = problem.sample, reporting_folds(problem.sample.n_rows, seed)
    scores, logistic_scores = np.zeros((2, rows.n_rows))
    points: list[Array] = []
    history: list[Round] = []
    tunings: list[Tuning] = []
    for is_unseen in folds:
        seen, unseen = problem.on(rows.take(~is_unseen)), rows.take(is_unseen)
        search = Search.run(seen, FOLDS, seed)
        shares = search.contest.shares()
        chosen = [(shares[k], search.candidates[k]) for k in np.flatnonzero(shares)]
        if not points:  # Rows that never report are calibrated on their score in the search.
            scores[np.flatnonzero(~is_unseen)[search.order]] = shares @ search.contest.scores
            history = search.history()
        scores[is_unseen] = problem.scores(blended(_refitted(seen, chosen)), unseen)
        logistic = refitted(seen, search.candidates[PLAIN], "search")
        logistic_scores[is_unseen] = problem.scores(logistic.point, unseen)
        blend = _refitted(problem, chosen)
        points.append(blended(blend))
        tunings += [fit.tuning(share) for share, fit in blend]

    reports = np.any(folds, axis=0)
    predicted = scores[reports] > 0, logistic_scores[reports] > 0
    return Fit(
        problem.frame.linear(_pooled(problem, points)),
        CONVERGED,
        history + [fit.record for _, fit in blend],
        validate(rows.codes[reports], rows.weights[reports], *predicted, folds=len(folds)),
        calibration_for(problem.passes, scores, rows.codes, rows.weights),
        Recipe(tuple(tunings)),
    )


def _refitted(problem: Problem, chosen: list[tuple[float, FoldFits]]) -> Blend:
    return [(share, refitted(problem, candidate, "all rows")) for share, candidate in chosen]


def _pooled(problem: Problem, points: list[Array]) -> Array:
    """The mean of the folds' models, unless they lie in different valleys and it fits worse."""
    contest = Contest(problem.sample.codes, problem.sample.weights)
    points = [normalised(np.mean(points, axis=0)), *points]
    for point in points:
        contest.enter(problem.scores(point))
    lags = contest.lags()
    return points[0 if lags[0] <= np.median(lags[1:]) + CLEARLY else int(lags.argmin())]
