"""Some rows in memory: what a Dataset yields, and what a sample is."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.model.light.scores import Rows, SparseRows
from streamhs.support.types import Array

Positions = Array | range
"""Where rows lie in the data. `Dataset.row_numbers` gives the user's own numbers for them."""


class Block(NamedTuple):
    features: Matrix
    codes: Array
    """(n,) each row's index into the classes. All 0 where labels are not read."""
    factors: Array | None
    """(n,) float32: how much we make each row count, for its class's cost or for sampling."""
    positions: Positions
    user_weights: Array | None = None
    """(n,) float64, as the user gave them."""
    targets: Array | None = None
    """(n, K) float32: each class's probability, to learn in place of the code's certainty."""
    keys: Array | None = None
    """(n,) int64: rows with one key, such as a group or copies, stay on one side of every split."""
    ages: Array | None = None
    """(n,) float32: the share of all the rows that are later, where there is a time column."""

    @property
    def n_rows(self) -> int:
        return len(self.codes)

    @property
    def signs(self) -> Array:
        """y = ±1, for two classes."""
        return np.asarray(2.0 * self.codes - 1)

    @property
    def weights(self) -> Array:
        """(n,) float32: how much each row counts in a loss."""
        weights = self.uneven_weights
        return np.ones(self.n_rows, np.float32) if weights is None else weights

    @property
    def uneven_weights(self) -> Array | None:
        """`weights`, or None where every row counts once."""
        if self.user_weights is None:
            return self.factors
        return np.asarray(self.user_weights * (1 if self.factors is None else self.factors), "f4")

    @property
    def position_array(self) -> Array:
        return as_array(self.positions)

    @property
    def split_keys(self) -> Array:
        """`keys`, or else the positions, so that each row stands alone."""
        return self.position_array if self.keys is None else self.keys

    def cut(self, rows: slice) -> Self:
        """A view of these rows."""
        rest: list[Any] = [None if part is None else part[rows] for part in self[1:]]
        return type(self)(self.features.cut(rows), *rest)

    def thinned(self, most: int) -> Self:
        """No more than this many rows, evenly spread."""
        return self.cut(slice(None, None, -(-self.n_rows // most)))

    def take(self, selection: Array, features: Matrix | None = None) -> Self:
        """A copy of the rows that a mask or a list of indexes selects, or `features` for theirs."""
        index = np.flatnonzero(selection) if selection.dtype == bool else selection
        features = self.features.take(index) if features is None else features
        return type(self)(features, *(_taken(part, index) for part in self[1:]))

    def scaled(self, factors: Array) -> Self:
        """The same rows, each counting `factors` times as much."""
        product = factors if self.factors is None else self.factors * factors
        return self._replace(factors=product.astype(np.float32))

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> Self:
        """A copy of all their rows."""
        (first, *later), *columns = zip(*blocks, strict=True)
        rest: list[Any] = [
            None if parts[0] is None else np.concatenate(list(map(as_array, parts)))
            for parts in columns
        ]
        return cls(first.followed_by(later), *rest)

    def stored(self) -> tuple[Any, ...]:
        """As plain arrays, for a journal."""
        return self.features.stored(), *self._replace(positions=self.position_array)[1:]

    @classmethod
    def restored(cls, fields: Sequence[Any]) -> Self:
        features, *rest = fields
        is_dense = isinstance(features, np.ndarray)
        return cls(DenseMatrix(features) if is_dense else CsrMatrix(*features), *rest)


class StoredLabels(NamedTuple):
    """The labels of some rows as they are stored, before they are coded."""

    values: Array
    positions: Positions

    @property
    def n_rows(self) -> int:
        return len(self.values)

    def cut(self, rows: slice) -> Self:
        parts: list[Any] = [None if part is None else part[rows] for part in self]
        return type(self)(*parts)


def light_rows(features: Matrix) -> Rows:
    """The same values, for code that needs only NumPy."""
    return SparseRows(*features.arrays) if isinstance(features, CsrMatrix) else features.to_array()


def as_array(values: Array | range) -> Array:
    return np.arange(values.start, values.stop) if isinstance(values, range) else values


def _taken(part: Array | range | None, index: Array) -> Any:
    if isinstance(part, range):
        return index + part.start
    return None if part is None else part[index]
