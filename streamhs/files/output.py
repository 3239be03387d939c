"""Appends the features and row numbers of screened batches to a store."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhs.data.zarr.store_writer import Appender, StoreWriter, rows_per_chunk


class RowWriter:
    """Writes `X`, and `row` from the moment that a row is dropped."""

    def __init__(
        self,
        store: StoreWriter,
        n_features: int,
        dtype: np.dtype[Any],
        compression: str,
        memory: int,
    ) -> None:
        self._store = store
        self._compression = compression
        self._chunk_rows = rows_per_chunk(n_features * dtype.itemsize, memory)
        self._features = store.array("X", dtype, (self._chunk_rows, n_features), compression)
        self._numbers: Appender | None = None
        self.n_source_rows = 0

    @property
    def n_rows(self) -> int:
        return self._features.n_rows

    def append(self, features: NDArray[Any], kept: NDArray[np.intp], n_source_rows: int) -> None:
        """Add the rows at the positions `kept` among the next `n_source_rows` of the user's."""
        if self._numbers is None and len(kept) < n_source_rows:
            self._numbers = self.column("row", np.int64)
            for start in range(0, self.n_rows, self._chunk_rows):
                self._numbers.append(np.arange(start, min(start + self._chunk_rows, self.n_rows)))
        if self._numbers is not None:
            self._numbers.append(self.n_source_rows + kept)
        # Under dtype "auto", an overflow means that this store is about to be redone as float64.
        with np.errstate(over="ignore"):
            self._features.append(features)
        self.n_source_rows += n_source_rows

    def column(self, name: str, dtype: type[np.generic]) -> Appender:
        """An array with a value for each row, chunked as `X` is."""
        return self._store.array(name, dtype, (self._chunk_rows,), self._compression)
