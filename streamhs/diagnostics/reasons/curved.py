"""Shares the features of a map among its inputs, so that the parts add up to the whole change."""

import numpy as np

from streamhs.model.feature_map import MOST_FACTORS, Bumps, FeatureMap, Products, Ramps
from streamhs.support.types import Array


def mapped_effects(feature_map: FeatureMap, weights: Array, X: Array, typical: Array) -> Array:
    """Each input's part of weights·(φ(x) − φ(typical)), of shape (n, d).

    `weights` has a line for each row, or one for them all.
    """
    rows, ranges = np.vstack([typical, X]), feature_map.ranges
    groups = np.split(weights, np.cumsum(feature_map.group_sizes)[:-1], axis=1)
    effects = groups[0] * (X - typical)
    effects[:, ranges.columns] = groups[0][:, ranges.columns] * _change(ranges, rows)
    products, bumps = feature_map.products, feature_map.bumps
    for ramps, parts in (
        (feature_map.curves, groups[1] * _change(feature_map.curves, rows)),
        (products.factors, _by_factor(products, groups[2], rows)),
        (bumps.ramps, _by_ramp(bumps, groups[3], rows)),
    ):
        effects += summed_by(parts, ramps.columns, X.shape[1])
    return np.asarray(effects)


def summed_by(values: Array, groups: Array, n_groups: int) -> Array:
    """The sums of the columns of `values` that have the same group."""
    cells = np.arange(len(values))[:, None] * n_groups + groups
    sums = np.bincount(cells.ravel(), values.ravel(), len(values) * n_groups)
    return sums.reshape(len(values), n_groups).astype(float, copy=False)


def _change(ramps: Ramps, rows: Array) -> Array:
    """From the first row to each of the others."""
    heights = ramps.apply(rows)
    return np.asarray(heights[1:] - heights[0])


def _by_factor(products: Products, weights: Array, rows: Array) -> Array:
    """Shapley's values: a factor's change, averaged over the orders in which three could change."""
    heights = np.column_stack([products.factors.apply(rows), np.ones(len(rows))])
    parts, members = np.zeros(heights[1:].shape), products.members % heights.shape[1]
    for turn in range(MOST_FACTORS):
        own, *others = np.roll(members, turn, axis=1).T
        (a0, b0, c0), (a, b, c) = (
            [h[..., m] for m in (own, *others)] for h in (heights[0], heights[1:])
        )
        change = (a - a0) * ((b * c + b0 * c0) / 3 + (b * c0 + b0 * c) / 6)
        parts += summed_by(weights * change, own, heights.shape[1])
    return parts[:, :-1]


def _by_ramp(bumps: Bumps, weights: Array, rows: Array) -> Array:
    """A bump's change is shared as the change in its exponent is, which is a sum over the ramps:

    −sharpness·(‖u − c‖² − ‖u₀ − c‖²) = Σ rise·projection·(−sharpness)·(u + u₀ − 2c).
    """
    points, centres = bumps.ramps.apply(rows) @ bumps.projection, bumps.centres
    lengths = np.square(points).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    exponents = bumps.sharpness * (2 * points @ centres.T - lengths)
    steps = np.maximum(np.abs(exponents[1:] - exponents[0]), np.finfo(float).tiny)
    # The change in the bump over the change in its exponent, in a form that cannot overflow.
    slopes = np.exp(np.maximum(exponents[1:], exponents[0])) * -np.expm1(-steps) / steps
    gradients = -bumps.sharpness * weights * slopes
    by_axis = gradients.sum(axis=1)[:, None] * (points[1:] + points[0]) - 2 * gradients @ centres
    return np.asarray(_change(bumps.ramps, rows) * (by_axis @ bumps.projection.T))
