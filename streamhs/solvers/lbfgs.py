"""Preconditioned L-BFGS that is sparing with evaluations, since each may be a pass.

SciPy's takes no preconditioner and starts with a step of length 1, which wastes a good start.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from streamhs.solvers.result import PASS_LIMIT, Round
from streamhs.support.types import Array

MEMORY = 10
SUFFICIENT_DECREASE = 1e-4
SHORTEST_STEP = 1e-6

CONVERGED = "converged"
STALLED = (
    "stalled: no step lowers the loss, as happens when a few rows are far larger than the rest"
)


class Probe(NamedTuple):
    """The objective at one point."""

    point: Array
    value: float
    gradient: Array
    round: Round
    """What `history_` is told of this point, if the descent moves to it."""


@dataclass
class Descent:
    end: Probe
    rounds: list[Round]
    reason: str = PASS_LIMIT

    @property
    def point(self) -> Array:
        return self.end.point

    @classmethod
    def at(cls, start: Probe) -> "Descent":
        return cls(start, [start.round])

    def move(self, end: Probe, step: float) -> None:
        self.end = end
        self.rounds.append(end.round._replace(step=step))


def minimize(
    evaluate: Callable[[Array], Probe],
    start: Array,
    precondition: Callable[[Array], Array],
    tolerance: float,
    evaluations: int,
    longest_move: float = float("inf"),
) -> Descent:
    """Descend until less than `tolerance` is left to gain, or the evaluations run out."""
    descent = Descent.at(evaluate(start))
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    stretch, step = 1.0, 0.0
    for remaining in reversed(range(evaluations)):
        here = descent.end
        if not step:
            direction = -_inverse_hessian_times(here.gradient, pairs, precondition, stretch)
            slope = float(here.gradient @ direction)
            if not -slope > 2 * tolerance:
                descent.reason = CONVERGED
                break
            step = min(1.0, longest_move / float(direction @ direction) ** 0.5)
        if not remaining:
            break
        there = evaluate(here.point + step * direction)
        gain = here.value - there.value
        if gain >= -SUFFICIENT_DECREASE * step * slope:
            move, change = there.point - here.point, there.gradient - here.gradient
            if (curvature := float(move @ change)) > 0:
                pairs.append((move, change, curvature))
                stretch = curvature / float(change @ precondition(change))
            else:  # The loss curves downward here, so try longer steps.
                pairs.clear()
                stretch *= 2
            descent.move(there, step)
            step = 0.0
        else:  # Go to the minimum of the parabola through what is known.
            step *= min(max(step * slope / (2 * (gain + step * slope)), 0.1), 0.5)
            if -step * slope < tolerance or step < SHORTEST_STEP:
                descent.reason = CONVERGED if step >= SHORTEST_STEP else STALLED
                break
    return descent


def _inverse_hessian_times(
    gradient: Array,
    pairs: deque[tuple[Array, Array, float]],
    precondition: Callable[[Array], Array],
    stretch: float,
) -> Array:
    """The two-loop recursion."""
    vector, amounts = gradient.copy(), []
    for move, change, curvature in reversed(pairs):
        amounts.append(move @ vector / curvature)
        vector -= amounts[-1] * change
    vector = stretch * precondition(vector)
    for move, change, curvature in pairs:
        vector += (amounts.pop() - change @ vector / curvature) * move
    return vector
