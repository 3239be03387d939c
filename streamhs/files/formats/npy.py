"""Reads .npy files piece by piece. The pages of a memory map would count against the budget."""

import io
from collections.abc import Callable, Generator, Iterator
from functools import partial
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from streamhs.files.locations import InputFile
from streamhs.files.table import (
    Batch,
    Columns,
    Kind,
    Selection,
    batch_rows,
    check_width,
    locate_row,
)
from streamhs.files.text.cells import encode_labels
from streamhs.support.errors import DamageError, InputError
from streamhs.support.events import Advance
from streamhs.support.sizes import MIB

NPY_MAGIC = npy_format.MAGIC_PREFIX

_NUMERIC_KINDS = "biuf"


class NpyTable:
    """A matrix of numbers, or a vector of records with named fields."""

    def __init__(self, file: InputFile, memory: int) -> None:
        self._file = file
        self._memory = memory
        shape, self._by_column, self._dtype, self._offset = _read_header(file)
        fields = self._dtype.names
        plain = len(shape) == 2 and self._dtype.kind in _NUMERIC_KINDS
        if not (plain or (fields and len(shape) == 1)) or self._dtype.hasobject:
            raise InputError(
                f"{file.name} holds an array of {self._dtype} with shape {shape}. Save a matrix "
                "of numbers with a row for each example and the label as one of its columns."
            )
        self.n_rows, self._row_shape = shape[0], shape[1:]
        if fields:
            self.columns = Columns(file.name, [_kind(self._dtype[f]) for f in fields], fields)
        else:
            check_width(file.name, shape[1])
            self.columns = Columns(file.name, [Kind.NUMBERS] * shape[1])

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        width = max(len(self.columns), self._dtype.itemsize // 8)
        step = batch_rows(width, self._memory)
        read = self._column_major if self._by_column and self._row_shape else self._row_major
        chosen = np.array(selection.features)
        start = 0
        for rows in read(step, advance):
            if fields := self._dtype.names:
                features = np.column_stack([self._numbers(rows, fields[p]) for p in chosen])
            else:
                features = rows[:, chosen]
            labels = None
            if selection.label is not None:
                cells = rows[fields[selection.label]] if fields else rows[:, selection.label]
                labels = encode_labels(self._as_arrow(cells))
            yield Batch(features, labels, partial(locate_row, self._file.name, start))
            start += len(rows)

    def _row_major(self, step: int, advance: Advance) -> Iterator[NDArray[Any]]:
        with self._file.reader(advance) as read:
            read(self._offset)
            for start in range(0, self.n_rows, step):
                yield self._values(read, (min(step, self.n_rows - start), *self._row_shape))

    def _column_major(self, step: int, advance: Advance) -> Iterator[NDArray[Any]]:
        with self._file.stored() as stored:
            if stored.read(len(NPY_MAGIC)) != NPY_MAGIC:
                raise InputError(
                    f"{self._file.name} is compressed and in Fortran order, so its rows cannot "
                    "be streamed. Decompress it first."
                )
            for start in range(0, self.n_rows, step):
                shape = (min(step, self.n_rows - start), len(self.columns))
                rows = np.empty(shape, self._dtype.newbyteorder("="), order="F")
                for column in range(shape[1]):
                    stored.seek(self._offset + (column * self.n_rows + start) * rows.itemsize)
                    rows[:, column] = self._values(stored.read, shape[:1])
                advance(rows.nbytes)
                yield rows

    def _values(self, read: Callable[[int], bytes], shape: tuple[int, ...]) -> NDArray[Any]:
        n_bytes = int(np.prod(shape)) * self._dtype.itemsize
        data = read(n_bytes)
        if len(data) < n_bytes:
            raise DamageError(
                f"{self._file.name} ends before its {self.n_rows:,} rows do. Copy it again."
            )
        values = np.frombuffer(data, self._dtype).reshape(shape)
        return values.astype(self._dtype.newbyteorder("="), copy=False)

    def _numbers(self, records: NDArray[Any], field: str) -> NDArray[Any]:
        if _kind(self._dtype[field]) is not Kind.NUMBERS:
            raise InputError(
                f"{self._file.name}: the field {field!r} holds {self._dtype[field]}, "
                "but numbers are needed. Convert it."
            )
        return records[field]

    def _as_arrow(self, labels: NDArray[Any]) -> pa.Array:
        if labels.ndim > 1:
            raise InputError(
                f"{self._file.name}: the label has several values in each row. "
                "Name another field with --label."
            )
        return pa.array(labels.astype(float) if labels.dtype.kind == "f" else labels)


def _read_header(file: InputFile) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """The shape, whether it is in Fortran order, the dtype, and where the values start."""
    start = io.BytesIO(file.start(MIB))
    try:
        major, _ = npy_format.read_magic(start)
        if major == 1:
            header = npy_format.read_array_header_1_0(start, max_header_size=MIB)
        else:
            text = start.read(int.from_bytes(start.read(4), "little"))
            if major == 3:  # It is 2.0 in UTF-8, and NumPy has a public reader only for 2.0.
                text = text.decode().encode("ascii", "backslashreplace")
            as_2_0 = io.BytesIO(len(text).to_bytes(4, "little") + text)
            header = npy_format.read_array_header_2_0(as_2_0, max_header_size=6 * MIB)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise DamageError(f"{file.name} has a damaged header ({error}). Copy it again.") from None
    return *header, start.tell()


def _kind(dtype: np.dtype[Any]) -> Kind:
    if dtype.kind == "V":
        return Kind.NESTED
    return Kind.NUMBERS if dtype.kind in _NUMERIC_KINDS else Kind.TEXT
