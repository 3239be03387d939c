"""Features as a Matrix: all that the code above the kernels may do with them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from streamhs.kernels.counts import column_counts
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

T = TypeVar("T")

SLICE_BYTES = 2 * MIB
# With k scores, rows go a tile at a time, so that neither n × k scores nor n × d floats are held.
PRODUCT_TILE_BYTES = 2 * MIB
# On fewer rows than this, a product spends its time reading the coefficients.
FEWEST_PRODUCT_ROWS = 128
MOST_PRODUCT_ROWS = 1024

Slopes = Callable[[slice, Array], Array]
"""A loss's derivative in each of the (k, n) scores of some rows. It may overwrite the scores."""


def product_rows(n_scores: int, n_features: int, itemsize: int) -> int:
    """The rows in a tile. It depends on nothing else, so that sums are always cut alike."""
    fitting = PRODUCT_TILE_BYTES // ((n_scores + n_features) * itemsize) // 64 * 64
    # Rows too wide for a tile of the usual size get one that is no larger than the coefficients.
    fewest = min(FEWEST_PRODUCT_ROWS, n_scores, n_features)
    return max(min(fitting, MOST_PRODUCT_ROWS), fewest)


def tile_bytes(n_scores: int, n_features: int, itemsize: int) -> int:
    return product_rows(n_scores, n_features, itemsize) * (n_scores + n_features) * itemsize


class NotFiniteError(Exception):
    """A block's sums are NaN or infinite. The pass then finds the value and tells the user."""


def finite(values: T) -> T:
    """Any bad feature spoils its row's score, so checking sums checks the data at no cost."""
    if not np.isfinite(values).all():  # type: ignore[call-overload]
        raise NotFiniteError
    return values


class Matrix(ABC):
    """n rows of d features, which are read as x − centre in the precision of `centre`."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    nbytes: int

    @abstractmethod
    def scores(self, coef: Array, offset: Array, centre: Array) -> Array:
        """coef·(x − centre) + offset, of shape (k, n), for coef of shape (k, d)."""

    @abstractmethod
    def weighted_sums(self, factors: Array, centre: Array) -> Array:
        """Σ factor·(x − centre), of shape (k, d), for factors of shape (k, n)."""

    @abstractmethod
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
        """`scores`, a loss and `weighted_sums` in one reading of the rows.

        Returns the summed loss, its (k, d + 1) gradient in (coef, offset), the weight of the
        misclassified rows, and the number of rows where the loss has a slope.
        """

    def gradient(self, slopes: Slopes, coef: Array, offset: Array, centre: Array) -> Array:
        """A loss's (k, d + 1) gradient in (coef, offset), in the precision of `coef`."""
        total = np.zeros((len(coef), self.shape[1] + 1), coef.dtype)
        for rows, tile in self.tiles(len(coef)):
            factors = slopes(rows, tile.scores(coef, offset, centre))
            total[:, :-1] += tile.weighted_sums(factors, centre)
            total[:, -1] += factors.sum(axis=1)
        return total

    def tiles(self, n_scores: int) -> Iterator[tuple[slice, Self]]:
        """Views of so few rows at a time that their scores are small."""
        step = product_rows(n_scores, self.shape[1], np.dtype(self.precision).itemsize)
        for rows in (slice(start, start + step) for start in range(0, self.shape[0], step)):
            yield rows, self.cut(rows)

    @abstractmethod
    def take(self, index: Array) -> Self:
        """A copy of these rows."""

    @abstractmethod
    def cut(self, rows: slice) -> Self:
        """A view of these rows."""

    @abstractmethod
    def followed_by(self, others: Sequence[Self]) -> Self:
        """A copy of these rows and then those of `others`."""

    @abstractmethod
    def to_array(self) -> Array:
        """The (n, d) values. It is not always a copy."""

    def stored(self) -> Any:
        """As an array, or a tuple of arrays and numbers, for a journal."""
        return self.to_array()

    def column_counts(self, columns: Array, centre: Array, scale: Array) -> tuple[Array, Array]:
        """The histograms and moments of a few standardised columns, as in `counts.py`."""
        return column_counts(self.to_array(), columns, centre, scale)

    def squared_lengths(self) -> Array:
        """‖x‖² for each row."""
        values = self.to_array()
        return np.asarray(np.einsum("ij,ij->i", values, values, dtype=np.float64))

    def standardised_squares(self, centre: Array, inverse_scale: Array) -> Array:
        """Σ ((x − centre)·inverse_scale)² for each row, over the values that it holds."""
        parts = (np.square((rows - centre) * inverse_scale) for _, rows in self.slices())
        return np.concatenate([np.empty(0), *(squares.sum(axis=1) for squares in parts)])

    @property
    def precision(self) -> type[np.floating[Any]]:
        """The dtype in which these features are multiplied."""
        return np.float64 if self.dtype == np.float64 else np.float32

    def slices(self) -> Iterator[tuple[slice, Array]]:
        """Float64 copies of a few rows at a time."""
        step = max(SLICE_BYTES // (8 * self.shape[1]), 1)
        for part in (slice(start, start + step) for start in range(0, self.shape[0], step)):
            yield part, self.cut(part).to_array().astype(np.float64)

    def thinned(self, values: int) -> Array:
        """Evenly spaced rows that hold about this many values, in float64."""
        stride = -(-self.shape[0] * self.shape[1] // values)
        return self.cut(slice(None, None, stride)).to_array().astype(np.float64)

    def column_moments(self, shares: Array) -> tuple[Array, Array]:
        """Each column's mean and variance, where the rows' `shares` add up to 1."""
        # Measuring from one row gives a constant column a variance of exactly 0.
        anchor = self.take(np.array([shares.argmax()])).to_array()[0].astype(np.float64)
        first, second = np.zeros((2, self.shape[1]))
        with np.errstate(over="ignore", invalid="ignore"):
            for part, rows in self.slices():
                rows -= anchor
                first += shares[part] @ rows
                second += shares[part] @ np.square(rows, out=rows)
            return anchor + first, np.maximum(second - first**2, 0)

    def require_finite(self) -> None:
        """A score with coefficients of 0 is NaN just when a feature is not finite."""
        zeros = np.zeros((1, self.shape[1]), self.precision)
        self.scores(zeros, np.zeros(1), zeros[0])

    def worst_value(self) -> tuple[int, int, float]:
        """The row, column and value of the first entry that is not finite, or else the largest."""
        values = self.to_array()
        is_bad = ~np.isfinite(values)
        i, j = divmod(int((is_bad if is_bad.any() else np.abs(values)).argmax()), self.shape[1])
        return i, j, values[i, j]
