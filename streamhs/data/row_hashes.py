"""A number for each row that depends only on its features, so that copies share it."""

import numpy as np

from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.support.types import Array

BLANK = 0
"""The hash of a row of zeros."""
# So that the working arrays stay in the cache.
ENTRIES_AT_ONCE = 2**15


def row_hashes(features: Matrix, is_wanted: Array | None = None) -> Array:
    """Σ value's bits × column's multiplier, as int64. `is_wanted` masks the columns to count."""
    if not isinstance(features, CsrMatrix):
        return _dense_hashes(np.ascontiguousarray(features.to_array()), is_wanted)
    step = max(ENTRIES_AT_ONCE * features.shape[0] // max(len(features.values), 1), 1)
    parts = (features.cut(slice(top, top + step)) for top in range(0, features.shape[0] or 1, step))
    return np.concatenate([_sparse_hashes(*part.arrays, is_wanted) for part in parts])


def _sparse_hashes(starts: Array, columns: Array, values: Array, is_wanted: Array | None) -> Array:
    bits = values.view(f"u{values.itemsize}").astype(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= _multipliers(columns)
    if is_wanted is not None:
        bits *= is_wanted[columns]
    totals = np.zeros(len(bits) + 1, np.uint64)
    np.cumsum(bits, out=totals[1:])
    return np.diff(totals[starts]).view(np.int64)


def _dense_hashes(values: Array, is_wanted: Array | None) -> Array:
    # In a word of 64 bits, the sign's bit would reach only the top bit of the product.
    words = values.view(f"u{min(values.itemsize, 4)}")
    multipliers = _multipliers(np.arange(words.shape[1]))
    if is_wanted is not None:
        multipliers *= np.repeat(is_wanted, words.shape[1] // len(is_wanted))
    return np.asarray(np.einsum("ij,j->i", words, multipliers).view(np.int64))


def _multipliers(columns: Array) -> Array:
    """Odd, and as good as random."""
    bits = (columns.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(31)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((bits ^ (bits >> np.uint64(29))) | np.uint64(1))
