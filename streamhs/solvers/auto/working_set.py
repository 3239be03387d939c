"""The working set: the rows near the boundary, kept in memory so that band rounds read nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import TrainingJob
from streamhs.model.linear import Linear
from streamhs.sampling.pilot import sampling_weights
from streamhs.solvers.auto.candidate import Candidate
from streamhs.solvers.auto.selection import Mistakes
from streamhs.solvers.problem import Objective, Problem
from streamhs.solvers.sums import HeldOut
from streamhs.support.types import Array

# A working set reaches this many band widths from the boundary, so the boundary has room to move.
REACH = 2.5
# The pilot only estimates how many rows a radius holds. Aim a little below the capacity.
FILL = 0.8
# A quantile of the pilot rests on at least this many rows.
QUANTILE_ROWS = 128


class WorkingSet(NamedTuple):
    rows: Block
    distances: Array

    def take(self, mask: Array) -> "WorkingSet":
        return self if mask.all() else WorkingSet(self.rows.take(mask), self.distances[mask])

    def share_among(self, rising_positions: Array, within: float) -> float:
        """The share of the rows this near the boundary that are at those positions."""
        own = self.rows.position_array[self.distances < within]
        found = rising_positions.take(np.searchsorted(rising_positions, own), mode="clip")
        return float(np.mean(found == own)) if len(own) else 1.0


@dataclass(frozen=True)
class Collect(TrainingJob[WorkingSet]):
    """The rows within `radius` of the boundary. Of more than `capacity`, the nearest are kept."""

    linear: Linear
    radius: float
    capacity: int

    @property
    def key(self) -> tuple[Any, ...]:
        return "Collect", self.linear.key, self.radius, self.capacity

    def map(self, block: Block) -> list[WorkingSet]:
        distances = np.abs(self.linear.scores(block.features)[0])
        near = np.flatnonzero(distances < self.radius)
        return self._trimmed([WorkingSet(block.take(near), distances[near])])

    def combine(self, earlier: list[WorkingSet], later: list[WorkingSet]) -> list[WorkingSet]:
        return self._trimmed(earlier + later)

    def finish(self, combined: list[WorkingSet]) -> WorkingSet:
        distances = np.concatenate([piece.distances for piece in combined])
        return WorkingSet(Block.joined([piece.rows for piece in combined]), distances)

    def stored(self, result: WorkingSet) -> tuple[Any, ...]:
        return result.rows.stored(), result.distances

    def restored(self, fields: Sequence[Any]) -> WorkingSet:
        return WorkingSet(Block.restored(fields[0]), fields[1])

    def _trimmed(self, pieces: list[WorkingSet]) -> list[WorkingSet]:
        sizes = [len(piece.distances) for piece in pieces]
        if sum(sizes) <= self.capacity:
            return pieces
        # WorkingSets are in row order, so a stable sort breaks ties by position.
        order = np.argsort(np.concatenate([piece.distances for piece in pieces]), kind="stable")
        kept = np.zeros(len(order), bool)
        kept[order[: self.capacity]] = True
        masks = np.split(kept, np.cumsum(sizes)[:-1])
        return [piece.take(mask) for piece, mask in zip(pieces, masks, strict=True)]


def affordable_radius(problem: Problem, held_out: HeldOut, point: Array) -> float:
    """How far from this boundary the rows fill the working set, going by the pilot."""
    passes, pilot = problem.passes, problem.sample
    if passes.n_rows <= passes.plan.working_rows:
        return float("inf")
    share = FILL * passes.plan.working_rows / passes.n_rows
    distances, weights = np.abs(problem.scores(point)), sampling_weights(passes, pilot)

    def estimate(rows: Array) -> float:
        # There are too few rows in a sliver to count, but their density is even there.
        measured = max(share, min(QUANTILE_ROWS / rows.sum(), 0.5))
        reach = np.quantile(distances[rows], measured, weights=weights[rows], method="inverted_cdf")
        return float(reach) * share / measured

    # With many features the fit pushes its own rows away, so ask those that it has not seen too.
    unseen = held_out.mask(pilot)
    return min(estimate(rows) for rows in (unseen, ~unseen) if rows.any())


def narrow(
    problem: Problem, rows: Block, held_out: HeldOut, objective: Objective, point: Array
) -> tuple[list[Candidate], float]:
    """Band rounds on a working set, up to the best. Also gives the error among its rows."""
    is_unseen = held_out.mask(rows)
    unseen, rows = rows.take(is_unseen), rows.scaled(~is_unseen)
    fits, scores = [], []
    while True:
        fit = Candidate.reached(problem.on(rows), objective, point, "working set")
        fits.append(fit)
        scores.append(problem.scores(fit.point, unseen))
        mistakes = Mistakes.of(scores, unseen.codes, unseen.weights)
        if mistakes.last_is_clearly_worse() or fit.is_too_thin:
            break
        objective, point = fit.narrower, fit.point
        near = np.abs(problem.scores(point, rows)) < REACH * objective.width
        if 0 < near.sum() < rows.n_rows / 3:  # Until then, copying costs more than it saves.
            rows = rows.take(near)
    best = mistakes.choose()
    error = mistakes.errors[best] / max(mistakes.class_weight.sum(), 1e-12)
    return fits[: best + 1], float(error)
