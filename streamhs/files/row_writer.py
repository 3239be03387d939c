"""Appends the features, weights and row numbers of screened batches to a store."""

import numpy as np
from numpy.typing import DTypeLike

from streamhs.data.zarr.store_writer import Appender, StoreWriter, rows_per_chunk
from streamhs.support.types import Array


class RowWriter:
    """Writes `X`, `weight` if rows have weights, and `row` if any row is dropped."""

    def __init__(
        self, store: StoreWriter, n_features: int, dtype: DTypeLike, compression: str, memory: int
    ) -> None:
        self._store = store
        self._compression = compression
        self._chunk_rows = rows_per_chunk(n_features * np.dtype(dtype).itemsize, memory)
        self._features = store.array("X", dtype, (self._chunk_rows, n_features), compression)
        self._numbers: Appender | None = None
        self._weights: Appender | None = None

    @property
    def n_rows(self) -> int:
        return self._features.n_rows

    def keep_row_numbers(self) -> None:
        if self._numbers is None:
            self._numbers = self.column("row", np.int64)
            for start in range(0, self.n_rows, self._chunk_rows):
                self._numbers.append(np.arange(start, min(start + self._chunk_rows, self.n_rows)))

    def append(self, features: Array, rows: Array, weights: Array | None) -> None:
        """Add the features of these rows of the user's."""
        if self._numbers is not None:
            self._numbers.append(rows)
        if weights is not None:
            self._weights = self._weights or self.column("weight", np.float64)
            self._weights.append(weights)
        # Under dtype "auto", an overflow means that this store is about to be redone as float64.
        with np.errstate(over="ignore"):
            self._features.append(features)

    def column(self, name: str, dtype: DTypeLike) -> Appender:
        """An array with a value for each row, chunked as `X` is."""
        return self._store.array(name, dtype, (self._chunk_rows,), self._compression)
