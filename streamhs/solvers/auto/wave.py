"""A wave: the exact gradient of some spans, and a bounded sample of the rows that matter most."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, TrainingJob
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.losses import Loss, loss_values
from streamhs.kernels.matrix import finite
from streamhs.kernels.wave_sums import NOVEL, draw_rows, wave_sums
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import HeldOut, Role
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
    """(2, d + 1): the gradient of all the rows less that of the sample, for the two anchors."""


class Wave(NamedTuple):
    class_weights: Array
    squares: Array
    """The weighted sum of (x − centre)² for each column."""
    samples: tuple[Sample, ...]
    """By `Role`."""


class _Kept(NamedTuple):
    rows: Block
    chances: Array
    keys: Array
    """Each row's draw over its chance. Those with the lowest stay when there are too many."""
    is_novel: Array

    def take(self, stays: Array) -> "_Kept":
        if stays.all():
            return self
        return _Kept(_taken(self.rows, np.flatnonzero(stays)), *(a[stays] for a in self[1:]))

    @classmethod
    def joined(cls, pieces: list["_Kept"]) -> "_Kept":
        rows, *columns = zip(*pieces, strict=True)
        return cls(Block.joined(rows), *map(np.concatenate, columns))


class _Partial(NamedTuple):
    gradients: Array
    class_weights: Array
    squares: Array
    pieces: list[_Kept]
    thinning: float
    """What all chances have been multiplied by, to stay within the capacity."""


@dataclass(frozen=True)
class Anchors:
    """The two models at which a wave is read: a logistic one, and one with a robust `loss`."""

    linear: Linear
    loss: Loss
    inverse_scale: Array

    def sums(self, block: Block, roles: Array) -> tuple[Array, Array, Array, Array]:
        coef, offsets, centre = self.linear
        rows = block.features.to_array(), block.codes, block.weights, roles
        return wave_sums(*rows, centre, self.inverse_scale, coef, offsets, self.loss)

    def gradients(self, block: Block) -> Array:
        margins = block.signs * self.linear.scores(block.features)
        slopes = [loss_values(margins[0], Loss.LOGISTIC)[1], loss_values(margins[1], self.loss)[1]]
        pulls = block.signs * block.weights * slopes
        sums = block.features.weighted_sums(pulls, self.linear.centre)
        return np.column_stack([sums, pulls.sum(axis=1)])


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
    def aimed(cls, anchors: Anchors, held_out: HeldOut, like: Block, capacity: int, n: int) -> Self:
        """With rates that fill the capacity, if the wave's rows are `like` these."""
        if n <= capacity:
            return cls(anchors, held_out, np.array([1e30, 0, 0, 0]), capacity, n)
        reasons = anchors.sums(like, np.full(like.n_rows, Role.REPORTING, np.uint8))[-1]
        reasons = np.vstack([np.ones(like.n_rows), reasons])
        counts = like.weights * (n / like.weights.sum(dtype=float))
        # The reasons share evenly. They overlap, and chances stop at 1, which leaves more room.
        rates = capacity / len(reasons) / np.maximum(reasons @ counts, 1e-9)
        chances = (rates[:, None] * reasons).max(axis=0)
        gain = 1.0
        for _ in range(4):
            gain *= FILL * capacity / float(np.minimum(gain * chances, 1) @ counts)
        return cls(anchors, held_out, gain * rates, capacity, n)

    @property
    def key(self) -> tuple[Any, ...]:
        anchors = self.anchors.linear.key, int(self.anchors.loss), self.anchors.inverse_scale
        return "ReadWave", anchors, self.held_out, self.rates, self.capacity

    def footprint(self, block_rows: int) -> Footprint:
        model_bytes = self.anchors.linear.coef.nbytes
        return Footprint(4 * model_bytes, 2 * model_bytes)

    def map(self, block: Block) -> _Partial:
        numbered = block._replace(positions=block.position_array)
        roles = self.held_out.roles(numbered)
        gradients, class_weights, squares, reasons = self.anchors.sums(block, roles)
        finite(class_weights)
        most = self.capacity * max(CROWDING * block.n_rows / self.n_rows, STRETCH_PART)
        rows = reasons, block.weights, roles, numbered.position_array
        index, chances, keys = draw_rows(
            *rows, self.rates, most, self.held_out.seed + 1 + self.salt
        )
        kept = _Kept(_taken(block, index), chances, keys, reasons[0, index] >= NOVEL)
        return self._within_capacity(_Partial(gradients, class_weights, squares, [kept], 1.0))

    def combine(self, earlier: _Partial, later: _Partial) -> _Partial:
        sums = earlier[0] + later[0], earlier[1] + later[1], earlier[2] + later[2]
        thinning = min(earlier.thinning, later.thinning)
        return self._within_capacity(_Partial(*sums, earlier.pieces + later.pieces, thinning))

    def finish(self, combined: _Partial) -> Wave:
        roles = [self.held_out.roles(piece.rows) for piece in combined.pieces]
        samples = []
        for role in Role:  # One at a time, so that there is never a third copy of all the rows.
            pairs = zip(combined.pieces, roles, strict=True)
            own = _Kept.joined(
                [p.take((r == role) & (p.keys <= combined.thinning)) for p, r in pairs]
            )
            missed = combined.gradients[role]
            if role == Role.REPORTING:
                chances = np.ones_like(own.chances)
                rows = own.rows.scaled(chances)
            else:
                chances = own.chances * combined.thinning
                rows = own.rows.scaled(1 / chances)
                missed = missed - self.anchors.gradients(rows)
            samples.append(Sample(rows, chances, own.is_novel, missed))
        return Wave(combined.class_weights, combined.squares, tuple(samples))

    def stored(self, result: Wave) -> tuple[Any, ...]:
        return *result[:2], tuple((s.rows.stored(), *s[1:]) for s in result.samples)

    def restored(self, fields: Sequence[Any]) -> Wave:
        samples = (Sample(Block.restored(rows), *rest) for rows, *rest in fields[2])
        return Wave(fields[0], fields[1], tuple(samples))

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
    X = block.features.to_array()
    rows = unpooled_array((len(index), X.shape[1]), X.dtype)
    return block.take(index, DenseMatrix(X.take(index, axis=0, out=rows, mode="clip")))
