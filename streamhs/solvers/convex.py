"""Descent on a convex surrogate: the method of the soft-margins paper.

Minimises mean(loss(y·(w·x + t))) + ½·alpha·‖w‖² over ‖w‖ ≤ norm_bound, in the user's units.
For many classes the loss is that of multinomial logistic regression.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.losses import Loss
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.lbfgs import CONVERGED, MEMORY, WORKING_VECTORS, Descent
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import Problem
from streamhs.solvers.result import PASS_LIMIT, Fit
from streamhs.solvers.settings import Settings
from streamhs.support.types import Array

# In mean loss. Coefficients are then right to about its square root.
TOLERANCE = 1e-10
# In memory, the curvature is estimated afresh this many times, since it changes on the way.
RESTARTS = 4
BOUND_TOLERANCE = 1e-4


def solve(passes: Passes, pilot: Block, settings: Settings, start: Fit | None = None) -> Fit:
    n, bound = passes.n_rows, settings.norm_bound
    # Projecting onto the ball is exact only in coordinates that treat all features alike.
    if settings.whiten and not (settings.optimizer == "gd" and bound):
        room, is_mapped = passes.plan.matrix_bytes, passes.dataset.is_mapped
        frame = Whitening.of(pilot, room, settings.random_state, is_mapped=is_mapped)
    else:
        frame = Whitening.identity(pilot, centred=True)
    problem = Problem(passes, pilot, frame)
    if problem.n_scores > 1 or passes.dataset.is_sparse:
        n_bytes = (2 * MEMORY + WORKING_VECTORS) * problem.origin.nbytes
        passes.plan.require_state(n_bytes, len(passes.class_counts))
    objective = Objective(Loss[settings.loss.upper()], settings.alpha * n, in_user_units=True)
    limit = settings.max_passes or settings.own_pass_limit
    # With a bound, most of the work is to find its multiplier, which no model holds.
    given = None if start is None or bound else frame.point(start.linear)

    if settings.optimizer == "gd":
        point, descents = problem.origin if given is None else given, []
        if (left := limit - passes.made) > 0:
            descents.append(_gradient_descent(problem, objective, bound, point, left))
    else:
        point, descents = _quasi_newton(problem, objective, bound, given, limit)
    linear = frame.linear(descents[-1].point if descents else point)
    if bound and (norm := float(np.linalg.norm(linear.coef))) > bound:
        linear = linear.scaled(bound / norm)

    history = [r._replace(stage="convex") for descent in descents for r in descent.rounds]
    reason = descents[-1].reason if descents else PASS_LIMIT
    if reason == PASS_LIMIT and settings.max_passes is None:
        reason = f"not converged in {limit} passes; raise max_passes to go on"
    return Fit(linear, reason, history)


def _quasi_newton(
    problem: Problem, objective: Objective, bound: float | None, start: Array | None, limit: int
) -> tuple[Array, list[Descent]]:
    """Solve on all the rows, from `start` or the pilot's solution. Returns that point too."""
    passes, pilot = problem.passes, problem.on(problem.sample)
    share, mean_weight = pilot.passes.n_rows / passes.n_rows, problem.sample.weights.mean()
    tolerance = TOLERANCE * passes.n_rows * float(mean_weight)
    weaker = objective._replace(ridge=objective.ridge * share)
    point = pilot.first_guess(weaker) if start is None else start
    descents: list[Descent] = []

    def on_pilot(extra_ridge: float) -> float | None:
        nonlocal point
        scaled = objective._replace(ridge=(objective.ridge + extra_ridge) * share)
        if share < 1:
            # A sample can be separable when the whole is not. A weak ridge keeps the start sane.
            scaled = scaled if scaled.ridge else Objective(objective.loss, 1e-6)
        for _ in range(RESTARTS):
            point = pilot.descend(scaled, point, tolerance if share == 1 else 1e-3).point
        return float(np.linalg.norm(problem.frame.linear(point).coef))

    def on_all_rows(extra_ridge: float) -> float | None:
        nonlocal point
        if passes.made >= limit:
            if descents:
                descents[-1].reason = PASS_LIMIT
            return None
        penalised = objective._replace(ridge=objective.ridge + extra_ridge)
        descents.append(problem.descend(penalised, point, tolerance, limit - passes.made))
        point = descents[-1].point
        return float(np.linalg.norm(problem.frame.linear(point).coef))

    # A ridge this strong holds any bounded-slope loss within the ball.
    strongest = passes.n_rows * float(mean_weight) / bound**2 if bound else 0.0
    needs_pilot = start is None or share == 1
    extra_ridge = _ridge_for_bound(on_pilot, bound, 0.0, strongest) if needs_pilot else 0.0
    _ridge_for_bound(on_all_rows, bound, extra_ridge, strongest)
    return point, descents


def _ridge_for_bound(
    norm_with: Callable[[float], float | None], bound: float | None, ridge: float, strongest: float
) -> float:
    """Solve with more or less ridge until the solution just meets the bound, or needs none.

    The ridge is the bound's Lagrange multiplier, found by the secant method on log ‖w‖.
    """
    slope, last = -0.5, None
    for _ in range(50):
        norm = norm_with(ridge)
        if norm is None or bound is None or (ridge == 0 and norm <= bound):
            break
        excess = math.log(max(norm, 1e-300) / bound)
        if abs(excess) < BOUND_TOLERANCE:
            break
        if ridge == 0:
            ridge = strongest / 100
            continue
        if last is not None:
            slope = min(max((excess - last[1]) / math.log(ridge / last[0]), -1.0), -1e-3)
        last = ridge, excess
        ridge *= math.exp(min(max(-excess / slope, -3), 3))
        if ridge < 1e-12 * strongest:
            ridge, last = 0.0, None
    return ridge


def _gradient_descent(
    problem: Problem, objective: Objective, bound: float | None, start: Array, evaluations: int
) -> Descent:
    """Projected gradient descent. The step grows while it works, and halves when not."""
    n, frame = problem.passes.n_rows, problem.frame
    descent, step = Descent.at(problem.evaluate(objective, start)), 1.0
    for _ in range(evaluations - 1):
        here = descent.end
        point = here.point - step / n * here.gradient
        if bound and (norm := np.linalg.norm(frame.linear(point).coef)) > bound:
            point.reshape(problem.n_scores, -1)[:, :-1] *= bound / norm
        move = point - here.point
        promised = -float(here.gradient @ move) - n * float(move @ move) / (2 * step)
        if promised < TOLERANCE * n:
            return replace(descent, reason=CONVERGED)
        there = problem.evaluate(objective, point)
        if here.value - there.value >= promised:
            descent.move(there, step)
            step *= 1.25
        else:
            step /= 2
    return descent
