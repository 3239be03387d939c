"""Finds the nearest of some reference rows, by comparing with them all.

A narrow table is compared by Euclidean distance between standardised rows. Embeddings, pixels and
words are compared by angle, since in many dimensions short rows would be near to everything.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from streamhs.kernels.compiler import kernel
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.support.types import Array

BY_ANGLE_FROM_FEATURES = 128
# In standard deviations. It keeps a wild value within what float32 can square.
FARTHEST = 1e6
# Work on a sparse row takes this many bytes for each entry, so few entries are taken at a time.
SCRATCH_PER_ENTRY, ENTRIES_AT_ONCE = 64, 2**15


class Reference(ABC):
    """Rows to search among."""

    _bytes_per_query: int

    @staticmethod
    def of(rows: Matrix) -> "Reference":
        return _SparseReference(rows) if isinstance(rows, CsrMatrix) else _DenseReference(rows)

    def nearest(self, rows: Matrix, own: Array, count: int, table_bytes: int) -> Array:
        """(n, count) indexes, nearest first. Row i never gets own[i], and ties go to the lower."""
        found = np.empty((len(own), count), np.int32)
        step = max(table_bytes // self._bytes_per_query, 1)
        for part in (slice(start, start + step) for start in range(0, len(own), step)):
            found[part] = _largest(self._closeness(rows.cut(part)), own[part], count)
        return found

    @abstractmethod
    def _closeness(self, rows: Any) -> Array:
        """(n, reference rows) float32. Only its order within a line has a meaning."""


class _DenseReference(Reference):
    def __init__(self, rows: Matrix) -> None:
        n, d = rows.shape
        self._bytes_per_query = 4 * (n + d)
        self._centre, variances = rows.column_moments(np.full(n, 1 / n))
        self._by_angle, spreads = d >= BY_ANGLE_FROM_FEATURES, np.sqrt(variances)
        self._gains = _gains(spreads, self._by_angle)
        # With a last column of −‖r‖²/2, against 1 in a query, a product falls with distance.
        self._points = self._standardised(rows)
        squares = np.einsum("ij,ij->i", self._points[:, :-1], self._points[:, :-1])
        self._points[:, -1] = 0 if self._by_angle else -squares / 2
        if self._by_angle:
            self._points /= np.sqrt(np.where(squares > 0, squares, 1))[:, None]

    def _closeness(self, rows: Matrix) -> Array:
        return np.asarray(self._standardised(rows) @ self._points.T)

    def _standardised(self, rows: Matrix) -> Array:
        points = np.ones((rows.shape[0], rows.shape[1] + 1), np.float32)
        for part, values in rows.slices():
            values -= self._centre
            values *= self._gains
            points[part, :-1] = values.clip(-FARTHEST, FARTHEST, out=values)
        return points


class _SparseReference(Reference):
    """It holds only the columns that its rows use, so a million others cost nothing."""

    def __init__(self, rows: CsrMatrix) -> None:
        from scipy.sparse import csc_array

        # A product is held with its indexes, and then without them.
        n, entries = rows.shape[0], len(rows.values)
        self._bytes_per_query = 12 * n + SCRATCH_PER_ENTRY * entries // n
        # The last stands for all other columns, and its gain is 0.
        self._used = np.append(np.flatnonzero(rows.used_columns()), rows.shape[1]).astype(np.int32)
        self._gains = _gains(self._largest_values(rows), by_angle=True)
        # Parts that were stacked at the end would be one more copy.
        starts, columns, values = [0], np.empty(entries, np.int32), np.empty(entries, np.float32)
        for _, part in summed_parts(rows):
            unit, held = self._unit_rows(part), slice(starts[-1], starts[-1] + len(part.values))
            columns[held], values[held] = unit.indices, unit.data
            starts += (held.start + part.starts[1:]).tolist()
        arrays = values[: starts[-1]], columns[: starts[-1]], np.array(starts, np.int32)
        self._by_column = csc_array(arrays, (len(self._used), n)).tocsr()

    def _largest_values(self, rows: CsrMatrix) -> Array:
        largest = np.zeros(len(self._used))
        for _, part in summed_parts(rows):
            np.maximum.at(largest, np.searchsorted(self._used, part.indices), np.abs(part.values))
        return largest

    def _closeness(self, rows: CsrMatrix) -> Array:
        return np.asarray((self._unit_rows(rows.summed()) @ self._by_column).toarray())

    def _unit_rows(self, rows: CsrMatrix) -> Any:
        columns = np.searchsorted(self._used, rows.indices)
        columns[self._used[columns] != rows.indices] = len(self._used) - 1
        values, owners = rows.values * self._gains[columns], rows.row_of_entry
        lengths = np.sqrt(np.bincount(owners, np.square(values), rows.shape[0]))
        values = (values / np.where(lengths > 0, lengths, 1)[owners]).astype(np.float32)
        return CsrMatrix(rows.starts, columns.astype(np.int32), values, len(self._gains)).to_scipy()


def summed_parts(rows: CsrMatrix) -> Iterator[tuple[slice, CsrMatrix]]:
    """`summed`, for a few rows at a time."""
    firsts = np.unique(rows.starts[:-1] // ENTRIES_AT_ONCE, return_index=True)[1]
    for part in starmap(slice, pairwise([*firsts, rows.shape[0]])):
        yield part, rows.cut(part).summed()


def _gains(spreads: Array, by_angle: bool) -> Array:
    """Among many columns, large ones are scaled down, but nearly constant ones are not blown up."""
    varies = spreads > 0
    least = np.median(spreads[varies]) if by_angle and varies.any() else 0
    return np.asarray(varies / np.where(varies, np.maximum(spreads, least), 1))


@kernel
def _largest(closeness: Array, own: Array, count: int) -> Array:
    found, best = np.zeros((len(closeness), count), np.int32), np.empty(count, np.float32)
    for i in range(len(closeness)):
        line, places = closeness[i], found[i]
        best[:] = bar = np.float32(-np.inf)
        for j in range(len(line)):
            if line[j] > bar and j != own[i]:
                k = count - 1
                while k and best[k - 1] < line[j]:
                    best[k], places[k] = best[k - 1], places[k - 1]
                    k -= 1
                best[k], places[k] = line[j], j
                bar = best[count - 1]
    return found
