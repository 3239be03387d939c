"""A fitted model on the way from the logistic loss to the most robust one."""

from typing import NamedTuple, Self

import numpy as np

from streamhs.kernels.losses import Loss
from streamhs.sampling.frame import Frame
from streamhs.solvers.lbfgs import Probe
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import Problem, length_of, normalised
from streamhs.solvers.recipe import Tuning
from streamhs.solvers.result import PASS_LIMIT, WARM_START, Round
from streamhs.support.gaussian import normal_mass
from streamhs.support.types import Array

# The q of the first robust loss, and of the second where there are no bands to go on to.
MILD_Q, STRONG_Q = 0.5, 0.9
# Half-widths of bands, in standard deviations of the score. The widest holds most of the rows.
WIDEST, NARROWEST = 2.0, 1e-5
# Under the mild loss, rows up to about this score still have a slope.
MILD_RANGE = 4.0
# A descent goes on until this share of a negligible gain is left. Without a curvature matrix, it
# underrates what is left, and so has to aim lower.
TOLERANCE, TOLERANCE_WITHOUT_MATRIX = 0.05, 0.005
# The curvature changes on the way, so it is estimated again after this many evaluations.
EVALUATIONS = 30
# A penalty below this share of the loss changes no prediction to speak of.
NOTICEABLE = 0.05


def negligible_gain(n_coefficients: float, loss: float) -> float:
    """Sampling alone costs about ½ in loss for each coefficient, and a quarter of that is nothing.

    Where coefficients outnumber rows or the classes are separable, the whole loss is hardly more.
    """
    return min(n_coefficients / 8, (abs(loss) + 1) / 32)


class Candidate(NamedTuple):
    """A point, and the objective that it minimises."""

    objective: Objective
    point: Array
    record: Round = Round(WARM_START, 0, 0.0, 0.0)
    value: float = np.inf
    is_converged: bool = False
    """Whether the gain that is left was measured, and is negligible."""

    @classmethod
    def reached(
        cls,
        problem: Problem,
        objective: Objective,
        start: Array,
        stage: str,
        evaluations: int = 2 * EVALUATIONS,
    ) -> Self:
        is_exact = problem.has_curvature_matrix or objective.width
        share, point = TOLERANCE if is_exact else TOLERANCE_WITHOUT_MATRIX, start

        def tolerance(probe: Probe) -> float:
            return share * negligible_gain(len(start), probe.value)

        for left in range(evaluations, 0, -EVALUATIONS):
            descent = problem.descend(objective, point, tolerance, min(left, EVALUATIONS))
            point = descent.point
            if descent.reason != PASS_LIMIT or objective.width:
                break
        end, width, k = descent.end, objective.width, problem.n_scores
        record = end.round._replace(stage=stage, step=distance(start, point, k))
        if width:
            point = normalised(point)
            mass = normal_mass(-width - point[-1], width - point[-1])
            record = record._replace(band=(-width, width), normal_mass=mass)
        is_converged = descent.gain_left <= negligible_gain(len(start), end.value)
        return cls(objective, point, record, end.value, is_converged)

    @classmethod
    def at(cls, tuning: Tuning, point: Array, n_scores: int) -> Self:
        """A model, as the start of a fit with the settings that an earlier one chose."""
        # Release 0.2.0 had two more robust losses, which are about as strong as the mild one.
        q = MILD_Q if tuning.loss == "tempered" or tuning.floor else tuning.q
        loss = Loss.RAMP if tuning.loss == "ramp" else Loss.LOGISTIC
        start = tuning.length * normalised(point) if n_scores == 1 else point
        return cls(Objective(loss, tuning.ridge, tuning.width, q=q), start)

    def tuning(self, share: float, n_scores: int) -> Tuning:
        loss, ridge, width, _, q = self.objective
        length = length_of(self.point, n_scores)
        return Tuning(float(ridge), float(share), loss.name.lower(), float(width), length, q)

    def with_objective(self, **changes: float) -> Self:
        return self._replace(objective=self.objective._replace(**changes))  # type: ignore[arg-type]

    def feels(self, ridge: float, frame: Frame) -> bool:
        """Whether such a ridge would shrink it noticeably, even in its least certain direction."""
        squares = float(frame.gains.max()) ** 2 * (1 + float(np.square(self.point).sum()))
        return ridge * squares > NOTICEABLE * abs(self.value)

    @property
    def next_band(self) -> Objective:
        """For two classes: a band where the mild loss has its slope, and then narrower ones."""
        if self.objective.width:
            return self.objective._replace(width=self.objective.width / 2)
        return Objective(
            Loss.RAMP, self.band_ridge, min(MILD_RANGE / length_of(self.point), WIDEST)
        )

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


def blended(blend: Blend, n_scores: int) -> Array:
    return mean_point([fit.point for _, fit in blend], [share for share, _ in blend], n_scores)


def mean_point(points: list[Array], shares: list[float], n_scores: int) -> Array:
    """Their mean at equal lengths. One score is in standard deviations; many keep their size."""
    lengths = [length_of(point, n_scores) for point in points]
    parts = zip(points, shares, lengths, strict=True)
    mean = np.asarray(sum(float(share) / length * point for point, share, length in parts))
    return normalised(mean) if n_scores == 1 else np.asarray(mean * float(np.dot(shares, lengths)))


def distance(a: Array, b: Array, n_scores: int = 1) -> float:
    """How far two models lie apart, in standard deviations of their scores."""
    gap = a / length_of(a, n_scores) - b / length_of(b, n_scores)
    return float(np.linalg.norm(gap) / n_scores**0.5)
