"""The one writer of rows to a new store, from files or from another store."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamhs.data.kept_columns import KeptWriter
from streamhs.data.zarr.csr_store import new_features
from streamhs.data.zarr.store_writer import Appender, StoreWriter
from streamhs.files.table import Batch, LabelCells
from streamhs.support.types import Array


class RowWriter:
    """Writes `X`, any kept columns and weights, and `row` if any row is dropped."""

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

    def write(
        self, batches: Iterable[Batch], take_labels: Callable[[LabelCells, Array], None]
    ) -> None:
        """`take_labels` gets each batch's labels and row numbers, since `y` may have to wait."""
        for batch in batches:
            if batch.labels:
                take_labels(batch.labels, batch.numbers)
            self.kept.append(batch.kept)
            if batch.numbers[-1] != self.n_rows + batch.n_rows - 1:
                self.keep_row_numbers()
            if self._numbers is not None:
                self._numbers.append(batch.numbers)
            if batch.weights is not None:
                self._weights = self._weights or self.column("weight", np.float64)
                self._weights.append(batch.weights)
            self._append_features(batch.features)
            del batch  # The next one needs its memory.

    def column(self, name: str, dtype: DTypeLike) -> Appender:
        """An array with a value for each row, chunked as `X` is."""
        return self._store.array(name, dtype, (self._chunk_rows,), self._compression)

    # A value may overflow in a row of weight 0, or in a store that will be redone as float64.
    @np.errstate(over="ignore", invalid="ignore")
    def _append_features(self, features: Any) -> None:
        if self._is_sparse or isinstance(features, np.ndarray):
            self._features.append(features)
            return
        for start in range(0, features.shape[0], self._chunk_rows):
            self._features.append(features[start : start + self._chunk_rows].toarray())
