"""All the rows that were read, as a few in memory and a correction.

A wave that was read at the anchor θ₀ is replaced by

    the weighted loss of its sample + (the gradient that this missed at θ₀)·θ + ½·λ·‖θ − θ₀‖²

This has the wave's exact gradient at θ₀, and about its curvature. λ is the size of the sample's
error in that curvature. So the last term keeps θ where the sample can be trusted, and its value
estimates what reading the wave again would gain. Where every row that matters was kept, λ is 0.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.task_graph import Span
from streamhs.kernels.losses import curvatures, loss_values
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import Role
from streamhs.solvers.auto.candidate import EVALUATIONS, Candidate
from streamhs.solvers.auto.wave import Sample, Wave
from streamhs.solvers.lbfgs import Probe
from streamhs.solvers.problem import Objective, Problem, normalised
from streamhs.solvers.sums import LossSums
from streamhs.support.types import Array

# A band is fitted to the rows within this many widths, so the boundary has room to move.
REACH = 2.5
# A column's scale over all rows is held within this factor of the pilot's, which resists wild rows.
SCALE_TRUST = 4
# Without a curvature matrix, a descent underrates what is left to gain by about this factor.
BLIND_DESCENT = 100


class Tether(NamedTuple):
    """The term ½·λ·‖θ − θ₀‖²."""

    anchor: Array
    strength: float
    slack: float
    """The share of λ that is waived along θ₀: scaling θ hardly moves rows near the boundary."""

    def pull(self, point: Array) -> tuple[float, Array]:
        move = point - self.anchor
        along = self.slack * (move @ self.anchor) / (self.anchor @ self.anchor or 1.0)
        gradient = self.strength * (move - along * self.anchor)
        return float(gradient @ move) / 2, gradient

    def joined(self, other: "Tether") -> "Tether":
        """One tether that pulls about as both do."""
        strength = self.strength + other.strength
        share = other.strength / (strength or 1.0)
        anchor = self.anchor + share * (other.anchor - self.anchor)
        return Tether(anchor, strength, self.slack + share * (other.slack - self.slack))


class Correction(NamedTuple):
    """What a wave adds to its sample. It holds only for the objective that it was read with."""

    missed: Array
    """By role: the gradient that the sample missed."""
    tether: Tether

    def joined(self, other: "Correction") -> "Correction":
        return Correction(self.missed + other.missed, self.tether.joined(other.tether))


@dataclass(frozen=True)
class Corrected(Problem):
    """A problem on weighted rows in memory, with the corrections of the waves they came from."""

    missed: Array | None = None
    tethers: tuple[Tether, ...] = ()
    scale: Array | None = None
    """Of the columns over all the rows. The ridge is on coefficients in these units."""

    def evaluate(self, objective: Objective, point: Array) -> Probe:
        probe = super().evaluate(objective, point)
        norm = float(np.linalg.norm(point[:-1])) if objective.width else 1.0
        value, gradient = 0.0, np.zeros_like(point)
        for energy, pull in (tether.pull(point / norm) for tether in self.tethers):
            value, gradient = value + energy, gradient + pull
        if objective.width:  # Scaling the point changes nothing, so project that direction out.
            gradient[:-1] -= point[:-1] * (point @ gradient / norm**2)
        return probe._replace(value=probe.value + value, gradient=probe.gradient + gradient / norm)

    def _units(self, objective: Objective) -> Array:
        return super()._units(objective) if self.scale is None else self.scale

    def _sums(self, objective: Objective, linear: Linear) -> LossSums:
        sums = super()._sums(objective, linear)
        if self.missed is None:
            return sums
        term = objective.sharpness * float(self.missed @ np.append(linear.coef, linear.offset))
        return sums._replace(loss=sums.loss + term, gradient=sums.gradient + self.missed)


class Part(NamedTuple):
    """What is left of a wave."""

    spans: list[Span]
    capacity: int
    wave: Wave
    corrections: dict[Objective, Correction]

    @classmethod
    def of(
        cls, spans: list[Span], capacity: int, wave: Wave, anchors: list[Candidate], like: Problem
    ) -> Self:
        corrections = {}
        for k, (objective, point, *_) in enumerate(anchors):
            missed = np.array([sample.missed[k] for sample in wave.samples])
            tether = _tether(like, wave.samples[Role.TRAINING], objective, point)
            corrections[objective] = Correction(missed, tether)
        return cls(spans, capacity, wave, corrections)

    @property
    def n_rows(self) -> int:
        return sum(span.n_rows for span in self.spans)


@dataclass
class Summary:
    like: Problem
    """Gives the frame, and the threads to work with."""
    parts: list[Part] = field(default_factory=list)
    stand_ins: dict[Role, Block] = field(default_factory=dict)
    """Rows of the pilot, which stand in for those that are not read yet."""

    @property
    def class_weights(self) -> Array:
        return sum((part.wave.class_weights for part in self.parts), np.zeros(2))

    def samples(self, roles: Collection[Role]) -> Iterator[Sample]:
        return (part.wave.samples[role] for part in self.parts for role in roles)

    def blocks(self, *roles: Role) -> list[Block]:
        stand_ins = [rows for role, rows in self.stand_ins.items() if role in roles]
        return [sample.rows for sample in self.samples(roles)] + stand_ins

    def minimised(self, objective: Objective, start: Array, name: str, *roles: Role) -> Candidate:
        """The best model near `start` for all the rows that have these roles."""
        blocks = self.blocks(*roles)
        if objective.width:
            reach, unit = REACH * objective.width, normalised(start)
            are_near = [np.abs(self.like.scores(unit, rows)) < reach for rows in blocks]
            # Leaving out only a few rows would cost a third copy of all the others.
            if 0 < np.concatenate(are_near).mean() < 1 / 2:
                blocks = list(map(Block.take, blocks, are_near))
        self.like.passes.plan.make_room()
        plain = self.like.on(Block.joined(blocks))
        del blocks
        found = [c for part in self.parts if (c := part.corrections.get(objective))]
        missed = np.sum([c.missed[list(roles)] for c in found], axis=(0, 1)) if found else None
        tethers = tuple(c.tether for c in found if c.tether.strength)
        problem = Corrected(plain.passes, plain.sample, plain.frame, missed, tethers, self._scale())
        if problem.has_curvature_matrix or objective.width:
            return Candidate.reached(problem, objective, start, name)
        return Candidate.reached(problem, objective, start, name, 3 * EVALUATIONS, BLIND_DESCENT)

    def holds(self, fit: Candidate) -> bool:
        """Whether the sample's noise costs `fit` no more than the data's own, about d/2."""
        return bool(self.shortfalls(fit).sum() <= len(fit.point) / 2)

    def shortfalls(self, fit: Candidate) -> Array:
        """For each part, about how much lower the loss would get if it were read again."""
        objective, point = fit.objective, fit.point
        tethered, variances, curvature = np.zeros(len(self.parts)), np.zeros(len(self.parts)), 1e-12
        corrections = [part.corrections.get(objective) for part in self.parts]
        for k, (part, correction) in enumerate(zip(self.parts, corrections, strict=True)):
            if correction:
                tethered[k] = correction.tether.pull(point)[0]
            if not all(corrections):  # Without a correction, the sample's gradient is noisy too.
                rows, chances, *_ = part.wave.samples[Role.TRAINING]
                margins = _margins(self.like, rows, objective, point)
                pulls = rows.weights * loss_values(margins, objective.loss)[1]
                variances[k] = 0 if correction else (1 - chances) @ np.square(pulls)
                curvature += curvatures(margins, rows.weights, objective.loss).sum()
        return np.asarray(tethered + len(point) / 2 * variances / curvature)

    def _scale(self) -> Array | None:
        if self.stand_ins or not self.parts:  # Some columns may not have been read yet.
            return None
        exact = np.sqrt(sum(part.wave.squares for part in self.parts) / self.class_weights.sum())
        pilot = self.like.frame.scale
        return np.asarray(np.clip(exact, pilot / SCALE_TRUST, pilot * SCALE_TRUST))


def _tether(like: Problem, sample: Sample, objective: Objective, anchor: Array) -> Tether:
    """λ = curvature × d / (the rows that the sample's curvature effectively rests on)."""
    margins = _margins(like, sample.rows, objective, anchor)
    bends = curvatures(margins, sample.rows.weights, objective.loss)
    total = max(float(bends.sum()), 1e-12)
    strength = len(anchor) * float((1 - sample.chances) @ np.square(bends)) / total
    felt = float(bends @ np.square(margins)) / total / objective.sharpness**2
    slack = max(1 - felt / (anchor @ anchor or 1.0), 0.0)
    return Tether(anchor, objective.sharpness**2 * strength, slack)


def _margins(like: Problem, rows: Block, objective: Objective, point: Array) -> Array:
    return np.asarray(objective.sharpness * rows.signs * like.scores(point, rows))
