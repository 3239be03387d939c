"""Sorting rows into bins, and counting or adding up each bin."""

import numpy as np

from streamhs.kernels.compiler import kernel
from streamhs.kernels.simd import load_one
from streamhs.kernels.tiles import TILE_ROWS, readable
from streamhs.support.types import Array

# A standardised column has this many equal bins on ±COLUMN_REACH; the outer two take the tails.
COLUMN_BINS = 128
COLUMN_REACH = 4.0


def bins_of(values: Array, edges: Array) -> Array:
    """For each value, how many of the rising edges lie below it. Bin k is (edge k − 1, edge k]."""
    padded = np.full(1 << len(edges).bit_length(), np.inf)
    padded[: len(edges)] = edges
    return _bins_of(readable(np.asarray(values, np.float64)), padded)


@kernel
def _bins_of(values: Array, edges: Array) -> Array:
    bins = np.zeros(len(values), np.uint32)
    for start in range(0, len(values), TILE_ROWS):
        tile, found = values[start : start + TILE_ROWS], bins[start : start + TILE_ROWS]
        step = len(edges) // 2
        while step:  # A tile's searches advance together, so none waits for its own last load.
            for i in range(len(tile)):
                found[i] += step * (edges[np.uintp(found[i] + step - 1)] < tile[i])
            step //= 2
    return bins


def signed_bin_sums(X: Array, codes: Array, centre: Array, bins: Array, n_bins: int) -> Array:
    """Σ y·(x − centre) over each bin's rows, of shape (n_bins, d). y is ±1 for codes 1 and 0."""
    return _signed_bin_sums(readable(X), readable(codes), centre, readable(bins), n_bins)


@kernel
def _signed_bin_sums(X: Array, codes: Array, centre: Array, bins: Array, n_bins: int) -> Array:
    d = X.shape[1]
    sums = np.zeros((n_bins, d))
    for i in range(len(X)):
        sign, total = 2.0 * codes[i] - 1.0, sums[bins[i]]
        for j in range(d):
            total[j] += sign * (load_one(X, i * d + j) - centre[j])
    return sums


def column_counts(X: Array, columns: Array, centre: Array, scale: Array) -> tuple[Array, Array]:
    """Sums for k columns of X, with z = (x − centre) / scale and one centre and scale for each.

    Returns
        the histogram of each z, of shape (k, COLUMN_BINS);
        Σ z and Σ z², of shape (2, k), which are not finite if any of those values is not.
    """
    return _column_counts(readable(X), columns, centre.astype(np.float64), 1 / scale)


@kernel
def _column_counts(X: Array, columns: Array, centre: Array, gain: Array) -> tuple[Array, Array]:
    counts, moments = np.zeros((len(columns), COLUMN_BINS), np.int64), np.zeros((2, len(columns)))
    for start in range(0, len(X), TILE_ROWS):
        for k in range(len(columns)):  # A column at a time keeps its histogram in the cache.
            first = second = 0.0
            for i in range(start, min(start + TILE_ROWS, len(X))):
                z = (load_one(X, i * X.shape[1] + columns[k]) - centre[k]) * gain[k]
                first += z
                second += z * z
                position = z * (COLUMN_BINS / (2 * COLUMN_REACH)) + COLUMN_BINS / 2
                position = position if position > 0 else 0.0  # NaN lands here too.
                counts[k, np.uintp(min(position, COLUMN_BINS - 1))] += 1
            moments[0, k] += first
            moments[1, k] += second
    return counts, moments
