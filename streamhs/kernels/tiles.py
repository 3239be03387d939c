"""The two loops that touch features: score a tile of rows, and add up some of its rows.

Kernels alternate them tile by tile, so the second finds its rows in the cache. Both work in the
precision of `centre`, and subtract it first: float32 cannot hold w·x + t for a column with mean
1e6 and spread 1.
"""

from typing import Any

import numpy as np

from streamhs.kernels.compiler import inlined, kernel, loop
from streamhs.kernels.simd import LANES, load, load_one, spread, store, store_totals
from streamhs.support.types import Array

# Float32 sums over this many rows keep six digits. They are then flushed to float64.
TILE_ROWS = 1024
# A tile must stay in the L2 cache between the two loops.
TILE_BYTES = 256 * 1024
STRIDE = 4 * LANES


def readable(array: Array) -> Array:
    """A view of one Numba type whatever its origin, so that each dtype compiles only once."""
    view = np.ascontiguousarray(array).view(np.uint16 if array.dtype == np.float16 else array.dtype)
    view.flags.writeable = False
    return view


@inlined
def tile_rows(X: Array) -> int:
    # Narrow rows spend most of their time in the scratch arrays, which must then fit the L1 cache.
    most = TILE_ROWS if X.shape[1] >= STRIDE else TILE_ROWS // 4
    return max(4, min(most, TILE_BYTES // (X.shape[1] * X.itemsize) // 4 * 4))


@inlined
def _products(X: Array, row: int, j: int, centre: Array, coef: Array) -> Any:
    return (load(X, row + j) - load(centre, j)) * load(coef, j)


@inlined
def _leading_products(X: Array, row: int, columns: int, centre: Array, coef: Array) -> Any:
    """One row's products over whole strides, in four sums that need not wait for each other."""
    a = b = c = d = spread(centre.dtype.type(0))
    for j in range(0, columns, STRIDE):
        a = a + _products(X, row, j, centre, coef)
        b = b + _products(X, row, j + LANES, centre, coef)
        c = c + _products(X, row, j + 2 * LANES, centre, coef)
        d = d + _products(X, row, j + 3 * LANES, centre, coef)
    return (a + b) + (c + d)


@loop
def score_tile(
    X: Array, start: int, stop: int, centre: Array, coef: Array, offset: float, out: Array
) -> None:
    """out[i − start] = coef·(X[i] − centre) + offset. `out` has room for whole fours."""
    d = X.shape[1]
    leading, whole = d - d % STRIDE, d - d % LANES
    for i in range(start, stop, 4):
        # Repeating the last row to fill a four gives a row the same bits wherever it lies.
        r0, r1 = i * d, min(i + 1, stop - 1) * d
        r2, r3 = min(i + 2, stop - 1) * d, min(i + 3, stop - 1) * d
        s0 = s1 = s2 = s3 = spread(centre.dtype.type(0))
        if leading:  # One row after another: the CPU only reads ahead of a steady stream.
            s0 = _leading_products(X, r0, leading, centre, coef)
            s1 = _leading_products(X, r1, leading, centre, coef)
            s2 = _leading_products(X, r2, leading, centre, coef)
            s3 = _leading_products(X, r3, leading, centre, coef)
        for j in range(leading, whole, LANES):
            c, w = load(centre, j), load(coef, j)
            s0 = s0 + (load(X, r0 + j) - c) * w
            s1 = s1 + (load(X, r1 + j) - c) * w
            s2 = s2 + (load(X, r2 + j) - c) * w
            s3 = s3 + (load(X, r3 + j) - c) * w
        k = np.uintp(i - start)
        store_totals(out, k, s0, s1, s2, s3)
        for j in range(whole, d):
            c1, w1 = load_one(centre, j), load_one(coef, j)
            out[k] += (load_one(X, r0 + j) - c1) * w1
            out[k + np.uintp(1)] += (load_one(X, r1 + j) - c1) * w1
            out[k + np.uintp(2)] += (load_one(X, r2 + j) - c1) * w1
            out[k + np.uintp(3)] += (load_one(X, r3 + j) - c1) * w1
    for i in range(stop - start):
        out[i] += offset


@loop
def add_rows(
    X: Array, rows: Array, factors: Array, count: int, centre: Array, partial: Array, total: Array
) -> None:
    """total += Σ factors[k]·(X[rows[k]] − centre) over k < count. `partial` is zeroed scratch."""
    if count == 0:
        return
    d = X.shape[1]
    whole = d - d % LANES
    for k in range(count, (count + 3) // 4 * 4):
        rows[k], factors[k] = rows[0], 0
    for four in range((count + 3) // 4):
        k = 4 * four
        r0, r1, r2, r3 = rows[k] * d, rows[k + 1] * d, rows[k + 2] * d, rows[k + 3] * d
        f0, f1, f2, f3 = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for j in range(0, whole, LANES):
            c = load(centre, j)
            early = spread(f0) * (load(X, r0 + j) - c) + spread(f1) * (load(X, r1 + j) - c)
            late = spread(f2) * (load(X, r2 + j) - c) + spread(f3) * (load(X, r3 + j) - c)
            store(partial, j, load(partial, j) + early + late)
        for j in range(whole, d):
            c1 = load_one(centre, j)
            early1 = f0 * (load_one(X, r0 + j) - c1) + f1 * (load_one(X, r1 + j) - c1)
            late1 = f2 * (load_one(X, r2 + j) - c1) + f3 * (load_one(X, r3 + j) - c1)
            partial[np.uintp(j)] += early1 + late1
    for j in range(d):
        total[j] += partial[j]
        partial[j] = 0


@kernel
def _score_rows(X: Array, centre: Array, coef: Array, offsets: Array) -> Array:
    scores = np.empty((len(offsets), len(X) + 3), centre.dtype)
    for start in range(0, len(X), tile_rows(X)):
        stop = min(start + tile_rows(X), len(X))
        for k in range(len(offsets)):
            score_tile(X, start, stop, centre, coef[k], offsets[k], scores[k, start:])
    return scores


def score_rows(X: Array, centre: Array, coef: Array, offsets: Array) -> Array:
    """The (k, n) scores of n rows under k vectors of coefficients, in the precision of `centre`."""
    scores = _score_rows(
        readable(X), centre, coef.astype(centre.dtype), offsets.astype(centre.dtype)
    )
    return scores[:, : len(X)]


@kernel
def _weighted_sums(X: Array, centre: Array, factors: Array) -> Array:
    totals, partial = np.zeros((len(factors), X.shape[1])), np.zeros_like(centre)
    rows, tile = np.empty(TILE_ROWS, np.intp), np.empty(TILE_ROWS, centre.dtype)
    for start in range(0, len(X), tile_rows(X)):
        count = min(tile_rows(X), len(X) - start)
        for k in range(len(factors)):
            for i in range(count):
                rows[i], tile[i] = start + i, factors[k, start + i]
            add_rows(X, rows, tile, count, centre, partial, totals[k])
    return totals


def weighted_sums(X: Array, centre: Array, factors: Array) -> Array:
    """factors @ (X − centre), of shape (k, d), for factors of shape (k, n)."""
    return _weighted_sums(readable(X), centre, np.ascontiguousarray(factors, centre.dtype))


@loop
def _centre_into(X: Array, centre: Array, out: Array) -> None:
    d, width = X.shape[1], out.shape[1]
    whole = d - d % LANES
    for i in range(len(X)):
        for j in range(0, whole, LANES):
            store(out, i * width + j, load(X, i * d + j) - load(centre, j))
        for j in range(whole, d):
            out[i, j] = load_one(X, i * d + j) - load_one(centre, j)
        for j in range(d, width):
            out[i, j] = 1


@kernel
def _centred_rows(X: Array, centre: Array, out: Array) -> Array:
    _centre_into(X, centre, out)
    return out


def centred_rows(X: Array, centre: Array, with_ones: bool = False) -> Array:
    """X − centre in the precision of `centre`, for BLAS, and perhaps a last column of ones."""
    out = np.empty((len(X), X.shape[1] + with_ones), centre.dtype)
    return _centred_rows(readable(X), centre, out)
