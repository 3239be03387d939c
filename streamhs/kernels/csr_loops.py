"""The loops over sparse rows. Row i holds the entries from starts[i] to starts[i + 1].

None checks an index: `CsrMatrix` is only made of arrays that were checked.
"""

import numpy as np

from streamhs.kernels.compiler import inlined, kernel
from streamhs.kernels.simd import prefetch
from streamhs.support.types import Array

# Rows that are read in a random order are fetched this far ahead, a cache line at a time.
ROWS_AHEAD, LINE_VALUES = 4, 16


@inlined
def entries(starts: Array, row: int) -> range:
    # Unsigned numbers spare each access Numba's test for an index that counts from the end.
    return range(np.uintp(starts[row]), np.uintp(starts[row + 1]))


@kernel
def dot_rows(starts: Array, indices: Array, values: Array, coef: Array) -> Array:
    """X·coef, of shape (n,), for coef of shape (d,)."""
    scores = np.empty(len(starts) - 1)
    for i in range(len(scores)):
        score = coef.dtype.type(0)
        for p in entries(starts, i):
            score += values[p] * coef[np.uint32(indices[p])]
        scores[i] = score
    return scores


@kernel
def add_rows(starts: Array, indices: Array, values: Array, factors: Array, total: Array) -> None:
    """total += factors·X, for factors of shape (n,)."""
    for i in range(len(factors)):
        factor = factors[i]
        if factor != 0:
            for p in entries(starts, i):
                total[np.uint32(indices[p])] += factor * values[p]


@kernel
def subtract_centre(sums: Array, centre: Array) -> float:
    """Turn Σ f·x, followed by Σ f, into Σ f·(x − centre). Returns NaN if any is not finite."""
    total, check = sums[-1], 0.0
    for j in range(len(centre)):
        sums[j] -= total * centre[j]
        check += 0 * sums[j]
    return check


@kernel
def dot_rows_by_class(starts: Array, indices: Array, values: Array, coef: Array) -> Array:
    """X·coef, of shape (n, k), for coef of shape (d, k): a column's k numbers lie together."""
    scores = np.zeros((len(starts) - 1, coef.shape[1]), coef.dtype)
    for i in range(len(scores)):
        for p in entries(starts, i):
            j, value = np.uint32(indices[p]), values[p]
            for c in range(coef.shape[1]):
                scores[i, c] += value * coef[j, c]
    return scores


@kernel
def add_rows_by_class(
    starts: Array, indices: Array, values: Array, factors: Array, total: Array
) -> None:
    """total += Xᵀ·factors, for factors of shape (n, k) and a total of shape (d, k)."""
    for i in range(len(factors)):
        for p in entries(starts, i):
            j, value = np.uint32(indices[p]), values[p]
            for c in range(total.shape[1]):
                total[j, c] += value * factors[i, c]


@kernel
def take_rows(
    starts: Array, indices: Array, values: Array, rows: Array, new_starts: Array
) -> tuple[Array, Array]:
    new_indices = np.empty(new_starts[-1], indices.dtype)
    new_values = np.empty(new_starts[-1], values.dtype)
    for i, row in enumerate(rows):
        first, new_first = np.uintp(starts[row]), np.uintp(new_starts[i])
        for step in range(np.uintp(starts[row + 1]) - first):
            new_indices[new_first + step] = indices[first + step]
            new_values[new_first + step] = values[first + step]
    return new_indices, new_values


@kernel
def standardise(
    arrays: tuple[Array, Array, Array],
    rows: Array,
    scaling: tuple[np.float32, Array, Array],
    filling: tuple[Array, Array, Array, Array],
) -> tuple[Array, Array, Array]:
    """These rows in other units, as `SparseFrame.rows` describes. Filled columns come first.

    The bits of `is_unusual` stay in the cache, as `gains` and `slots` would not.
    """
    starts, indices, values = arrays
    (usual_gain, gains, is_unusual), (slots, filled, means, axes) = scaling, filling
    n, few = len(rows), len(filled)
    size = (starts[rows + 1] - starts[rows]).sum() + n * few
    new_starts = np.zeros(n + 1, np.int64)
    new_indices, new_values = np.empty(size, np.int32), np.empty(size, np.float32)
    moved, end = np.empty(few), np.uintp(0)
    for i in range(n):
        coming = rows[min(i + ROWS_AHEAD, n - 1)]
        for p in range(starts[coming], starts[coming + 1], LINE_VALUES):
            prefetch(indices, p)
            prefetch(values, p)
        first, end = new_starts[i], end + np.uintp(few)
        for c in range(few):
            moved[c] = -means[c]
        for p in entries(starts, rows[i]):
            j, gain = np.uint32(indices[p]), usual_gain
            if is_unusual[j >> 3] >> (j & 7) & 1:
                if slots[j] >= 0:
                    moved[slots[j]] += values[p]
                    continue
                gain = gains[j]
            new_indices[end], new_values[end] = j, values[p] * gain
            end += np.uintp(1)
        for c in range(few):
            moved[c] *= gains[filled[c]]
            new_indices[first + c] = filled[c]
            new_values[first + c] = 0 if c < len(axes) else moved[c]
        for c in range(len(axes)):
            length = np.float32(moved[c])
            for axis in range(np.uintp(len(axes))):
                new_values[np.uintp(first) + axis] += length * axes[c, axis]
        new_starts[i + 1] = end
    return new_starts, new_indices[:end], new_values[:end]
