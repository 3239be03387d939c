"""A wave: the exact gradient of some spans, and a bounded sample of the rows that matter most."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, TrainingJob
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.matrix import finite
from streamhs.kernels.wave_sums import NOVEL, draw_rows, wave_sums
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.solvers.objective import Objective, RowLoss
from streamhs.support.allocation import unpooled_array
from streamhs.support.types import Array

# The rates rest on an estimate, so they aim a little below the capacity.
FILL = 0.9
# Against a wrong estimate, a block keeps no more than this many times its share for each reason.
CROWDING = 4
# Any block may keep this part of the capacity, since a rare class may lie in one stretch.
STRETCH_PART = 1 / 64


class Sample(NamedTuple):
    """The rows kept of one role. Each counts for the rows like it that were not kept."""

    rows: Block
    chances: Array
    """The probability with which each was kept."""
    is_novel: Array
    """Whether each has a value far beyond any in the pilot."""
    missed: Array
    """(anchors, k, d + 1): the gradient of all the rows less that of the sample."""


class Wave(NamedTuple):
    class_weights: Array
    samples: tuple[Sample, ...]
    """By `Role`."""


class _Kept(NamedTuple):
    """Some rows of one role."""

    role: int
    rows: Block
    chances: Array
    keys: Array
    """Each row's draw over its chance. Those with the lowest stay when there are too many."""
    is_novel: Array

    def take(self, stays: Array) -> "_Kept":
        if stays.all():
            return self
        rows = _taken(self.rows, np.flatnonzero(stays))
        return _Kept(self.role, rows, *(a[stays] for a in self[2:]))

    @classmethod
    def joined(cls, pieces: list["_Kept"]) -> "_Kept":
        roles, rows, *columns = zip(*pieces, strict=True)
        return cls(roles[0], Block.joined(rows), *map(np.concatenate, columns))


class _Partial(NamedTuple):
    gradients: Array
    class_weights: Array
    pieces: list[_Kept]
    thinning: float
    """What all chances have been multiplied by, to stay within the capacity."""


@dataclass(frozen=True)
class Anchors:
    """The one or two models at which a wave is read. The first of two has the logistic loss."""

    linears: tuple[Linear, ...]
    objectives: tuple[Objective, ...]
    inverse_scale: Array

    @property
    def key(self) -> tuple[Any, ...]:
        losses = [(int(objective.loss), objective.q) for objective in self.objectives]
        return [linear.key for linear in self.linears], losses, self.inverse_scale

    def sums(self, block: Block, roles: Array) -> tuple[Array, Array, Array]:
        """The gradients by role and anchor, the classes' weights, and each row's reasons to stay.

        The reasons are its leverage, and how much it matters to the first and the last anchor.
        """
        first, last, X = self.linears[0], self.linears[-1], block.features
        if len(first.coef) == 1 and isinstance(X, DenseMatrix) and block.targets is None:
            coef, offsets = np.vstack([first.coef, last.coef]), np.append(first[1], last[1])
            loss, q = self.objectives[-1].loss, self.objectives[-1].q
            rows = X.to_array(), block.codes, block.weights, roles, first.centre, self.inverse_scale
            gradients, class_weights, reasons = wave_sums(*rows, coef, offsets, loss, q)
            return gradients[:, -len(self.linears) :, None], finite(class_weights), reasons

        k, d = first.coef.shape
        gradients = np.zeros((len(Role), len(self.linears), k, d + 1))
        reasons = np.empty((3, block.n_rows), np.float32)
        reasons[0] = np.minimum(X.standardised_squares(first.centre, self.inverse_scale) / d, NOVEL)
        for role in np.unique(roles):
            index = np.flatnonzero(roles == role)
            gradients[role], slopes = self.gradients(block.take(index))
            reasons[1:, index] = slopes[[0, -1]]
        gradients[Role.REPORTING] = 0
        return gradients, np.bincount(block.codes, block.weights, max(k, 2)), reasons

    def gradients(self, rows: Block) -> tuple[Array, Array]:
        """For each anchor: the gradient, and the length of each row's slope at a weight of 1."""
        gradients, lengths = [], np.empty((len(self.linears), rows.n_rows))
        for linear, objective, own in zip(self.linears, self.objectives, lengths, strict=True):
            loss = RowLoss(rows, objective.loss, objective.q)

            def slopes(part: slice, scores: Array, loss: RowLoss = loss, own: Array = own) -> Array:
                found = loss.slopes(part, scores)
                own[part] = np.abs(found).max(axis=0)
                return found

            gradients.append(rows.features.gradient(slopes, *linear))
        return np.array(gradients), lengths / np.maximum(rows.weights, 1e-30)


@dataclass(frozen=True)
class ReadWave(TrainingJob[Wave]):
    """Keeps all the reporting rows, and about `capacity` others of `n_rows`."""

    anchors: Anchors
    held_out: HeldOut
    rates: Array
    capacity: int
    n_rows: int
    salt: int = 0

    @classmethod
    def aimed(
        cls,
        anchors: Anchors,
        held_out: HeldOut,
        sample: Block,
        capacity: int,
        n: int,
        weight: float,
    ) -> Self:
        """With rates that fill the capacity, if the wave's `n` rows are like the sample's.

        `weight` is their total.
        """
        if n <= capacity:
            return cls(anchors, held_out, np.array([1e30, 0, 0, 0]), capacity, n)
        reasons = anchors.sums(sample, np.full(sample.n_rows, Role.REPORTING, np.uint8))[-1]
        reasons = np.vstack([np.ones(sample.n_rows), reasons])
        counts = sample.weights * (weight / sample.weights.sum(dtype=float))
        # The reasons share evenly. They overlap, and chances stop at 1, which leaves more room.
        rates = capacity / len(reasons) / np.maximum(reasons @ counts, 1e-9)
        chances = (rates[:, None] * reasons).max(axis=0)
        gain = 1.0
        for _ in range(4):
            gain *= FILL * capacity / float(np.minimum(gain * chances, 1) @ counts)
        return cls(anchors, held_out, gain * rates, capacity, n)

    @property
    def key(self) -> tuple[Any, ...]:
        return "ReadWave", self.anchors.key, self.held_out, self.rates, self.capacity

    def footprint(self, block_rows: int) -> Footprint:
        model_bytes = 8 * sum(linear.coef.size for linear in self.anchors.linears)
        return Footprint(len(Role) * model_bytes, 2 * model_bytes)

    def map(self, block: Block) -> _Partial:
        numbered = block._replace(positions=block.position_array)
        roles = self.held_out.roles(numbered)
        gradients, class_weights, reasons = self.anchors.sums(block, roles)
        most = self.capacity * max(CROWDING * block.n_rows / self.n_rows, STRETCH_PART)
        rows = reasons, block.weights, roles, numbered.position_array
        index, chances, keys = draw_rows(
            *rows, self.rates, most, self.held_out.seed + 1 + self.salt
        )
        if self.held_out.kept < 1:
            stays = (keys > 0) | self.held_out.has_room_for(numbered.position_array[index])
            index, chances, keys = index[stays], chances[stays], keys[stays]
        kept, columns = [], (chances, keys, reasons[0, index] >= NOVEL)
        for role in Role:
            own = roles[index] == role
            kept.append(_Kept(role, _taken(block, index[own]), *(a[own] for a in columns)))
        return self._within_capacity(_Partial(gradients, class_weights, kept, 1.0))

    def combine(self, earlier: _Partial, later: _Partial) -> _Partial:
        sums = earlier[0] + later[0], earlier[1] + later[1]
        thinning = min(earlier.thinning, later.thinning)
        return self._within_capacity(_Partial(*sums, earlier.pieces + later.pieces, thinning))

    def finish(self, combined: _Partial) -> Wave:
        samples = []
        for role in Role:  # One at a time, so that there is never a third copy of all the rows.
            pieces = (piece for piece in combined.pieces if piece.role == role)
            own = _Kept.joined([piece.take(piece.keys <= combined.thinning) for piece in pieces])
            missed = combined.gradients[role]
            if role == Role.REPORTING:
                chances = np.ones_like(own.chances)
                rows = own.rows.scaled(chances / self.held_out.kept)
            else:
                chances = own.chances * combined.thinning
                rows = own.rows.scaled(1 / chances)
                missed = missed - self.anchors.gradients(rows)[0]
            samples.append(Sample(rows, chances, own.is_novel, missed))
        return Wave(combined.class_weights, tuple(samples))

    def stored(self, result: Wave) -> tuple[Any, ...]:
        return result.class_weights, tuple((s.rows.stored(), *s[1:]) for s in result.samples)

    def restored(self, fields: Sequence[Any]) -> Wave:
        samples = (Sample(Block.restored(rows), *rest) for rows, *rest in fields[1])
        return Wave(fields[0], tuple(samples))

    def _within_capacity(self, partial: _Partial) -> _Partial:
        if sum(len(piece.keys) for piece in partial.pieces) <= self.capacity:
            return partial
        keys = np.concatenate([piece.keys for piece in partial.pieces])
        if len(keys := keys[keys > 0]) <= self.capacity:  # A key of 0 marks a reporting row.
            return partial
        last = self.capacity - 1
        limit = min(float(np.partition(keys, last)[last]), partial.thinning)
        pieces = [piece.take(piece.keys <= limit) for piece in partial.pieces]
        return partial._replace(pieces=pieces, thinning=limit)


def _taken(block: Block, index: Array) -> Block:
    """These rows outlive the thread's task, and its allocator would keep their memory for good."""
    if not isinstance(block.features, DenseMatrix):
        return block.take(index)
    X = block.features.to_array()
    rows = unpooled_array((len(index), X.shape[1]), X.dtype)
    return block.take(index, DenseMatrix(X.take(index, axis=0, out=rows, mode="clip")))
