"""Reads .npy files piece by piece. The pages of a memory map would count against the budget."""

import io
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO, Any, NamedTuple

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


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    offset: int
    """Where the values start."""


class NpyTable:
    """A matrix of numbers, or a vector of records with named fields."""

    def __init__(self, file: InputFile, memory: int, holds_labels: bool = False) -> None:
        self._file = file
        self._memory = memory
        shape, self._by_column, self._dtype, self._offset = read_header(file)
        fields = self._dtype.names
        if holds_labels and len(shape) == 1 and not fields:
            shape = (*shape, 1)
        plain = len(shape) == 2 and (self._dtype.kind in _NUMERIC_KINDS or holds_labels)
        if not (plain or (fields and len(shape) == 1)) or self._dtype.hasobject:
            remedy = "Save a matrix of numbers with a row for each example."
            if holds_labels:
                remedy = "Save a vector of numbers or text, as with y.astype(str)."
            elif len(shape) == 1:
                remedy += " If these are the labels, give their file with --labels."
            raise InputError(
                f"{file.name} holds an array of {self._dtype} with shape {shape}. {remedy}"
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
        chosen, fields, start = np.array(selection.features, int), self._dtype.names, 0
        for rows in read(step, advance):
            if not len(chosen):
                features = np.empty((len(rows), 0))
            elif fields:
                features = np.column_stack([self._numbers(rows, fields[p]) for p in chosen])
            else:
                features = rows[:, chosen]
            labels = None
            if selection.label is not None:
                labels = encode_labels(self._cells(rows, selection.label))
            cells = {position: self._cells(rows, position) for position in selection.cells}
            yield Batch(features, labels, partial(locate_row, self._file.name, start), cells=cells)
            start += len(rows)

    def _row_major(self, step: int, advance: Advance) -> Iterator[NDArray[Any]]:
        with opened_values(self._file, advance) as take:
            for start in range(0, self.n_rows, step):
                shape = (min(step, self.n_rows - start), *self._row_shape)
                yield take(math.prod(shape)).reshape(shape)

    def _column_major(self, step: int, advance: Advance) -> Iterator[NDArray[Any]]:
        with _seekable(self._file) as stored:
            for start in range(0, self.n_rows, step):
                shape = (min(step, self.n_rows - start), len(self.columns))
                rows = np.empty(shape, self._dtype.newbyteorder("="), order="F")
                for column in range(shape[1]):
                    stored.seek(self._offset + (column * self.n_rows + start) * rows.itemsize)
                    rows[:, column] = _values(self._file, stored.read, self._dtype, shape[0])
                advance(rows.nbytes)
                yield rows

    def _numbers(self, records: NDArray[Any], field: str) -> NDArray[Any]:
        if _kind(self._dtype[field]) is not Kind.NUMBERS:
            raise InputError(
                f"{self._file.name}: the field {field!r} holds {self._dtype[field]}, "
                "but numbers are needed. Convert it."
            )
        return records[field]

    def _cells(self, rows: NDArray[Any], position: int) -> pa.Array:
        cells = rows[self._dtype.names[position]] if self._dtype.names else rows[:, position]
        if cells.ndim > 1 or cells.dtype.kind in "cV":
            raise InputError(
                f"{self._file.name}: {self.columns.title(position)} has several values in each "
                "row, so it cannot be the label or a category. Name another field."
            )
        return pa.array(cells.astype(float) if cells.dtype.kind == "f" else cells)


@contextmanager
def opened_values(
    file: InputFile, advance: Advance = lambda _: None
) -> Iterator[Callable[[int], NDArray[Any]]]:
    """A function that gives the next values, in the order that they are stored."""
    header = read_header(file)
    with file.reader(advance) as read:
        read(header.offset)
        yield partial(_values, file, read, header.dtype)


@contextmanager
def _seekable(file: InputFile) -> Iterator[IO[bytes]]:
    """What is compressed or in an archive can go back only by starting again, so it is copied."""
    with file.stored() as stored:
        if file.system is not None and stored.read(len(NPY_MAGIC)) == NPY_MAGIC:
            yield stored
            return
    with TemporaryFile() as copy, file.reader() as read:
        copy.writelines(iter(partial(read, MIB), b""))
        yield copy


def _values(
    file: InputFile, read: Callable[[int], bytes], dtype: np.dtype[Any], count: int
) -> NDArray[Any]:
    data = read(int(count) * dtype.itemsize)
    if len(data) < int(count) * dtype.itemsize:
        raise DamageError(f"{file.name} ends before its rows do. Copy it again.")
    return np.frombuffer(data, dtype).astype(dtype.newbyteorder("="), copy=False)


def read_header(file: InputFile) -> Header:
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
    return Header(*header, start.tell())


def _kind(dtype: np.dtype[Any]) -> Kind:
    if dtype.kind == "V":
        return Kind.NESTED
    return Kind.NUMBERS if dtype.kind in _NUMERIC_KINDS else Kind.TEXT
