"""Some rows in memory: what a Dataset yields, and what a sample is."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.support.types import Array


class Block(NamedTuple):
    features: Array
    """(n, d), C-contiguous, in a dtype that the kernels read."""
    codes: Array
    """(n,) uint8: 1 for the second class. All 0 where there are no labels."""
    weights: Array | None
    """(n,) float32, or None where every row counts once."""
    positions: Array | range
    """Where each row lies in the data. `Dataset.row_numbers` gives the user's own numbers."""

    @property
    def n_rows(self) -> int:
        return len(self.features)

    @property
    def signs(self) -> Array:
        return np.asarray(2.0 * self.codes - 1)

    @property
    def row_weights(self) -> Array:
        return np.ones(self.n_rows, np.float32) if self.weights is None else self.weights

    @property
    def position_array(self) -> Array:
        if isinstance(self.positions, range):
            return np.arange(self.positions.start, self.positions.stop)
        return self.positions

    def cut(self, start: int, stop: int) -> Self:
        """A view of rows start to stop."""
        return type(self)(*(None if part is None else part[start:stop] for part in self))  # type: ignore[arg-type]

    def take(self, selection: Array) -> Self:
        """A copy of the rows that a mask or a list of indexes selects."""
        index = np.flatnonzero(selection) if selection.dtype == bool else selection
        if isinstance(self.positions, range):
            positions = index + self.positions.start
        else:
            positions = self.positions[index]
        weights = None if self.weights is None else self.weights[index]
        return type(self)(self.features.take(index, axis=0), self.codes[index], weights, positions)

    def scaled(self, factors: Array) -> Self:
        """The same rows, each counting `factors` times as much."""
        weights = factors if self.weights is None else self.weights * factors
        return self._replace(weights=weights.astype(np.float32))

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> Self:
        parts: list[Any] = [
            (block.features, block.codes, block.weights, block.position_array) for block in blocks
        ]
        columns = zip(*parts, strict=True)
        return cls(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]
