"""Held-out scores for every row: a model's objective, fitted again without each fold in turn.

A model with many features memorises wrong labels, and its own scores then vouch for them. So no
fold's fit starts from that model, since a descent stops long before it has forgotten them.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.gather import Gather
from streamhs.engine.memory_plan import BLOCKS, STATE
from streamhs.engine.passes import Passes
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.sampling.class_pilot import draw_class_pilot
from streamhs.sampling.folds import Fold, FoldModels
from streamhs.solvers.default.candidate import EVALUATIONS, MILD_Q, MILD_RANGE, Candidate
from streamhs.solvers.default.full_passes import descended
from streamhs.solvers.default.selection import RIDGE_FACTOR
from streamhs.solvers.default.solver import frame_for, solve
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import Problem, length_of, prior_offsets
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.used_columns import on_used_columns
from streamhs.support.types import Array

# More folds make models that are nearer to the whole one, and each costs a fit and its memory.
FOLDS_IN_MEMORY, FEWEST_FOLDS = 5, 3
MOST_PASSES = 20
# A fit passes through ridges that fall by this factor.
RIDGE_STEP = 10.0
# Points that are held at once: by one descent at a time, and by those that share the passes.
VECTORS_IN_MEMORY, VECTORS_FOR_PASSES = 24, 40
STAGE = "held-out scores"


def cross_fit(
    passes: Passes, model: Fit, seed: int = 0, earlier: FoldModels | None = None
) -> FoldModels:
    """Models like `model` and on its scale, fitted to the labels or targets of these passes.

    `earlier` is a result for the same rows and seed, to start from when their targets have changed.
    """
    n_bytes = 8 * passes.n_scores * passes.n_features
    passes.plan.require_state(FEWEST_FOLDS * n_bytes, len(passes.classes))
    if not passes.in_memory and passes.n_rows <= passes.plan.working_rows:
        passes = passes.over(passes.run(Gather(), "loading"))  # The rows keep their positions.
    has_room = passes.in_memory and FOLDS_IN_MEMORY * n_bytes <= STATE * passes.plan.memory
    n_folds = FOLDS_IN_MEMORY if has_room else FEWEST_FOLDS
    starts = earlier.linears if earlier and len(earlier.linears) == n_folds else ()
    # The models travel as one with all their scores, so that they share the columns in use.
    start = Fit(_stacked([model.linear, *starts]), "")
    folds = [Fold(j, n_folds, seed) for j in range(n_folds)]
    fit = on_used_columns(partial(_fitted, folds, model.recipe), passes, start)
    return FoldModels(tuple(_unstacked(fit.linear, passes.n_scores)), seed)


def refit(passes: Passes, model: Fit, seed: int = 0) -> Linear:
    """One such model, fitted to all the rows of these passes."""
    no_rows = [Fold(1, 1, seed)]
    return on_used_columns(partial(_fitted, no_rows, model.recipe), passes, model).linear


def _fitted(folds: list[Fold], recipe: Recipe | None, passes: Passes, start: Fit | None) -> Fit:
    assert start
    seed, k = folds[0].seed, passes.n_scores
    pilot = draw_class_pilot(passes, seed)
    if recipe is None or recipe.is_sparse != passes.dataset.is_sparse:
        recipe = solve(passes, pilot, Settings(random_state=seed)).recipe
        assert recipe
    frame = frame_for(passes, pilot, seed)
    problem, objective = Problem(passes, pilot, frame), smooth_objective(recipe)
    vectors = VECTORS_IN_MEMORY if passes.in_memory or len(folds) == 1 else VECTORS_FOR_PASSES
    n_bytes = vectors * problem.origin.nbytes
    passes.plan.require_state(n_bytes, len(passes.classes), STATE + BLOCKS / 2)
    whole, *earlier = map(frame.point, _unstacked(start.linear, k))

    rows = passes.rows_in_memory if passes.in_memory else pilot
    fits = [
        _in_memory(
            problem, rows.take(~fold.holds(rows)), objective, earlier[j] if earlier else None
        )
        for j, fold in enumerate(folds)
    ]
    if not passes.in_memory:
        fits, _ = descended(problem, fits, None, MOST_PASSES, STAGE, folds=folds)
    length = length_of(whole, k)
    return Fit(
        _stacked([frame.linear(f.point * (length / length_of(f.point, k))) for f in fits]), ""
    )


def _in_memory(
    problem: Problem, rows: Block, objective: Objective, start: Array | None
) -> Candidate:
    """A fit to these rows, or a start for the passes where they are only a sample."""
    if not rows.n_rows or (start is not None and not problem.passes.in_memory):
        return Candidate(objective, problem.origin if start is None else start)
    problem = problem.on(rows)
    if start is None:
        start = problem.origin
        offsets = prior_offsets(rows, len(problem.passes.classes))
        start.reshape(problem.n_scores, -1)[:, -1] = offsets
        for step in _path_to(objective, problem.frame.squared_length):
            start = Candidate.reached(problem, step, start, STAGE, EVALUATIONS).point
    return Candidate.reached(problem, objective, start, STAGE)


def _path_to(objective: Objective, strongest_ridge: float) -> list[Objective]:
    """Logistic regressions that lead to the objective, which may not be convex.

    Under a weak ridge, a descent from nothing soon fits the rows, and only slowly generalises.
    """
    own = objective.ridge * (RIDGE_FACTOR if objective.q else 1)
    steps = math.ceil(math.log(max(strongest_ridge / own, 1), RIDGE_STEP)) if own else 0
    powers = range(steps, -1 if objective.q else 0, -1)
    return [objective._replace(q=0.0, ridge=own * RIDGE_STEP**power) for power in powers]


def smooth_objective(recipe: Recipe) -> Objective:
    """The recipe's main objective. A band gives way to the mild loss that has its slope there."""
    objective = Candidate.at(recipe.main, np.ones(2), 1).objective
    if not objective.width:
        return objective
    length = MILD_RANGE / objective.width
    return Objective(Loss.LOGISTIC, 2 * objective.ridge / length**2, q=MILD_Q)


def _stacked(linears: Sequence[Linear]) -> Linear:
    coef = np.vstack([linear.coef for linear in linears], dtype=float)
    offsets = np.concatenate([linear.intercept for linear in linears])
    return Linear(coef, offsets, np.zeros(coef.shape[1]))


def _unstacked(stack: Linear, k: int) -> list[Linear]:
    parts = (slice(first, first + k) for first in range(0, len(stack.coef), k))
    return [Linear(stack.coef[part], stack.offset[part], stack.centre) for part in parts]
