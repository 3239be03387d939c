"""How models of sparse rows are compared, and the search for a ridge."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from streamhs.model.linear import Linear
from streamhs.solvers.steps.outcomes import Outcomes
from streamhs.support.types import Array

# The logarithms of the least and the most that margins of mean size 1 are multiplied by.
SHARPNESS_RANGE = -5, 4
# A ridge is moved by this factor, for as long as that takes this share off the soft error.
RIDGE_FACTOR, LEAST_GAIN, MOST_MOVES = 3.0, 0.005, 6


class BrierOutcomes(Outcomes):
    """The soft error is the Brier score of the margins, at the scale that suits them best.

    Where a class is as rare as clicks are, no model beats the majority's error, and only a score of
    probabilities can tell a good ranking from none. Unlike the likelihood, it is bounded.
    """

    @cached_property
    def _mistakes(self) -> Array:
        margins = self.margins / (np.abs(self.margins).mean(dtype=float) + 1e-30)

        def squares(sharpness: float) -> Array:
            return np.asarray(expit(-np.exp(sharpness) * margins) ** 2)

        best = minimize_scalar(
            lambda sharpness: self.shares @ squares(sharpness),
            bounds=SHARPNESS_RANGE,
            options={"xatol": 0.01},
        )
        return squares(best.x)


class Candidate(NamedTuple):
    ridge: float
    floor: float = 0.0
    epochs: int = 0
    """Of sweeps, or 0 for L-BFGS."""


class Trial(NamedTuple):
    candidate: Candidate
    models: list[Linear]
    """One for each fold."""
    outcomes: Outcomes


def soft_error(trial: Trial) -> float:
    return trial.outcomes.soft_error


def walk_ridges(first_ridge: float, attempt: Callable[[float, Trial | None], Trial]) -> Trial:
    """Lower the ridge while that helps, or else raise it. A fit may start from the last."""
    best = first = attempt(first_ridge, None)
    for factor in (1 / RIDGE_FACTOR, RIDGE_FACTOR):
        for _ in range(MOST_MOVES):
            last = best
            best = min(last, attempt(last.candidate.ridge * factor, last), key=soft_error)
            if soft_error(best) >= soft_error(last) * (1 - LEAST_GAIN):
                break
        if best is not first:
            break
    return best
