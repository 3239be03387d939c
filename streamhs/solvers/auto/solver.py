"""The steps of the default solver, in order."""

import math
from dataclasses import replace

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.auto.candidate import Candidate
from streamhs.solvers.auto.refine import Refinement
from streamhs.solvers.auto.search import FOLDS, PLAIN, Search, refitted
from streamhs.solvers.problem import Problem, normalised
from streamhs.solvers.result import Fit, Round
from streamhs.solvers.settings import Settings
from streamhs.solvers.sums import HeldOut

# Rows in memory rejoin the training at the end, so more of them can be spared.
HELD_OUT_IN_MEMORY = 1 / 8
HELD_OUT_ON_DISK = 1 / 16
# A pilot only has to find the valley. Beyond this many values, one fold is enough for that.
CROSS_VALIDATED_VALUES = 2**20
# A candidate this implausible adds nothing to the blend.
NEGLIGIBLE = 0.1


def solve(passes: Passes, pilot: Block, settings: Settings) -> Fit:
    seed = settings.random_state
    problem = Problem(passes, pilot, Whitening.of(pilot, passes.plan.matrix_bytes, seed))
    if pilot.n_rows == passes.n_rows:
        return _solve_small(problem.on(pilot), seed)
    return _solve_large(problem, seed, settings.max_passes or settings.own_pass_limit)


def _solve_small(problem: Problem, seed: int) -> Fit:
    """Cross-validate, then blend the candidates that it cannot tell apart.

    On few rows the winner is partly luck, and the mean of the near winners has less variance.
    """
    search = Search.run(problem, FOLDS, seed)
    shares = search.mistakes().plausibility()
    best = int(shares.argmax())
    shares[shares < NEGLIGIBLE] = 0
    blend = search.mistakes([*search.scores, shares @ np.array(search.scores)])
    if blend.plausibility()[-1] < 0.5:  # They lie in different valleys, with a ridge between.
        shares = np.eye(len(shares))[best]

    blended = np.flatnonzero(shares)
    fits = [refitted(problem, search.candidates[k], "all rows") for k in blended]
    point = shares[blended] @ np.array([normalised(fit.point) for fit in fits])
    mistakes = search.mistakes([search.scores[PLAIN], shares @ np.array(search.scores)])
    return Fit(
        problem.frame.linear(normalised(point)),
        "converged",
        _history(search, len(search.candidates)) + [fit.record for fit in fits],
        mistakes.validation("rows in cross-validation", chosen=1, logistic=0),
    )


def _solve_large(problem: Problem, seed: int, max_passes: int) -> Fit:
    """Search the pilot, then refine on all the rows but those held out."""
    in_memory = problem.passes.in_memory
    held_out = HeldOut(HELD_OUT_IN_MEMORY if in_memory else HELD_OUT_ON_DISK, seed)
    pilot = problem.on(problem.sample.scaled(~held_out.mask(problem.sample)))
    folds = FOLDS if math.prod(pilot.sample.features.shape) <= CROSS_VALIDATED_VALUES else 1
    search = Search.run(pilot, folds, seed)
    chosen = search.mistakes().choose()
    logistic, start = (refitted(pilot, search.candidates[k], "pilot") for k in (PLAIN, chosen))
    history, ridge = [*_history(search, chosen + 1), start.record], search.band_ridge
    del search  # Its folds make room for the working set.

    limit = math.inf if in_memory else max_passes
    training = replace(problem, held_out=held_out)
    if in_memory:  # On a disk, a baseline is not worth the passes.
        logistic = Candidate.reached(training, logistic.objective, logistic.point, "all rows")
    refinement = Refinement(training, held_out, ridge, limit, [logistic, start], history)
    fit, validation = refinement.run()
    if in_memory:
        fit = Candidate.reached(problem, fit.objective, fit.point, "all rows")
        history.append(fit.record)
    else:
        validation = validation._replace(logistic_sample=pilot.sample.n_rows)
    halfspace = problem.frame.linear(normalised(fit.point))
    return Fit(halfspace, refinement.stop_reason, history, validation)


def _history(search: Search, candidates: int) -> list[Round]:
    return [candidate[0].record for candidate in search.candidates[:candidates]]
