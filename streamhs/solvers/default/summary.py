"""All the rows that were read, as a few in memory and a correction.

A wave that was read at the anchor θ₀ is replaced by

    the weighted loss of its sample + (the gradient that this missed at θ₀)·θ + ½·‖θ − θ₀‖²_Λ

This has the wave's exact gradient at θ₀, and about its curvature. Λ is the size of the sample's
error in that curvature. So the last term keeps θ where the sample can be trusted, and its value
estimates what reading the wave again would gain. Where every row that matters was kept, Λ is 0.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.task_graph import Span
from streamhs.sampling.frame import Frame
from streamhs.sampling.held_out import Role
from streamhs.solvers.curvature import Curvature
from streamhs.solvers.default.candidate import Candidate
from streamhs.solvers.default.wave import Sample, Wave
from streamhs.solvers.objective import Objective, slope_lengths
from streamhs.solvers.problem import Problem
from streamhs.support.types import Array


class Proximity(NamedTuple):
    """The term ½·‖θ − θ₀‖²_Λ, where Λ is the same along every coordinate of the frame."""

    anchor: Array
    strength: Array
    """(k, k)"""
    slack: float
    """The share of Λ that is waived along θ₀: scaling θ hardly moves rows near the boundary."""

    @classmethod
    def of(cls, frame: Frame, sample: Sample, fit: Candidate) -> Self:
        """Λ = curvature × coefficients / (the rows that the curvature effectively rests on)."""
        curvature = Curvature.of(fit.objective, frame.linear(fit.point), sample.rows)
        by_row, by_score = curvature.by_row, curvature.by_score
        error = float((1 - sample.chances) @ np.square(by_row)) / max(by_row.sum(), 1e-12) ** 2
        anchor = fit.point.reshape(len(by_score), -1)
        slack = 1 - curvature.along_point / (np.vdot(anchor, by_score @ anchor) or 1.0)
        return cls(fit.point, fit.point.size * error * by_score, max(float(slack), 0.0))

    def at(self, point: Array) -> tuple[float, Array]:
        """The term's value and gradient."""
        move, anchor = (
            a.reshape(len(self.strength), -1) for a in (point - self.anchor, self.anchor)
        )
        along = self.strength @ anchor
        waived = self.slack * np.vdot(move, along) / (np.vdot(anchor, along) or 1.0)
        gradient = self.strength @ move - waived * along
        return float(np.vdot(gradient, move)) / 2, gradient.ravel()

    def joined(self, other: "Proximity") -> "Proximity":
        """One term that acts about as both do."""
        strength = self.strength + other.strength
        share = float(np.trace(other.strength) / (np.trace(strength) or 1.0))
        anchor = self.anchor + share * (other.anchor - self.anchor)
        return Proximity(anchor, strength, self.slack + share * (other.slack - self.slack))


class Correction(NamedTuple):
    """What a wave adds to its sample. It holds for the loss that it was read with, at any ridge."""

    missed: Array
    """By role: the gradient that the sample missed, in the frame."""
    proximity: Proximity

    def joined(self, other: "Correction") -> "Correction":
        return Correction(self.missed + other.missed, self.proximity.joined(other.proximity))

    def scaled(self, factor: float) -> "Correction":
        strength = factor * self.proximity.strength
        return Correction(factor * self.missed, self.proximity._replace(strength=strength))


class Part(NamedTuple):
    """What is left of a wave."""

    spans: list[Span]
    capacity: int
    samples: tuple[Sample, ...]
    """By `Role`."""
    corrections: dict[Objective, Correction]

    @classmethod
    def of(
        cls, spans: list[Span], capacity: int, wave: Wave, anchors: list[Candidate], frame: Frame
    ) -> Self:
        corrections = {}
        for k, fit in enumerate(anchors):
            missed = [frame.slope(sample.missed[k]).ravel() for sample in wave.samples]
            proximity = Proximity.of(frame, wave.samples[Role.TRAINING], fit)
            correction = Correction(fit.objective.sharpness * np.array(missed), proximity)
            corrections[fit.objective.without_ridge] = correction
        return cls(spans, capacity, wave.samples, corrections)

    @property
    def n_rows(self) -> int:
        return sum(span.n_rows for span in self.spans)


@dataclass(frozen=True)
class Corrected(Problem):
    """A problem on weighted rows in memory, with the corrections of the waves they came from."""

    corrections: Sequence[Correction] = ()
    roles: Sequence[Role] = ()

    @classmethod
    def of(
        cls, plain: Problem, parts: Sequence[Part], objective: Objective, roles: Sequence[Role]
    ) -> Self:
        found = [c for part in parts if (c := part.corrections.get(objective.without_ridge))]
        return cls(plain.passes, plain.sample, plain.frame, found, roles)

    def _add_correction(self, point: Array, gradient: Array) -> float:
        value = 0.0
        for by_role, proximity in self.corrections:
            missed, (energy, slope) = sum(by_role[role] for role in self.roles), proximity.at(point)
            value += energy + float(missed @ (point - proximity.anchor))
            gradient += missed + slope
        return value


def blocks_of(parts: Sequence[Part], roles: Collection[Role]) -> list[Block]:
    return [part.samples[role].rows for part in parts for role in roles]


def shortfalls(parts: Sequence[Part], frame: Frame, fit: Candidate) -> Array:
    """For each part, about how much lower the loss would get if it were read again."""
    objective, linear = fit.objective, frame.linear(fit.point)
    corrections = [part.corrections.get(objective.without_ridge) for part in parts]
    gains = np.array([c.proximity.at(fit.point)[0] if c else 0.0 for c in corrections])
    if all(corrections):
        return gains
    variances, curvature = np.zeros(len(parts)), 1e-12
    for k, part in enumerate(parts):  # Without a correction, the sample's gradient is noisy too.
        rows, chances, *_ = part.samples[Role.TRAINING]
        curvature += Curvature.of(objective, linear, rows).by_row.sum()
        if not corrections[k]:
            slopes = slope_lengths(objective, linear.scaled(objective.sharpness), rows)
            variances[k] = objective.sharpness**2 * (1 - chances) @ np.square(slopes)
    return np.asarray(gains + len(fit.point) / 2 * variances / curvature)
