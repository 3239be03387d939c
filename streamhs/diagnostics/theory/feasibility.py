"""The gradient of every band of a grid on w·x, from one pass, and the bounds on its length.

g = mean(y·x⊥·1{x in the band}), where x⊥ is the whitened row without its part along w.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from streamhs.data.block import Block
from streamhs.diagnostics.histogram import by_class
from streamhs.diagnostics.study import Study
from streamhs.diagnostics.theory.normality import standardised_score
from streamhs.engine.job import Footprint, Job, added
from streamhs.engine.memory_plan import MATRICES
from streamhs.kernels.counts import bins_of, signed_bin_sums
from streamhs.kernels.matrix import finite
from streamhs.model.linear import Linear
from streamhs.sampling.pilot import memory_for_pilot
from streamhs.sampling.whitening import FULL_WHITENING_LIMIT, covariance_rows, full_whitening_bytes
from streamhs.support.sizes import format_size
from streamhs.support.types import Array

BINS = 256
BANDS = BINS * (BINS + 1) // 2
# Quantiles of a wider normal: fine where rows lie thick, and still reaching ±4 for a rare class.
EDGES = 1.5 * ndtri(np.arange(1, BINS) / BINS)
# With fewer rows for each feature, a sample's covariance is too far from the truth to whiten by.
ROWS_PER_FEATURE = 8


def sharp_bound(mass: Array, epsilon: float) -> Array:
    """4q·φ(Φ⁻¹(1 − min(ε/q, 1)/2)): flipping both tails of one direction in a band of mass q."""
    tail = np.minimum(epsilon / mass, 1) / 2
    return np.asarray(4 * mass * np.exp(-(ndtri(tail) ** 2) / 2) / math.sqrt(2 * math.pi))


def paper_bound(mass: Array, epsilon: float) -> Array:
    """4√e·ε·√log(q/ε + 1): program (1) of the OPGD paper."""
    return np.asarray(4 * math.sqrt(math.e) * epsilon * np.sqrt(np.log1p(mass / epsilon)))


@dataclass(frozen=True)
class Bands:
    """The bands that hold any row. Band k covers the bins from first[k] to last[k]."""

    first: Array
    last: Array
    edges: Array
    """The BINS − 1 inner edges, in standard deviations of w·x from its mean."""
    mass: Array
    gradient: Array
    """‖g‖"""
    rows: int
    dimension: float
    """The directions in which the features vary, as the sample counts them."""
    whitened_by: float
    """The effective number of rows behind the whitening."""

    def sampling_noise(self, mass: Array, delta: float) -> Array:
        """What sampling adds to ‖g‖, in all bands at once but for a chance of δ."""
        spread = math.sqrt(self.dimension) + math.sqrt(2 * math.log(BANDS / delta))
        return np.asarray(np.sqrt(mass / self.rows) * spread)

    def allowance(self, delta: float) -> Array:
        """How much of each ‖g‖ may come from sampling, and from whitening by a sample.

        Whitening by n rows stretches a squared length by n / χ²(n − d). The lower tail of χ²
        is Laurent and Massart's. The two causes share δ.
        """
        freedom = self.whitened_by - self.dimension
        least = freedom - 2 * math.sqrt(max(freedom, 0) * math.log(2 * BANDS / delta))
        stretched = 1 - math.sqrt(max(least, 0) / self.whitened_by)
        return np.asarray(stretched * self.gradient + self.sampling_noise(self.mass, delta / 2))


class BinSums(NamedTuple):
    """With p = w·x, and x measured from the centre."""

    counts: Array
    """(2, BINS), by class."""
    signed_rows: Array
    """(BINS, d): Σ y·x"""
    signed_scores: Array
    """(BINS,): Σ y·p"""
    row_moments: Array
    """(2, d): Σ x and Σ p·x"""
    score_moments: Array
    """Σ p and Σ p²"""


@dataclass(frozen=True)
class SumBins(Job[BinSums]):
    direction: Linear

    @classmethod
    def of(cls, study: Study) -> Self:
        return cls(standardised_score(study))

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint(result=(BINS + 2) * self.direction.coef.nbytes)

    def combine(self, earlier: BinSums, later: BinSums) -> BinSums:
        return added(earlier, later)

    def map(self, block: Block) -> BinSums:
        X, centre = block.features, self.direction.centre
        p = self.direction.scores(block.features)[0].astype(np.float64)
        bins = bins_of(p, EDGES)
        return BinSums(
            by_class(bins, block.codes, BINS),
            signed_bin_sums(X.to_array(), block.codes, centre, bins, BINS),
            np.bincount(bins, block.signs * p, BINS),
            X.weighted_sums(np.array([np.ones_like(p), p]), centre),
            finite(np.array([p.sum(), np.square(p).sum()])),
        )


def obstacle(study: Study) -> str | None:
    """Why the bands cannot be measured, if they cannot."""
    d, rows = study.passes.n_features, study.pilot.n_rows
    if not study.spread:
        return "the model gives every row one score, so it has no direction to test"
    if d > FULL_WHITENING_LIMIT:
        return f"{d} features are more than the {FULL_WHITENING_LIMIT} that can be whitened in full"
    if study.passes.n_rows < (enough := ROWS_PER_FEATURE * d):
        return f"{study.passes.n_rows} rows are too few to whiten {d} features"
    if not study.frame.is_full or rows < enough:
        need = max(full_whitening_bytes(d) / MATRICES, memory_for_pilot(study.passes, enough))
        return f"whitening {d} features in full needs --memory {format_size(need)}"
    return None


def measure_bands(study: Study, sums: BinSums) -> Bands:
    counts = sums.counts.sum(axis=0)
    n, balance = int(counts.sum()), sums.counts[1] - sums.counts[0]
    mean, mixed = sums.row_moments / n
    mean_p, second = sums.score_moments / n
    variance = second - mean_p**2
    # The sample's whitening is off by more than the bounds allow for. What matters most, the
    # mean and the part of x that goes with w·x, is therefore taken from all the rows.
    slope = (mixed - mean_p * mean) / variance
    along = sums.signed_scores - balance * mean_p
    across = sums.signed_rows - np.outer(balance, mean) - np.outer(along, slope)

    prefixes = np.vstack([np.zeros_like(mean), np.cumsum(study.frame.whitened(across / n), axis=0)])
    products, below = prefixes @ prefixes.T, np.append(0, np.cumsum(counts))
    start, stop = np.nonzero(below[:, None] < below)
    squares = products[start, start] + products[stop, stop] - 2 * products[start, stop]
    mass, gradient = (below[stop] - below[start]) / n, np.sqrt(np.maximum(squares, 0))
    edges = (EDGES - mean_p) / math.sqrt(variance)
    return Bands(start, stop - 1, edges, mass, gradient, n, *_whitening_facts(study))


def _whitening_facts(study: Study) -> tuple[float, float]:
    """The mean squared length of a whitened row, and how many rows the covariance rests on."""
    rows, d = covariance_rows(study.pilot), study.passes.n_features
    weights, slices = rows.weights.astype(np.float64), study.frame.whitened_slices(rows.features)
    length = sum(float(weights[part] @ np.square(Z).sum(axis=1)) for part, Z in slices)
    return min(length / weights.sum(), d), float(weights.sum() ** 2 / (weights @ weights))
