"""The sums that solvers ask of a pass."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, Summing
from streamhs.kernels.band_gradient import BINS, band_sums
from streamhs.kernels.losses import Loss
from streamhs.kernels.matrix import finite, tile_bytes
from streamhs.model.linear import Linear
from streamhs.sampling.folds import Fold
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.solvers.objective import RowLoss
from streamhs.support.types import Array


class Moments(NamedTuple):
    plain: Array
    """Σ (x − centre)"""
    signed: Array
    """Σ y·(x − centre)"""


@dataclass(frozen=True)
class SumMoments(Summing[Moments]):
    centre: Array
    sums = Moments

    @property
    def key(self) -> tuple[Any, ...]:
        return "SumMoments", self.centre

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint(result=16 * len(self.centre), scratch=self.centre.nbytes)

    def map(self, block: Block) -> Moments:
        factors = np.ones((2, block.n_rows), self.centre.dtype)
        factors[1] = 2 * block.codes.view(np.int8) - 1
        return Moments(*block.features.weighted_sums(factors, self.centre))


class BandSums(NamedTuple):
    pull: Array
    """Σ y·(x − centre) over the band."""
    in_band: int
    errors: int
    histogram: Array
    """Of w·x, by class."""
    moments: Array
    """Σ w·x and Σ (w·x)²."""


@dataclass(frozen=True)
class SumBand(Summing[BandSums]):
    """One round of OPGD. The band's ends are on w·x, without the offset."""

    linear: Linear
    low: float
    high: float
    sums = BandSums

    @property
    def key(self) -> tuple[Any, ...]:
        return "SumBand", self.linear.key, self.low, self.high

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint(self.linear.coef.nbytes + 16 * BINS, 2 * self.linear.centre.nbytes)

    def map(self, block: Block) -> BandSums:
        (w,), (t,), centre = self.linear
        X = block.features.to_array()
        sums = BandSums(*band_sums(X, block.codes, centre, w, t, self.low, self.high))
        finite(sums.moments)
        return sums


class LossSums(NamedTuple):
    loss: float
    gradient: Array
    """(k, d + 1), in the coefficients and the offset."""
    errors: float
    pulling: int
    """Rows where the loss has a slope: for the ramp, those in the band."""


@dataclass(frozen=True)
class SumLoss(Summing[LossSums]):
    linear: Linear
    loss: Loss = Loss.LOGISTIC
    q: float = 0.0
    held_out: HeldOut | Fold | None = None
    """Rows to leave out."""
    extra_share: float = 0.0
    sums = LossSums

    @property
    def key(self) -> tuple[Any, ...]:
        extras = (self.q, self.held_out) if self.q or self.held_out else None  # As in format 1.
        return "SumLoss", self.linear.key, int(self.loss), extras

    def footprint(self, block_rows: int) -> Footprint:
        coef, _, centre = self.linear
        k, d = coef.shape
        if not len(
            centre
        ):  # The rows are sparse. Many scores are read column by column, in a copy.
            return Footprint(coef.nbytes, (k > 1) * coef.nbytes, self.extra_share)
        size, tiles = coef.size * centre.itemsize, (k > 1) * tile_bytes(k, d, centre.itemsize)
        return Footprint(max(coef.nbytes, size), 2 * size + tiles, self.extra_share)

    def map(self, block: Block) -> LossSums:
        if self.held_out:
            block = block.scaled(self.held_out.roles(block) == Role.TRAINING)
        if len(self.linear.coef) == 1 and block.targets is None:
            labels = block.codes, block.uneven_weights
            return LossSums(*block.features.loss_sums(*labels, self.loss, *self.linear, self.q))
        loss = RowLoss(block, self.loss, self.q)
        gradient = block.features.gradient(loss.slopes, *self.linear)
        return LossSums(loss.total, gradient, loss.errors, loss.pulling)
