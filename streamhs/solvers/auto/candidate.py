"""A fitted halfspace on the way from the logistic loss to a narrow band."""

from typing import NamedTuple, Self

import numpy as np

from streamhs.kernels.losses import Loss
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.problem import Objective, Problem, normalised
from streamhs.solvers.recipe import Tuning
from streamhs.solvers.result import WARM_START, Round
from streamhs.support.gaussian import normal_mass
from streamhs.support.types import Array

# Half-widths in standard deviations of the score. The widest band holds most of the rows.
WIDEST = 2.0
NARROWEST = 1e-5
# The tempered loss pulls on rows about this far from the boundary, in its own scores.
TEMPERED_REACH = 4.0
EVALUATIONS = 30


def tolerance(problem: Problem) -> float:
    """Sampling alone costs about d/2 in loss, so a small share of that is not worth chasing.

    Where features outnumber rows that would be the whole loss, so the rows bound it too.
    """
    return min(0.01 * (problem.passes.n_features + 4), 2e-4 * problem.passes.n_rows)


class Candidate(NamedTuple):
    """A halfspace, and the objective that it minimises."""

    objective: Objective
    point: Array
    value: float
    record: Round
    converged: bool

    @classmethod
    def reached(
        cls,
        problem: Problem,
        objective: Objective,
        start: Array,
        name: str,
        evaluations: int = EVALUATIONS,
        strictness: float = 1.0,
    ) -> Self:
        descent = problem.descend(objective, start, tolerance(problem) / strictness, evaluations)
        end, width = descent.end, objective.width
        point = normalised(end.point) if width else end.point
        record = end.round._replace(stage=name, step=distance(start, point))
        if width:
            mass = normal_mass(-width - point[-1], width - point[-1])
            record = record._replace(band=(-width, width), normal_mass=mass)
        return cls(objective, point, end.value, record, descent.reason == CONVERGED)

    @classmethod
    def at(cls, tuning: Tuning, point: Array) -> Self:
        """This halfspace, as the start of a fit with an earlier one's settings."""
        objective = Objective(Loss[tuning.loss.upper()], tuning.ridge, tuning.width)
        start = tuning.length * normalised(point)
        return cls(objective, start, np.inf, Round(WARM_START, 0, 0.0, 0.0), converged=False)

    def tuning(self, share: float = 1.0) -> Tuning:
        loss, ridge, width, *_ = self.objective
        length = float(np.linalg.norm(self.point[:-1]))
        return Tuning(float(ridge), float(share), loss.name.lower(), float(width), length)

    @property
    def next(self) -> Objective:
        """One step more robust: logistic, tempered, and then ever narrower bands."""
        loss, ridge, width, *_ = self.objective
        if loss == Loss.LOGISTIC:
            return Objective(Loss.TEMPERED, ridge)
        if loss == Loss.TEMPERED:
            reach = TEMPERED_REACH / (float(np.linalg.norm(self.point[:-1])) or 1.0)
            return Objective(Loss.RAMP, self.band_ridge, min(reach, WIDEST))
        return Objective(loss, ridge, width / 2)

    @property
    def band_ridge(self) -> float:
        """The ramp's points have norm 1, and its curvature is about half the logistic loss's."""
        return self.objective.ridge * float(np.square(self.point[:-1]).sum()) / 2

    @property
    def is_too_thin(self) -> bool:
        """Whether the next band would hold too few rows to place a boundary."""
        if not self.objective.width:
            return not self.point[:-1].any()
        in_band = self.record.band_count or 0
        return in_band < 2 * len(self.point) + 8 or self.objective.width < NARROWEST


Blend = list[tuple[float, Candidate]]
"""Candidates with their shares, which add up to 1."""


def blended(blend: Blend) -> Array:
    return normalised(np.sum([share * normalised(fit.point) for share, fit in blend], axis=0))


def distance(a: Array, b: Array) -> float:
    """How far two halfspaces lie apart, in standard deviations of the score."""
    return float(np.linalg.norm(normalised(a) - normalised(b)))
