"""The sums that solvers ask of a pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Job, finite
from streamhs.kernels.band_gradient import band_sums
from streamhs.kernels.draws import chosen
from streamhs.kernels.losses import Loss, loss_sums
from streamhs.kernels.survey import HELD_OUT_RUN
from streamhs.kernels.tiles import weighted_sums
from streamhs.model.fitted import Halfspace
from streamhs.support.types import Array


class HeldOut(NamedTuple):
    """A random share of the rows, which every process knows without being told."""

    share: float
    seed: int

    def mask(self, block: Block) -> Array:
        return chosen(block.position_array // HELD_OUT_RUN, self.share, self.seed)


class Moments(NamedTuple):
    plain: Array
    """Σ (x − centre)"""
    signed: Array
    """Σ y·(x − centre)"""


@dataclass(frozen=True)
class SumMoments(Job[Moments]):
    centre: Array

    def map(self, block: Block) -> Moments:
        factors = np.ones((2, block.n_rows), self.centre.dtype)
        factors[1] = 2 * block.codes.view(np.int8) - 1
        return Moments(*finite(weighted_sums(block.features, self.centre, factors)))

    def restore(self, fields: Sequence[Any]) -> Moments:
        return Moments(*fields)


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
class SumBand(Job[BandSums]):
    """One round of OPGD. The band's ends are on w·x, without the halfspace's offset."""

    halfspace: Halfspace
    low: float
    high: float

    def map(self, block: Block) -> BandSums:
        weights, threshold, centre = self.halfspace
        sums = band_sums(
            block.features, block.codes, centre, weights, threshold, self.low, self.high
        )
        finite(sums[-1])
        return BandSums(*sums)

    def restore(self, fields: Sequence[Any]) -> BandSums:
        return BandSums(*fields)


class LossSums(NamedTuple):
    loss: float
    gradient: Array
    """In (weights, offset)."""
    errors: float
    pulling: int
    """Rows where the loss has a slope: for the ramp, those in the band."""


@dataclass(frozen=True)
class SumLoss(Job[LossSums]):
    halfspace: Halfspace
    loss: Loss
    without: HeldOut | None = None

    def map(self, block: Block) -> LossSums:
        if self.without is not None:
            block = block.scaled(~self.without.mask(block))
        weights, offset, centre = self.halfspace
        sums = loss_sums(*block[:3], centre, weights, offset, self.loss)
        finite(sums[0])
        return LossSums(*sums)

    def restore(self, fields: Sequence[Any]) -> LossSums:
        return LossSums(*fields)
