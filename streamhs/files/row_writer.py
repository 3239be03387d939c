"""Appends the features, weights and row numbers of screened batches to a store."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamhs.data.kept_columns import KeptWriter
from streamhs.data.zarr.csr_store import new_features
from streamhs.data.zarr.store_writer import Appender, StoreWriter
from streamhs.kernels.csr import CsrMatrix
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
        self._kept = KeptWriter(store, compression, memory)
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

    def append(
        self, features: Any, rows: Array, weights: Array | None, kept: dict[str, Array]
    ) -> None:
        """Add the features of these rows of the user's. They may be a SciPy CSR matrix."""
        self._kept.append(kept)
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


class HeldRows:
    """Takes a RowWriter's place where only the features are wanted, and in memory."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._parts: list[Any] = []

    def keep_row_numbers(self) -> None:
        pass

    @np.errstate(over="ignore")
    def append(self, features: Any, *_: object) -> None:
        if isinstance(features, np.ndarray):
            self._parts.append(features.astype(self._dtype))
        else:  # SciPy has no float16.
            features.data = features.data.astype(self._dtype).astype(np.float64)
            self._parts.append(CsrMatrix.of(features))

    def features(self) -> Array | CsrMatrix:
        first, *later = self._parts
        if isinstance(first, CsrMatrix):
            return first.followed_by(later)
        return np.concatenate(self._parts)
