"""Readers for what Python users hold: arrays, frames, sparse matrices and dask collections."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr

from streamhs.data.reader import ArrayReader, Reader, dense
from streamhs.data.sparse_reader import CsrReader, is_sparse
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.inputs.dask_sparse import DaskSparseReader
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# The names that pandas, polars and Arrow give to types. Arrow's "float" has 32 bits.
_NUMBER_TYPE = re.compile(r"(?i)(sparse\[)?(bool|u?int\d|(half)?float|double|decimal)")
_NARROW_TYPE = re.compile(r"(?i)(sparse\[)?(bool|u?int(8|16)|(half)?float(16|32|\b))")


def library_of(value: Any) -> str:
    """The package that `value` comes from, told without importing any."""
    libraries = [cls.__module__.partition(".")[0] for cls in type(value).__mro__]
    known = (name for name in libraries if name in ("pandas", "polars", "dask", "zarr", "scipy"))
    return next(known, libraries[0])


def is_arrow_table(X: Any) -> bool:
    return library_of(X) == "pyarrow" and hasattr(X, "column_names")


def is_frame(X: Any) -> bool:
    """Whether it is a table in memory. A lazy polars frame has no shape."""
    in_memory = hasattr(type(X), "columns") and hasattr(type(X), "shape")
    return in_memory and library_of(X) in ("pandas", "polars", "pyarrow")


def holds_only_numbers(frame: Any) -> bool:
    return all(map(_NUMBER_TYPE.match, _type_names(frame)))


def column_names(X: Any) -> list[str] | None:
    if is_arrow_table(X):
        return list(X.column_names)
    names = list(X.columns) if hasattr(type(X), "columns") else []
    return names if names and all(isinstance(name, str) for name in names) else None


def features_reader(X: Any) -> Reader:
    library = library_of(X)
    if library == "polars" and hasattr(X, "collect"):
        raise InputError("X is a lazy polars frame. Collect it, or write it to a Parquet file.")
    if library == "dask":
        array = as_dask_array(X)
        return DaskSparseReader(array) if is_sparse(array._meta) else DaskReader(array)
    if isinstance(X, zarr.Array):
        return ZarrReader.of(X)
    if is_frame(X):
        return FrameReader(X)
    if is_sparse(X):
        return CsrReader.of_matrix(X)
    if np.ma.is_masked(X):
        row, *column = np.argwhere(np.ma.getmaskarray(X))[0].tolist()
        raise InputError(f"X{[row, *column]} is masked. Fill the masked values or drop their rows.")
    try:
        array = np.asarray(X)
    except ValueError:
        raise InputError("The rows of X differ in length. Give a table of numbers.") from None
    if not array.ndim:
        raise InputError(f"X is a {type(X).__name__}. Give a table of numbers, or the path of one.")
    return ArrayReader(array)


def labels_reader(y: Any, features: Reader) -> Reader:
    """Beside lazy features, labels must be able to reach the tasks that compute those."""
    if library_of(y) == "dask":
        if features.lazy:
            return DaskReader(y.to_dask_array(lengths=True) if _is_dask_frame(y) else y)
        y = y.compute()
    reader = ZarrReader.of(y) if isinstance(y, zarr.Array) else ArrayReader(_label_array(y))
    if features.lazy and not reader.portable:
        import dask.array

        return DaskReader(dask.array.from_array(reader.read(0, reader.shape[0]), 2**20, name=False))
    return reader


def weights_reader(weights: Any, features: Reader) -> Reader:
    """Weights come as labels do, or as one number for all the rows."""
    if library_of(weights) not in ("dask", "zarr"):
        try:
            weights = np.ma.filled(np.ma.asarray(weights, np.float64), np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"sample_weight must hold a number for each row ({error}).") from None
        if not weights.ndim:
            weights = np.broadcast_to(weights, features.shape[:1])
    return labels_reader(weights, features)


def groups_reader(groups: Any, n_rows: int) -> Reader:
    values = np.asarray(groups)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        remedy = "To name a column, use source(group=)" if values.ndim == 0 else "Give one for each"
        raise InputError(f"groups has shape {values.shape}, and X has {n_rows} rows. {remedy}.")
    return ArrayReader(values.ravel())


def as_dask_array(X: Any, lengths: bool = True) -> Any:
    if not hasattr(type(X), "ndim"):
        raise InputError(f"X is a {type(X).__name__}. Give a dask array or frame.")
    if hasattr(X, "columns"):
        X = X.astype(_common_dtype(X))
    return X.to_dask_array(lengths=lengths or None) if _is_dask_frame(X) else X


def _is_dask_frame(collection: Any) -> bool:
    return hasattr(collection, "to_dask_array")


def _label_array(y: Any) -> Array:
    if np.ma.is_masked(y):
        return np.asarray(np.ma.filled(y.astype(object), np.nan))
    # NumPy would turn a NaN in a list of text into the label "nan".
    labels = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if not labels.ndim:
        raise InputError(f"y is a {type(y).__name__}. Give an array with one label for each row.")
    return labels


class FrameReader(Reader):
    """A pandas, polars or Arrow table, turned into an array a block at a time.

    Each library casts its own columns, because Arrow has no sparse or 128-bit integer columns.
    """

    def __init__(self, frame: Any) -> None:
        self._frame, self._library = frame, library_of(frame)
        self.shape, self.dtype = frame.shape, _common_dtype(frame)

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        if self._library == "pandas":
            return np.asarray(self._frame.iloc[start:stop].astype(self.dtype))
        rows = self._frame[start:stop]
        if self._library == "polars":
            real = getattr(sys.modules["polars"], self.dtype.name.title())
            return np.asarray(rows.cast(real).to_numpy(order="c"))
        return np.column_stack([part.cast(self.dtype.name, safe=False) for part in rows.columns])


class DaskReader(Reader):
    """A dask array. Passes join its graph, so its chunks are computed where they are used."""

    portable = lazy = True

    def __init__(self, array: Any) -> None:
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        self._array, self.shape, self.dtype = array, tuple(map(int, array.shape)), array.dtype

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        return dense(self._array[start:stop].compute())

    def rows_touched(self, start: int, stop: int, wanted: int) -> int:
        return stop - start

    def graph(self, bounds: Array) -> tuple[Mapping[Any, Any], list[Any]]:
        spans = self._array.rechunk((tuple(np.diff(bounds).tolist()), *self.shape[1:]))
        keys = spans.__dask_keys__()
        graph = spans.__dask_optimize__(spans.__dask_graph__(), keys)
        return graph, [key[0] if isinstance(key, list) else key for key in keys]


def _type_names(frame: Any) -> list[str]:
    dtypes = list(frame.schema.types if is_arrow_table(frame) else frame.dtypes)
    names = {dtype: str(dtype) for dtype in set(dtypes)}  # NumPy is slow to spell one.
    return [names[dtype] for dtype in dtypes]


def _common_dtype(frame: Any) -> np.dtype[Any]:
    """Float32 if it holds every column exactly, or else float64. Nulls become NaN in either."""
    names = frame.column_names if is_arrow_table(frame) else frame.columns
    dtypes = _type_names(frame)
    for name, dtype in zip(names, dtypes, strict=True):
        if not _NUMBER_TYPE.match(dtype):
            raise InputError(
                f'Column "{name}" of X holds {dtype}, not numbers. Drop it, or pass encode="auto" '
                "with a pandas, polars or Arrow table."
            )
    return np.dtype(np.float32 if all(map(_NARROW_TYPE.match, dtypes)) else np.float64)
