"""A model's scores for rows in memory, with nothing to compile and no state between calls."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamhs.model.feature_map import FeatureMap
from streamhs.support.types import Array

# The most products of a coefficient and a value that are held at once.
_HELD_PRODUCTS = 2**19


class SparseRows(NamedTuple):
    """Row i has the entries from starts[i] to starts[i + 1]. Entries of one feature add up."""

    starts: Array
    indices: Array
    values: Array

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    @property
    def row_of_entry(self) -> Array:
        return np.repeat(np.arange(self.n_rows), np.diff(self.starts))

    def split(self, columns: Array) -> tuple[Array, "SparseRows"]:
        """These columns, which must rise, as a dense array; and the entries of all the others."""
        places = np.searchsorted(columns, self.indices)
        is_taken = np.append(columns, -1)[places] == self.indices
        cells = (self.row_of_entry * len(columns) + places)[is_taken]
        dense = np.bincount(cells, self.values[is_taken], self.n_rows * len(columns))
        shape = self.n_rows, len(columns)
        return dense.reshape(shape).astype(float, copy=False), self.only(~is_taken)

    def only(self, is_kept: Array) -> "SparseRows":
        """The same rows, with a mask's entries alone."""
        starts = np.append(0, np.cumsum(is_kept))[self.starts]
        return SparseRows(starts, self.indices[is_kept], self.values[is_kept])


Rows = Array | SparseRows


def tiles(rows: Rows, step: int) -> Iterator[Rows]:
    """Views of `step` rows at a time."""
    if not isinstance(rows, SparseRows):
        yield from (rows[first : first + step] for first in range(0, len(rows), step))
        return
    for starts in (rows.starts[first : first + step + 1] for first in range(0, rows.n_rows, step)):
        held = slice(starts[0], starts[-1])
        yield SparseRows(starts - starts[0], rows.indices[held], rows.values[held])


def split(rows: Rows, columns: Array) -> tuple[Array, SparseRows]:
    """`SparseRows.split`, for dense rows too."""
    if isinstance(rows, SparseRows):
        return rows.split(columns)
    is_entry = rows != 0
    is_entry[:, columns] = False
    starts = np.append(0, np.cumsum(is_entry.sum(axis=1)))
    return rows[:, columns].astype(float), SparseRows(starts, is_entry.nonzero()[1], rows[is_entry])


@np.errstate(over="ignore", invalid="ignore")
def light_scores(
    coef: Array, intercept: Array, feature_map: FeatureMap | None, rows: Rows
) -> Array:
    """Of shape (k, n), in float64. A bad value makes a score that is not finite."""
    if not isinstance(rows, SparseRows):
        products = _dense_products(coef, feature_map.apply(rows) if feature_map else rows)
    elif feature_map:
        read, passed = rows.split(feature_map.columns)
        products = _dense_products(coef[:, feature_map.places], feature_map.narrowed.apply(read))
        products += _sparse_products(coef, passed)
    else:
        products = _sparse_products(coef, rows)
    return np.asarray(products + intercept[:, None])


def _dense_products(coef: Array, rows: Array) -> Array:
    """Unlike a matrix product, this gives a row the same bits alone and among others."""
    by_class = np.ascontiguousarray(coef, np.float64)[:, None]
    return np.asarray(np.vecdot(by_class, np.ascontiguousarray(rows, np.float64)))


def _sparse_products(coef: Array, rows: SparseRows) -> Array:
    """Reads only the coefficients that the rows touch, so the model's width costs nothing."""
    products = np.zeros((len(coef), rows.n_rows))
    filled = np.flatnonzero(rows.starts[1:] > rows.starts[:-1])
    step = max(_HELD_PRODUCTS // max(len(rows.values), 1), 1)
    for classes in (slice(first, first + step) for first in range(0, len(coef), step)):
        terms = np.multiply(coef[classes, rows.indices], rows.values, dtype=np.float64)
        products[classes, filled] = np.add.reduceat(terms, rows.starts[filled], axis=1)
    return products
