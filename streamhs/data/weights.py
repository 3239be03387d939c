"""The user's row weights. A weight of 2 means the row twice, and one of 0 leaves the row out."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from streamhs.support.errors import InputError
from streamhs.support.types import Array

if TYPE_CHECKING:
    from streamhs.data.block import Block, Positions
    from streamhs.data.dataset import Dataset

# Kernels hold a weight over the mean weight in float32, which this leaves room for.
LARGEST_WEIGHT = 1e30


def checked_weights(stored: Array, positions: "Positions", dataset: "Dataset") -> Array:
    """As float64. One that cannot be used is an error that names its row."""
    weights = stored.ravel().astype(np.float64)
    for i in np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))[:1]:
        row = dataset.row_numbers(np.array([positions[i]]))[0]
        value = "missing (NaN)" if np.isnan(weights[i]) else f"{weights[i]:g}"
        raise InputError(
            f"{dataset.where(dataset.weight_name)}[{row}] is {value}.{dataset.store_with(row)} "
            f"Give each row a weight from 0 to {LARGEST_WEIGHT:g}; 0 leaves the row out."
        )
    return weights


class WeightSums(NamedTuple):
    """Over the rows whose weight is above 0."""

    rows: int
    by_class: Array
    squares: float
    lightest: float
    heaviest: float

    @classmethod
    def of(cls, block: "Block", n_classes: int) -> Self:
        weights = block.user_weights
        assert weights is not None
        sums = np.bincount(block.codes, weights, n_classes), float(np.square(weights).sum())
        return cls(len(weights), *sums, float(weights.min()), float(weights.max()))

    def merged(self, later: "WeightSums") -> "WeightSums":
        return WeightSums(
            self.rows + later.rows,
            self.by_class + later.by_class,
            self.squares + later.squares,
            min(self.lightest, later.lightest),
            max(self.heaviest, later.heaviest),
        )

    @property
    def mean(self) -> float:
        return float(self.by_class.sum()) / self.rows

    @property
    def effective_rows(self) -> float:
        """Kish's: as many rows of equal weight would measure a mean as well."""
        return float(self.by_class.sum()) ** 2 / self.squares
