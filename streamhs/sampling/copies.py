"""Tells copies of a row from rows that repeat by chance, as they do with a few categories.

New rows will repeat old ones by chance too, so only copies must stay on one side of a split.
"""

from typing import NamedTuple, Self

import numpy as np

from streamhs.data.row_hashes import BLANK, row_hashes
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.support.types import Array

# The estimate of chance takes two halves of the columns as independent, so it is too low.
CHANCE_SLACK = 8
# In standard errors.
BEYOND_CHANCE = 4
# The counts of rows that occur up to this many times are checked for a spike.
MOST_TIMES = 64
# A row that is this share of the data, and this many times as common as the typical repeated row,
# is a default such as an empty message.
DEFAULT_SHARE, DEFAULT_EXCESS = 0.01, 10


class Repeats(NamedTuple):
    share: float
    """Of the rows that equal an earlier one. Beside copies, it leaves out the defaults."""
    are_copies: bool
    defaults: Array
    """The hashes of rows that are so common that new data will have them too."""

    @classmethod
    def of(cls, features: Matrix) -> Self:
        hashes = row_hashes(features)
        in_order = np.sort(hashes)
        if (in_order[1:] != in_order[:-1]).all():
            return cls(0.0, False, np.array([BLANK]))
        values, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
        others = np.sort(counts)[:-1]
        typical = np.median(others[others > 1]) if (others > 1).any() else 1
        least = max(DEFAULT_SHARE * len(hashes), DEFAULT_EXCESS * typical)
        is_default = (counts >= least) | (values == BLANK)
        own = counts[~is_default]
        are_copies = bool((own > 1).any()) and (
            _has_spike(own) or _exceed_chance(features, firsts, own)
        )
        share = float(((own if are_copies else counts) - 1).sum() / len(hashes))
        return cls(share, are_copies, np.append(values[is_default], BLANK))


def _has_spike(counts: Array) -> bool:
    """Whether too many rows occur just k times, as when a file is exported twice.

    If f(k) rows occur k times among independent draws, from any distribution, then k!·f(k) is
    log-convex: f(k)² ≤ f(k − 1)·f(k + 1)·(k + 1)/k.
    """
    roots = np.sqrt(np.bincount(counts, minlength=MOST_TIMES + 2)[1 : MOST_TIMES + 2])
    # The root of a count has a standard error of ½.
    low, high, k = (
        roots - BEYOND_CHANCE / 2,
        roots + BEYOND_CHANCE / 2,
        np.arange(2, MOST_TIMES + 1),
    )
    return bool((np.maximum(low[1:-1], 0) ** 2 > high[:-2] * high[2:] * np.sqrt(1 + 1 / k)).any())


def _exceed_chance(features: Matrix, firsts: Array, counts: Array) -> bool:
    """Whether equal pairs are far more than those that agree on half of the columns imply."""
    n_rows, n_distinct = features.shape[0], len(firsts)
    if (columns := _varying_columns(features)).size < 2:
        return False  # One column gives no evidence either way.
    chances = []
    # Neighbouring columns may be one category's, and the first half may all be of one kind.
    for left in (columns[: len(columns) // 2], columns[::2]):
        is_left = np.zeros(features.shape[1], bool)
        is_left[left] = True
        halves = [row_hashes(features, side) for side in (is_left, ~is_left)]
        chances.append(np.prod([_agreement(half, firsts) for half in halves]))
    expected = float(np.max(chances)) * n_rows * (n_rows - 1) / 2
    return n_distinct > 1 and float(counts @ (counts - 1.0)) / 2 > CHANCE_SLACK * expected


def _agreement(half: Array, firsts: Array) -> float:
    """The chance that two rows agree on these columns, going by pairs that differ in others."""
    _, index, sizes = np.unique(half, return_inverse=True, return_counts=True)
    is_shared = np.bincount(index[firsts], minlength=len(sizes)) > 1
    return float(np.square(sizes[is_shared] / len(half)).sum())


def _varying_columns(features: Matrix) -> Array:
    if isinstance(features, CsrMatrix):
        return np.flatnonzero(features.used_columns())
    values = features.to_array()
    return np.flatnonzero((values != values[0]).any(axis=0))
