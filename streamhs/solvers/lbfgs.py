"""Preconditioned L-BFGS that is sparing with evaluations, since each may be a pass.

SciPy's takes no preconditioner and starts with a step of length 1, which wastes a good start.
"""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple

from streamhs.solvers.result import PASS_LIMIT, Round
from streamhs.support.types import Array

# It keeps two vectors for each step that it remembers, and works with about a dozen more.
MEMORY, WORKING_VECTORS = 10, 12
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
    gain_left: float = float("inf")
    """½·gᵀH⁻¹g at its end: about how much lower the objective could get."""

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
    tolerance: Callable[[Probe], float],
    evaluations: int,
    longest_move: float = float("inf"),
    memory: int = MEMORY,
) -> Descent:
    """Descend until less than the tolerance is left to gain, or the evaluations run out."""
    descent = Descent.at(evaluate(start))
    trials = trial_points(descent, precondition, tolerance, longest_move, memory)
    point = next(trials, None)
    for _ in range(evaluations - 1):
        if point is None:
            break
        point = following(trials, evaluate(point))
    return descent


def following(trials: Generator[Array, Probe, None], probe: Probe) -> Array | None:
    """The next point to try, given the objective at the last one. None once the descent ends."""
    try:
        return trials.send(probe)
    except StopIteration:
        return None


def trial_points(
    descent: Descent,
    precondition: Callable[[Array], Array],
    tolerance: Callable[[Probe], float],
    longest_move: float = float("inf"),
    memory: int = MEMORY,
) -> Generator[Array, Probe, None]:
    """Yields each point to evaluate, and updates `descent`. So several can share their passes."""
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)
    stretch = 1.0
    while True:
        here = descent.end
        direction = -_inverse_hessian_times(here.gradient, pairs, precondition, stretch)
        slope = float(here.gradient @ direction)
        descent.gain_left = -slope / 2
        if not descent.gain_left > tolerance(here):
            descent.reason = CONVERGED
            return
        step = min(1.0, longest_move / float(direction @ direction) ** 0.5)
        while True:
            there = yield here.point + step * direction
            gain = here.value - there.value
            if gain >= -SUFFICIENT_DECREASE * step * slope:
                break
            # Go to the minimum of the parabola through what is known.
            step *= min(max(step * slope / (2 * (gain + step * slope)), 0.1), 0.5)
            if step < SHORTEST_STEP:
                descent.reason = STALLED
                return
            if -step * slope < tolerance(here):
                descent.reason, descent.gain_left = CONVERGED, -step * slope / 2
                return
        move, change = there.point - here.point, there.gradient - here.gradient
        if (curvature := float(move @ change)) > 0:
            pairs.append((move, change, curvature))
            stretch = curvature / float(change @ precondition(change))
        else:  # The loss curves downward here, so try longer steps.
            pairs.clear()
            stretch *= 2
        descent.move(there, step)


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
