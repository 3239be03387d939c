"""A Matrix that holds only the values that are not 0, row after row."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from streamhs.kernels import csr_loops
from streamhs.kernels.counts import column_counts
from streamhs.kernels.losses import to_slopes
from streamhs.kernels.matrix import PRODUCT_TILE_BYTES, Matrix, Slopes, finite
from streamhs.kernels.tiles import readable
from streamhs.support.types import Array


class CsrMatrix(Matrix):
    """Row i holds the entries from starts[i] to starts[i + 1], in any order. Repeats add up.

    A centre is never subtracted from the rows, which would fill them in, but from the sums.
    Those are float64, since a large mean would cancel all the digits of a float32. An empty centre
    is none, and a loss's gradient then has the precision of the coefficients.
    """

    def __init__(self, starts: Array, indices: Array, values: Array, n_columns: int) -> None:
        """Int64 starts that rise from 0, int32 indices below `n_columns`, and float32 or 64."""
        self.starts, self.indices, self.values = map(readable, (starts, indices, values))
        self.shape, self.dtype = (len(starts) - 1, n_columns), values.dtype
        self.nbytes = starts.nbytes + indices.nbytes + values.nbytes

    @classmethod
    def of(cls, rows: Any) -> Self:
        """From a SciPy CSR matrix that is known to be sound."""
        values = rows.data.astype(np.result_type(rows.dtype, np.float32), copy=False)
        indices = rows.indices.astype(np.int32, copy=False)
        return cls(rows.indptr.astype(np.int64), indices, values, rows.shape[1])

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """As the loops take them. Pickling makes an array writable, and so another type."""
        return readable(self.starts), readable(self.indices), readable(self.values)

    @property
    def precision(self) -> type[np.floating[Any]]:
        return np.float64

    def scores(self, coef: Array, offset: Array, centre: Array) -> Array:
        coef = np.asarray(coef, np.float64)
        if self._is_worth_transposing(len(coef)):
            scores = csr_loops.dot_rows_by_class(*self.arrays, readable(coef.T)).T
        else:
            scores = np.array([csr_loops.dot_rows(*self.arrays, readable(w)) for w in coef])
        scores += (offset - coef @ centre)[:, None]
        return finite(scores)

    def weighted_sums(self, factors: Array, centre: Array) -> Array:
        factors, d = np.asarray(factors, np.float64), self.shape[1]
        if self._is_worth_transposing(len(factors)):
            sums = np.zeros((d, len(factors))).T
            csr_loops.add_rows_by_class(*self.arrays, readable(factors.T), sums.T)
        else:
            sums = np.zeros((len(factors), d))
            for of_class, total in zip(factors, sums, strict=True):
                csr_loops.add_rows(*self.arrays, readable(of_class), total)
        sums -= np.outer(factors.sum(axis=1), centre)
        return finite(sums)

    def loss_sums(
        self,
        codes: Array,
        weights: Array | None,
        loss: int,
        coef: Array,
        offset: Array,
        centre: Array,
        q: float = 0.0,
    ) -> tuple[float, Array, float, int]:
        is_plain = not len(centre)
        if is_plain:
            slopes = csr_loops.dot_rows(*self.arrays, readable(coef[0])) + offset[0]
        else:
            (slopes,) = self.scores(coef, offset, centre)
        total, errors, offset_slope = map(float, to_slopes(slopes, codes, weights, loss, q))
        # There are about as many columns as values in a block, so the sums are never copied.
        gradient = np.zeros(self.shape[1] + 1, coef.dtype if is_plain else float)
        csr_loops.add_rows(*self.arrays, readable(slopes.astype(gradient.dtype)), gradient)
        gradient[-1] = offset_slope
        if not is_plain:
            finite(csr_loops.subtract_centre(gradient, readable(centre.astype(float, copy=False))))
        return finite(total), gradient[None], errors, int(np.count_nonzero(slopes))

    def gradient(self, slopes: Slopes, coef: Array, offset: Array, centre: Array) -> Array:
        real = float if len(centre) else coef.dtype
        by_column = readable(np.asarray(coef.T, real))
        shift = offset - coef @ centre if len(centre) else offset
        total = np.zeros((self.shape[1] + 1, len(coef)), real)
        for rows, tile in self.tiles(len(coef)):
            scores = csr_loops.dot_rows_by_class(*tile.arrays, by_column) + shift
            factors = slopes(rows, scores.T)
            csr_loops.add_rows_by_class(*tile.arrays, readable(np.asarray(factors.T, real)), total)
            total[-1] += factors.sum(axis=1)
        if len(centre):
            total[:-1] -= np.outer(centre, total[-1])
        return finite(total.T)

    def tiles(self, n_scores: int) -> Iterator[tuple[slice, Self]]:
        """Scoring a tile reads all the coefficients once, so its scores may be as large as they."""
        step = max(PRODUCT_TILE_BYTES // (8 * n_scores), self.shape[1])
        for rows in (slice(start, start + step) for start in range(0, self.shape[0], step)):
            yield rows, self.cut(rows)

    def take(self, index: Array) -> Self:
        rows = np.arange(self.shape[0])[index]  # This checks them.
        starts = np.append(0, np.cumsum(self.starts[rows + 1] - self.starts[rows]))
        return type(self)(starts, *csr_loops.take_rows(*self.arrays, rows, starts), self.shape[1])

    def cut(self, rows: slice) -> Self:
        first, last, stride = rows.indices(self.shape[0])
        if stride != 1:
            return self.take(np.arange(first, last, stride))
        starts = self.starts[first : max(last, first) + 1]
        held = slice(starts[0], starts[-1])
        return type(self)(starts - starts[0], self.indices[held], self.values[held], self.shape[1])

    def followed_by(self, others: Sequence[Self]) -> Self:
        parts = self, *others
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        indices = np.concatenate([part.indices for part in parts])
        values = np.concatenate([part.values for part in parts])
        return type(self)(starts, indices, values, self.shape[1])

    def to_array(self) -> Array:
        return np.asarray(self.to_scipy().toarray())

    def to_scipy(self) -> Any:
        """A copy, as a `csr_array`."""
        from scipy.sparse import csr_array  # Slow to import, and dense data never needs it.

        fits_int32 = len(self.values) < 2**31  # Wider starts would make SciPy widen the indices.
        starts = self.starts.astype(np.int32 if fits_int32 else np.int64)
        return csr_array((self.values, self.indices, starts), self.shape, copy=True)

    def stored(self) -> Any:
        return *self.arrays, self.shape[1]

    def summed(self) -> Self:
        """A copy with sorted indices, and no entry repeated or 0: one form for equal rows."""
        rows = self.to_scipy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return self.of(rows)

    def renumbered(self, places: Array, n_columns: int) -> Self:
        """Column j moved to places[j], or left out where that is −1. `places` is int32."""
        indices = places[self.indices]
        if (is_kept := indices >= 0).all():
            return type(self)(self.starts, indices, self.values, n_columns)
        starts = np.append(0, np.cumsum(is_kept))[self.starts]
        return type(self)(starts, indices[is_kept], self.values[is_kept], n_columns)

    def used_columns(self) -> Array:
        """A mask of those that hold an entry."""
        is_used = np.zeros(self.shape[1], bool)
        is_used[self.indices] = True
        return is_used

    def column_counts(self, columns: Array, centre: Array, scale: Array) -> tuple[Array, Array]:
        few = self.renumbered(places_of(columns, self.shape[1]), len(columns))
        every = np.arange(len(columns))
        parts = [column_counts(rows, every, centre, scale) for _, rows in few.slices()]
        counts, moments = (np.sum(of_slices, axis=0) for of_slices in zip(*parts, strict=True))
        return counts, moments

    def squared_lengths(self) -> Array:
        rows = self.summed()
        return np.bincount(rows.row_of_entry, np.square(rows.values, dtype=float), self.shape[0])

    def standardised_squares(self, centre: Array, inverse_scale: Array) -> Array:
        values = (self.values - centre[self.indices]) * inverse_scale[self.indices]
        return np.bincount(self.row_of_entry, np.square(values), self.shape[0])

    def column_moments(self, shares: Array) -> tuple[Array, Array]:
        rows, d = self.summed(), self.shape[1]
        values, parts = rows.values.astype(np.float64), shares[rows.row_of_entry]
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.bincount(rows.indices, parts * values, d)
            second = np.bincount(rows.indices, parts * values**2, d)
        return mean, variances(mean, second)

    def require_finite(self) -> None:
        finite(self.values)

    def worst_value(self) -> tuple[int, int, float]:
        is_bad = ~np.isfinite(self.values)
        entry = int((is_bad if is_bad.any() else np.abs(self.values)).argmax())
        return *self.place_of(entry), self.values[entry]

    def place_of(self, entry: int) -> tuple[int, int]:
        return int(np.searchsorted(self.starts, entry, side="right")) - 1, int(self.indices[entry])

    @property
    def row_of_entry(self) -> Array:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.starts))

    def _is_worth_transposing(self, n_scores: int) -> bool:
        """Turning (k, d) round costs about as much as a reading of d entries for each score."""
        return n_scores > 1 and len(self.values) > self.shape[1]


def sparse(features: Matrix) -> CsrMatrix:
    """The features of a block that is known to be sparse."""
    assert isinstance(features, CsrMatrix)
    return features


def places_of(columns: Array, n_columns: int) -> Array:
    """For `renumbered`: each column's place among `columns`, or −1."""
    places = np.full(n_columns, -1, np.int32)
    places[columns] = np.arange(len(columns))
    return places


@np.errstate(over="ignore", invalid="ignore")
def variances(mean: Array, mean_square: Array) -> Array:
    """What is within the rounding of the mean square is a constant column's, and exactly 0."""
    variance = mean_square - mean**2
    variance[variance < 1e-12 * mean_square] = 0
    return np.asarray(variance)
