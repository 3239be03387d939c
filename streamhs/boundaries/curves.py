"""Places the knots of each numeric column's curve."""

import math
from itertools import pairwise

import numpy as np

from streamhs.boundaries.sample import Sample
from streamhs.boundaries.trial import Misfit
from streamhs.model.feature_map import Ramps
from streamhs.support.types import Array

# A value is wild if it lies beyond the central values by this many times their extent.
WILD = 3.0
# The share of the values at each end that are not central.
TAIL = 0.01
# The columns share this many candidate knots, within these bounds for each.
CANDIDATES = 8192
CANDIDATES_EACH = 8, 256
# A candidate knot has this many rows to itself, on average.
ROWS_PER_CANDIDATE = 16
# A knot stays if the χ² of its bend is above this. Noise gives that about once in a thousand.
KNOT_EVIDENCE = 10.0
# That would still leave a few among all the candidates. So a column gets new knots only if the
# χ² of its whole curve is above this, and this much more for each knot.
CURVE_EVIDENCE, EVIDENCE_PER_KNOT = 2 * math.log(CANDIDATES), 3.0

Knots = dict[int, Array]
"""Each numeric column's knots, rising. The first and the last are the ends of its range."""


def column_ranges(sample: Sample) -> Knots:
    """The range of each column that is neither constant nor an indicator, without wild values."""
    ranges = {}
    for column in range(sample.n_columns):
        distinct = np.unique(sample.column(column))
        if len(distinct) == 1 or np.array_equal(distinct, [0, 1]):
            continue
        # Counting each value once keeps a spike at 0 from making all the others look wild.
        low, high = np.quantile(distinct, [TAIL, 1 - TAIL], method="nearest")
        is_tame = (distinct >= low - WILD * (high - low)) & (distinct <= high + WILD * (high - low))
        if can_span(*(ends := distinct[is_tame][[0, -1]])):
            ranges[column] = ends
    return ranges


def can_span(low: float, high: float) -> bool:
    """Whether the slopes of ramps between these values are safely within float64."""
    return 1e-250 < float(high) - float(low) < 1e250


def indicators_of(sample: Sample, ranges: Knots) -> Ramps:
    """Each column of 0s and 1s, as a ramp that leaves it as it is."""
    others = (column for column in range(sample.n_columns) if column not in ranges)
    return Ramps.of([(column, 0, 1) for column in others if np.ptp(sample.column(column)) == 1])


def quantile_knots(sample: Sample, ranges: Knots, n_pieces: int) -> Knots:
    return {j: quantiles(sample.column(j), ends, n_pieces) for j, ends in ranges.items()}


def quantiles(values: Array, ends: Array, n_pieces: int) -> Array:
    """Knots that cut a column into equal parts. Rows at its ends, such as zeros, do not count."""
    inner = values[(values > ends[0]) & (values < ends[-1])]
    if not len(inner):
        return ends
    return np.union1d(ends, np.sort(inner)[np.arange(1, n_pieces) * len(inner) // n_pieces])


def candidate_knots(values: Array, knots: Array, count: int) -> Array:
    """These knots and each distinct value between them, or `count` quantiles if those are fewer."""
    distinct = np.unique(np.clip(values, knots[0], knots[-1]))
    return (
        np.union1d(knots, distinct) if len(distinct) <= count else quantiles(values, knots, count)
    )


def with_needed_knots(sample: Sample, knots: Knots, misfit: Misfit) -> Knots:
    """These knots, and more wherever the labels bend away from the fit."""
    count = min(CANDIDATES // max(len(knots), 1), sample.n_rows // ROWS_PER_CANDIDATE)
    count, grown = int(np.clip(count, *CANDIDATES_EACH)), {}
    for column, own in knots.items():
        values = np.clip(sample.column(column), own[0], own[-1])
        grown[column] = _pruned(values, candidate_knots(values, own, count), own, misfit)
    return grown


def ranges_of(knots: Knots) -> Ramps:
    return Ramps.of([(column, own[0], own[-1]) for column, own in knots.items()])


def pieces_of(knots: Knots) -> Ramps:
    """A ramp between each two neighbouring knots, for the columns that bend."""
    bent = {column: own for column, own in knots.items() if len(own) > 2}
    return Ramps.of([(column, *ends) for column, own in bent.items() for ends in pairwise(own)])


def _pruned(values: Array, knots: Array, fixed: Array, misfit: Misfit) -> Array:
    """Fit a curve to the residuals with all the knots, and straighten its weakest bend in turn.

    Adding knots one at a time would miss a spike at one value, which needs three at once.
    """
    sums, covariance = _normal_equations(values, knots, misfit)
    heights = sums @ covariance
    is_free, kept = ~np.isin(knots, fixed), np.arange(len(knots))
    while is_free[kept].any():
        left, middle, right = kept[:-2], kept[1:-1], kept[2:]
        share = (knots[middle] - knots[left]) / (knots[right] - knots[left])
        # A bend is a knot's height above the line through its neighbours.
        places, signs = np.array([left, middle, right]), np.array([share - 1, share**0, -share])
        bends = (heights[:, places] * signs).sum(axis=1)
        variances = np.einsum("an,abn,bn->n", signs, covariance[places[:, None], places], signs)
        strengths = np.square(bends).sum(axis=0) / np.maximum(variances, 1e-12)
        weakest = np.where(is_free[middle], strengths, np.inf).argmin()
        if strengths[weakest] > KNOT_EVIDENCE:
            break
        # The least-squares fit given that this bend is 0.
        along = signs[:, weakest] @ covariance[places[:, weakest]]
        gain = along / max(variances[weakest], 1e-12)
        heights -= np.outer(bends[:, weakest], gain)
        covariance -= np.outer(along, gain)
        kept = np.delete(kept, weakest + 1)
    needed = CURVE_EVIDENCE + EVIDENCE_PER_KNOT * is_free[kept].sum() + len(fixed)
    return knots[kept] if np.vdot(heights, sums) > needed else fixed


def _normal_equations(values: Array, knots: Array, misfit: Misfit) -> tuple[Array, Array]:
    """The residuals' (k, knots) sums, and the covariance of a curve's heights at the knots."""
    size = len(knots)
    piece = np.clip(np.searchsorted(knots, values) - 1, 0, size - 2)
    upper = (values - knots[piece]) / np.diff(knots)[piece]
    lower = 1 - upper

    def summed(of_lower: Array, of_upper: Array) -> Array:
        return np.bincount(piece, of_lower, size) + np.bincount(piece + 1, of_upper, size)

    variances = misfit.variances
    beside = np.diag(np.bincount(piece, variances * lower * upper, size - 1), 1)
    information = np.diag(summed(variances * lower**2, variances * upper**2) + 1e-3)
    covariance = np.linalg.inv(information + beside + beside.T)
    sums = np.array([summed(own * lower, own * upper) for own in misfit.residuals])
    return sums, covariance
