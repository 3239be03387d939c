"""Sparse rows in a zarr group of `data`, `indices` and `indptr`, which is how AnnData has them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamhs.data.reader import ArrayReader, Reader
from streamhs.data.sparse_reader import CsrReader
from streamhs.data.zarr.store_writer import StoreWriter, rows_per_chunk
from streamhs.kernels.csr import CsrMatrix
from streamhs.support.errors import InputError

ENCODING = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
# Rows have no one size, so this stands in for it when the arrays beside X are chunked.
TYPICAL_ROW_BYTES = 256
# A span begins and ends within a chunk, so chunks are kept well below the size of a span.
CHUNK_VALUES = 2**19


def is_sparse_group(node: Any) -> bool:
    return node is not None and node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")


def open_csr(group: Any, name: str, reader_of: Callable[[Any], Reader]) -> CsrReader:
    if group.attrs["encoding-type"] == "csc_matrix":
        raise InputError(
            f"{name} is stored by columns (CSC), and can only be read by rows. Convert it and "
            "write it again: adata.X = adata.X.tocsr()"
        )
    indptr, indices, data = (
        reader_of(array) if array.size else ArrayReader(np.empty(0, array.dtype))
        for array in (group["indptr"], group["indices"], group["data"])
    )
    n_rows, n_columns = map(int, group.attrs["shape"])
    return CsrReader(indptr, indices, data, (n_rows, n_columns), name)


class CsrAppender:
    """A sparse `X` that grows by rows. `n_features` may be changed until the store is finished."""

    def __init__(
        self, store: StoreWriter, n_features: int, dtype: DTypeLike, compression: str, memory: int
    ) -> None:
        self.n_features = n_features
        self.chunk_rows = rows_per_chunk(TYPICAL_ROW_BYTES, memory)
        values = (min(CHUNK_VALUES, 1 << (memory // 256).bit_length() - 1),)
        self._data = store.array("X/data", dtype, values, compression)
        self._indices = store.array("X/indices", np.int32, values, compression)
        self._indptr = store.array("X/indptr", np.int64, (self.chunk_rows,), compression)
        self._indptr.append(np.zeros(1, np.int64))
        store.groups["X"] = lambda: ENCODING | {"shape": [self.n_rows, self.n_features]}

    @property
    def n_rows(self) -> int:
        return self._indptr.n_rows - 1

    def append(self, rows: Any) -> None:
        """Add a CsrMatrix, a sound SciPy CSR matrix, or the non-zeros of an array."""
        if isinstance(rows, np.ndarray):
            is_held = rows != 0
            starts = np.append(0, is_held.sum(axis=1).cumsum())
            indices, values = is_held.nonzero()[1], rows[is_held]
        elif isinstance(rows, CsrMatrix):
            starts, indices, values = rows.arrays
        else:
            starts, indices, values = rows.indptr.astype(np.int64), rows.indices, rows.data
        self._indptr.append(starts[1:] + self._data.n_rows)
        self._indices.append(indices)
        self._data.append(values)


def new_features(
    store: StoreWriter,
    n_features: int,
    dtype: DTypeLike,
    compression: str,
    memory: int,
    is_sparse: bool,
) -> tuple[Any, int]:
    """What appends to a store's `X`, and the rows in a chunk of the arrays beside it."""
    if is_sparse:
        sparse = CsrAppender(store, n_features, dtype, compression, memory)
        return sparse, sparse.chunk_rows
    rows = rows_per_chunk(n_features * np.dtype(dtype).itemsize, memory)
    return store.array("X", dtype, (rows, n_features), compression), rows
