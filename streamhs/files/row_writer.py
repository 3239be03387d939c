"""Appends the features, weights and row numbers of screened batches to a store."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamhs.data.kept_columns import KeptWriter
from streamhs.data.zarr.csr_store import new_features
from streamhs.data.zarr.store_writer import Appender, StoreWriter
from streamhs.support.types import Array


class RowWriter:
    """Writes `X`, `weight` if rows have weights, and `row` if any row is dropped."""

    def __init__(
        self,
        store: StoreWriter,
        n_features: int,
        dtype: DTypeLike,
        compression: str,
        memory: int,
        is_sparse: bool = False,
    ) -> None:
        self._store = store
        self._compression = compression
        self._features, self._chunk_rows = new_features(
            store, n_features, dtype, compression, memory, is_sparse
        )
        self._is_sparse = is_sparse
        self.kept = KeptWriter(store, compression, memory)
        self._numbers: Appender | None = None
        self._weights: Appender | None = None

    @property
    def n_rows(self) -> int:
        return int(self._features.n_rows)

    def keep_row_numbers(self) -> None:
        if self._numbers is None:
            self._numbers = self.column("row", np.int64)
            for start in range(0, self.n_rows, self._chunk_rows):
                self._numbers.append(np.arange(start, min(start + self._chunk_rows, self.n_rows)))

    def append(self, features: Any, rows: Array, weights: Array | None) -> None:
        """Add the features of these rows of the user's. They may be a SciPy CSR matrix."""
        if self._numbers is not None:
            self._numbers.append(rows)
        if weights is not None:
            self._weights = self._weights or self.column("weight", np.float64)
            self._weights.append(weights)
        # Under dtype "auto", an overflow means that this store is about to be redone as float64.
        with np.errstate(over="ignore"):
            if self._is_sparse or isinstance(features, np.ndarray):
                self._features.append(features)
            else:
                for start in range(0, len(rows), self._chunk_rows):
                    self._features.append(features[start : start + self._chunk_rows].toarray())

    def column(self, name: str, dtype: DTypeLike) -> Appender:
        """An array with a value for each row, chunked as `X` is."""
        return self._store.array(name, dtype, (self._chunk_rows,), self._compression)
