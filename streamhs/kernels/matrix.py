"""Features as a Matrix: all that the code above the kernels may do with them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from streamhs.support.sizes import MIB
from streamhs.support.types import Array

T = TypeVar("T")

SLICE_BYTES = 2 * MIB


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
    ) -> tuple[float, Array, float, int]:
        """`scores`, a loss and `weighted_sums` in one reading of the rows.

        Returns the summed loss, its (k, d + 1) gradient in (coef, offset), the weight of the
        misclassified rows, and the number of rows where the loss has a slope.
        """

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
