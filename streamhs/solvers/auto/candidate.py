"""Band rounds: descents on a smooth ramp whose band halves from one round to the next."""

from typing import NamedTuple, Self

import numpy as np

from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.problem import Objective, Problem, normalised
from streamhs.solvers.result import Round
from streamhs.support.gaussian import normal_mass
from streamhs.support.types import Array

# Half-widths in standard deviations of the score. The widest band holds most of the rows.
WIDEST = 2.0
NARROWEST = 1e-5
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
    ) -> Self:
        descent = problem.descend(objective, start, tolerance(problem), evaluations)
        end, width = descent.end, objective.width
        point = normalised(end.point) if width else end.point
        record = end.round._replace(stage=name, step=distance(start, point))
        if width:
            mass = normal_mass(-width - point[-1], width - point[-1])
            record = record._replace(band=(-width, width), normal_mass=mass)
        return cls(objective, point, end.value, record, descent.reason == CONVERGED)

    @property
    def narrower(self) -> Objective:
        return self.objective._replace(width=self.objective.width / 2)

    @property
    def is_too_thin(self) -> bool:
        """Whether the next band would hold too few rows to place a boundary."""
        in_band = self.record.band_count or 0
        return in_band < 2 * len(self.point) + 8 or self.objective.width < NARROWEST


def distance(a: Array, b: Array) -> float:
    """How far two halfspaces lie apart, in standard deviations of the score."""
    return float(np.linalg.norm(normalised(a) - normalised(b)))
