"""A model's scores for rows in memory, with nothing to compile and no state between calls."""

from collections.abc import Iterator, Sequence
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

    def take(self, index: Array) -> "SparseRows":
        """A copy of these rows."""
        lengths = np.diff(self.starts)[index]
        starts = np.append(0, np.cumsum(lengths))
        entries = np.repeat(self.starts[index] - starts[:-1], lengths) + np.arange(starts[-1])
        return SparseRows(starts, self.indices[entries], self.values[entries])

    def only(self, is_kept: Array) -> "SparseRows":
        """The same rows, with a mask's entries alone."""
        starts = np.append(0, np.cumsum(is_kept))[self.starts]
        return SparseRows(starts, self.indices[is_kept], self.values[is_kept])


Rows = Array | SparseRows


def count(rows: Rows) -> int:
    return rows.n_rows if isinstance(rows, SparseRows) else len(rows)


def taken(rows: Rows, index: Array) -> Rows:
    return rows.take(index) if isinstance(rows, SparseRows) else rows[index]


def tiles(rows: Rows, step: int) -> Iterator[Rows]:
    """Views of `step` rows at a time."""
    if not isinstance(rows, SparseRows):
        yield from (rows[first : first + step] for first in range(0, len(rows), step))
        return
    for starts in (rows.starts[first : first + step + 1] for first in range(0, rows.n_rows, step)):
        held = slice(starts[0], starts[-1])
        yield SparseRows(starts - starts[0], rows.indices[held], rows.values[held])


def stacked(parts: Sequence[SparseRows]) -> SparseRows:
    """The rows of each part in turn."""
    starts, indices, values = zip(*parts, strict=True)
    ends = np.cumsum(np.concatenate([[0], *map(np.diff, starts)]))
    return SparseRows(ends, np.concatenate(indices), np.concatenate(values))


def side_by_side(numbers: Array, parts: Sequence[SparseRows]) -> SparseRows:
    """Each row's numbers, 0 or not, and then its entries in each of the parts."""
    n_rows, width = numbers.shape
    dense = np.arange(n_rows + 1) * width, np.tile(np.arange(width), n_rows), numbers.ravel()
    parts = [SparseRows(*dense), *parts]
    starts = np.sum([part.starts for part in parts], axis=0)
    indices, values, free = np.empty(starts[-1], np.int32), np.empty(starts[-1]), starts[:-1]
    for part in parts:
        lengths = part.starts[1:] - part.starts[:-1]
        places = np.repeat(free - part.starts[:-1], lengths) + np.arange(len(part.values))
        indices[places], values[places], free = part.indices, part.values, free + lengths
    return SparseRows(starts, indices, values)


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
