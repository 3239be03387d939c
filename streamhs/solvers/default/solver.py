"""Where a default fit begins: the frame, the route, and whether an earlier model can guide it."""

import math
from dataclasses import replace

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.sampling.frame import Frame
from streamhs.sampling.sparse_frame import SparseFrame
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.default.candidate import Blend, Candidate
from streamhs.solvers.default.large import solve_large
from streamhs.solvers.default.selection import Outcome
from streamhs.solvers.default.small import is_small, solve_small
from streamhs.solvers.problem import Problem
from streamhs.solvers.result import Fit
from streamhs.solvers.settings import Settings
from streamhs.support.events import notice

# What a search chose holds until the rows have grown, or the error has fallen, by this factor.
MOST_GROWTH = 2
# A model no longer fits rows on which its error is this many standard errors above its own.
SURPRISE = 3.0
# Beyond this many coefficients, a fit's time and memory go to its points, so they are float32.
LARGE_MODEL = 2**14


def solve(passes: Passes, pilot: Block, settings: Settings, start: Fit | None = None) -> Fit:
    problem = Problem(passes, pilot, frame_for(passes, pilot, settings.random_state))
    if start is not None:
        if not (objection := objection_to(start, passes, pilot)):
            assert start.recipe
            fit = _fitted(problem, settings, candidates_of(start, problem))
            assert fit.recipe
            if fit.recipe.error * MOST_GROWTH >= start.recipe.error:
                # No row can report on this fit, since the earlier one may have learned from it.
                return replace(fit, validation=None, recipe=start.recipe)
            objection = "the labels now hold far fewer mistakes"
        notice(f"The loss and the ridge are chosen afresh, since {objection}.")
    return _fitted(problem, settings, None)


def frame_for(passes: Passes, pilot: Block, seed: int) -> Frame:
    frame: Frame
    passes.plan.make_room()
    if passes.dataset.is_sparse:
        frame = SparseFrame.of(pilot, passes.plan.matrix_bytes)
    else:
        room, is_mapped = passes.plan.matrix_bytes, passes.dataset.is_mapped
        frame = Whitening.of(pilot, room, seed, shrinks=True, is_mapped=is_mapped).widened(pilot)
    is_large = passes.n_scores * passes.n_features > LARGE_MODEL
    return frame.in_float32() if is_large and pilot.features.dtype != np.float64 else frame


def candidates_of(model: Fit, problem: Problem) -> Blend:
    """A model, once for each setting that its search chose."""
    assert model.recipe
    point, tunings = problem.frame.point(model.linear), model.recipe.tunings
    total = sum(tuning.share for tuning in tunings)
    return [(t.share / total, Candidate.at(t, point, problem.n_scores)) for t in tunings]


def objection_to(start: Fit, passes: Passes, rows: Block) -> str | None:
    """Why a model is no guide to these passes, going by some of their rows."""
    recipe = start.recipe
    if recipe is None or recipe.is_sparse != passes.dataset.is_sparse:
        return "the earlier model holds no choice of them for such rows and classes"
    if not recipe.rows / MOST_GROWTH <= passes.n_rows <= recipe.rows * MOST_GROWTH:
        return f"they were chosen on {recipe.rows:,} rows, and there are now {passes.n_rows:,}"
    outcome = Outcome.of([(start.linear, rows)])
    shares = outcome.weights / outcome.weights.sum()
    error, variance = shares @ (outcome.margins <= 0), recipe.error * (1 - recipe.error)
    if error > recipe.error + SURPRISE * math.sqrt(variance * (shares @ shares)):
        return f"the earlier model errs on {error:.1%} of the rows, more than it used to"
    return None


def _fitted(problem: Problem, settings: Settings, earlier: Blend | None) -> Fit:
    problem.passes.plan.make_room()
    if is_small(problem):
        rows = problem.sample
        return solve_small(problem.on(rows, rows.n_rows), settings.random_state, earlier)
    return solve_large(problem, settings, max(earlier, key=lambda p: p[0])[1] if earlier else None)
