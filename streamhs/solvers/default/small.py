"""Small data: cross-validate, and blend the candidates that it cannot tell apart.

On few rows the winner is partly luck, and the mean of the near winners has less variance. The
whole search is done without the rows that report on it, and for each fold of them in turn.
"""

from collections.abc import Iterator

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.memory_plan import BLOCKS, STATE
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import reporting_folds
from streamhs.solvers.default.candidate import Blend, Candidate, blended, mean_point
from streamhs.solvers.default.finish import Report, finish
from streamhs.solvers.default.search import LOGISTIC, Search, Trial, refitted
from streamhs.solvers.default.selection import CLEARLY, Outcome, blend_shares, lags
from streamhs.solvers.problem import Problem
from streamhs.solvers.result import WARM_START, Fit, Round
from streamhs.solvers.validation import calibration_for
from streamhs.support.types import Array

# Multiplications in one scoring of all the rows, of which a search makes several hundred. One on
# a sparse row costs as much as this many on a dense one.
MOST_WORK, SPARSE_COST = 2**30, 16
# Points that are held at once: those of a descent, and a few for each fold.
SEARCH_VECTORS = 48


def is_small(problem: Problem) -> bool:
    """Whether the sample has all the rows, and there is time and room to fit them many times."""
    passes = problem.passes
    work = passes.n_rows * problem.work_per_row * (SPARSE_COST if passes.dataset.is_sparse else 1)
    # No thread reads while rows in memory are fitted, so half of their share is free too.
    has_room = SEARCH_VECTORS * problem.origin.nbytes <= (STATE + BLOCKS / 2) * passes.plan.memory
    return problem.sample.n_rows == passes.n_rows and work <= MOST_WORK and has_room


def solve_small(problem: Problem, seed: int, earlier: Blend | None = None) -> Fit:
    """With the candidates of an `earlier` model there is no search, and they are fitted again."""
    rows, k, frame = problem.sample, problem.n_scores, problem.frame
    folds = reporting_folds(rows, seed)
    history: list[Round] = []
    held_out: list[tuple[Linear, Block]] = []
    whole: Blend = []
    reports, points = [], []
    for is_unseen in folds:
        kept, unseen = rows.take(~is_unseen), rows.take(is_unseen)
        seen = problem.on(kept)
        if earlier:
            blend = _fitted_again(seen, earlier, WARM_START)
            logistic = blend[0][1]
        else:
            search = Search.run(seen, kept, seed)
            shares = blend_shares(search.outcomes, search.codes)
            chosen = [(shares[j], search.trials[j]) for j in np.flatnonzero(shares)]
            logistic = refitted(seen, search.trials[LOGISTIC], "search")
            blend = [
                (share, logistic if trial is search.trials[LOGISTIC] else refitted(seen, trial, ""))
                for share, trial in chosen
            ]
            history = history or search.history()
            if len(folds) == 1:  # Rows that never report are calibrated on their search's scores.
                held_out += _blended_by_fold(search, chosen)
            del search, chosen
        held_out.append((frame.linear(blended(blend, k)), unseen))
        baseline = frame.linear(logistic.point), logistic.is_converged
        reports.append(Report.of(unseen, held_out[-1][0], *baseline))
        del seen, kept, logistic, baseline
        if not (earlier and whole):
            blend = _fitted_again(problem, earlier or blend, WARM_START if earlier else "all rows")
            points.append(blended(blend, k))
            whole += blend
    history += [fit.record for _, fit in whole[-len(blend) :]]
    whole = [(share / len(points), fit) for share, fit in whole]
    calibration = calibration_for(problem.passes, held_out)
    return finish(problem.passes, _pooled(problem, points), whole, history, reports, calibration)


def _fitted_again(problem: Problem, blend: Blend, stage: str) -> Blend:
    return [
        (share, Candidate.reached(problem, fit.objective, fit.point, stage, 300))
        for share, fit in blend
    ]


def _blended_by_fold(
    search: Search, chosen: list[tuple[float, Trial]]
) -> Iterator[tuple[Linear, Block]]:
    for j, (problem, unseen) in enumerate(search.folds):
        point = blended([(share, trial.fits[j]) for share, trial in chosen], problem.n_scores)
        yield problem.frame.linear(point), unseen


def _pooled(problem: Problem, points: list[Array]) -> Linear:
    """The mean of the folds' models, unless they are different local minima and it fits worse."""
    mean = mean_point(points, [1 / len(points)] * len(points), problem.n_scores)
    models = [problem.frame.linear(point) for point in (mean, *points)]
    if len(points) == 1:
        return models[0]
    behind = lags([Outcome.of([(model, problem.sample)]) for model in models])
    return models[0 if behind[0] <= np.median(behind[1:]) + CLEARLY else int(behind.argmin())]
