"""Reads Parquet. A list of numbers, such as an embedding, is a column for each item."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from streamhs.files.formats.row_groups import READ_BUFFER_BYTES, read_row_group
from streamhs.files.locations import PARQUET_MAGIC, InputFile
from streamhs.files.table import (
    Batch,
    Columns,
    Kind,
    Locate,
    Selection,
    check_width,
    is_saved_index,
    locate_row,
)
from streamhs.files.text.cells import (
    as_floats,
    check_watched,
    encode_labels,
    kind_of,
    parse_column,
)
from streamhs.support.errors import BudgetError, DamageError, InputError
from streamhs.support.events import Advance
from streamhs.support.sizes import format_size
from streamhs.support.wording import quoted

_SAMPLE_ROWS = 256
# Arrow holds the whole footer: 1 kB for each column of each row group, from 50 to 100 stored bytes.
_FOOTER_GROWTH = 20
_FOOTER_SHARE = 0.8
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Cells = dict[str, pa.Array]


@dataclass(frozen=True)
class _Origin:
    """Where a column comes from."""

    field: str
    item: int | None = None
    n_items: int = 1


class ParquetTable:
    """One file's columns, followed by those in its path, such as `year=2024`."""

    def __init__(self, file: InputFile, memory: int) -> None:
        self._file = file
        self._origins: list[_Origin] = []
        kinds: list[Kind] = []
        self._memory = memory - _footer_memory(file, memory)
        with self._opened() as parquet:
            self.n_rows: int = parquet.metadata.num_rows
            self._schema = parquet.schema_arrow
            self._partition = {
                name: None if value == _NULL_PARTITION else value
                for name, value in file.partition.items()
                if name not in self._schema.names
            }
            if len(set(self._schema.names)) < len(self._schema):
                raise InputError(f"{file.name} has two columns of one name. Rename one.")
            row_names = (self._schema.pandas_metadata or {}).get("index_columns", [])
            for field in self._schema:
                kind, n_items = self._inspect(parquet, field)
                check_width(file.name, len(kinds) + (n_items or 1))
                items = [None] if n_items is None else range(n_items)
                self._origins += [_Origin(field.name, item, len(items)) for item in items]
                is_index = field.name in row_names or is_saved_index(field.name)
                kinds += [Kind.ROW_NAMES if is_index else kind] * len(items)
        self._origins += map(_Origin, self._partition)
        kinds += [kind_of([value or ""]) for value in self._partition.values()]
        names = [o.field if o.item is None else f"{o.field}[{o.item}]" for o in self._origins]
        self.columns = Columns(file.name, kinds, names)

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        watched = [p for p in selection.watched if self._may_hide_numbers(self._origins[p].field)]
        used = [p for p in (*selection.features, selection.label, *watched) if p is not None]
        fields = list(dict.fromkeys(self._origins[position].field for position in used))
        start = 0
        for cells in self._read(fields):
            n_rows = len(cells[fields[0]])
            locate = partial(locate_row, self._file.name, start)
            for position in watched:
                check_watched(
                    _as_text(cells[self._origins[position].field]), self.columns, position
                )
            features = self._features(cells, selection.features, locate)
            labels = None
            if selection.label is not None:
                labels = encode_labels(self._label_cells(cells, selection.label))
            size = self._file.size
            advance(size * (start + n_rows) // self.n_rows - size * start // self.n_rows)
            yield Batch(features, labels, locate)
            start += n_rows

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with self._file.stored() as stored:
            try:
                yield pq.ParquetFile(
                    stored,
                    buffer_size=READ_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            except (pa.ArrowException, OSError) as error:
                # Arrow reports corrupt pages as OSError, but with no error number.
                if getattr(error, "errno", None):
                    raise
                raise DamageError(
                    f"{self._file.name} is not a whole, readable Parquet file "
                    f"({str(error).strip()}). Copy or export it again."
                ) from None

    def _read(self, fields: Sequence[str]) -> Iterator[Cells]:
        stored = [name for name in fields if name not in self._partition] or self._schema.names[:1]
        with self._opened() as parquet:
            for group in _filled_groups(parquet):
                for cells in read_row_group(
                    parquet, group, stored, len(self.columns), self._memory
                ):
                    length = len(cells[stored[0]])
                    for name, value in self._partition.items():
                        cells[name] = pa.repeat(pa.scalar(value, pa.string()), length)
                    yield {name: _decoded(column) for name, column in cells.items()}

    def _inspect(self, parquet: pq.ParquetFile, field: pa.Field) -> tuple[Kind, int | None]:
        """A field's kind, and its length if it is a list of numbers."""
        plain = _plain_type(field.type)
        if _is_number(plain):
            return Kind.NUMBERS, None
        if pa.types.is_null(plain) or not self.n_rows:
            return Kind.EMPTY, None
        if _is_text(plain):
            cells = _as_text(_first_cells(parquet, field.name)).drop_null()
            return kind_of(cells.to_pylist()), None
        if _is_list(plain) and _is_number(plain.value_type):
            lengths = pc.list_value_length(_first_cells(parquet, field.name)).drop_null()
            # Lists of many lengths are tokens or tags. A few odd lengths are errors, found later.
            usual = pc.mode(lengths).to_pylist()
            if usual and usual[0]["mode"] and usual[0]["count"] >= 0.75 * len(lengths):
                return Kind.NUMBERS, usual[0]["mode"]
        return Kind.NESTED if pa.types.is_nested(plain) else Kind.TEXT, None

    def _may_hide_numbers(self, name: str) -> bool:
        return name not in self._partition and _is_text(_plain_type(self._schema.field(name).type))

    def _features(self, cells: Cells, positions: Sequence[int], locate: Locate) -> NDArray[Any]:
        pieces = []
        for name, run in groupby(positions, key=lambda position: self._origins[position].field):
            chosen = list(run)
            origin = self._origins[chosen[0]]
            if origin.item is None:
                pieces.append(self._numbers(cells[name], chosen[0], locate)[None])
            else:
                items = np.array([self._origins[position].item for position in chosen])
                pieces.append(_items(cells[name], origin, locate).T[items])
        return np.concatenate(pieces).T

    def _numbers(self, cells: pa.Array, position: int, locate: Locate) -> NDArray[Any]:
        title = self.columns.title(position)
        if _is_text(cells.type):
            return parse_column(_as_text(cells), lambda row: f"{locate(row)}, {title}")
        if _is_number(cells.type) or pa.types.is_null(cells.type):
            return _as_numbers(cells)
        raise InputError(
            f"{self._file.name}, {title}: it holds {cells.type}, but numbers are needed. "
            "Convert it."
        )

    def _label_cells(self, cells: Cells, position: int) -> pa.Array:
        column = cells[self._origins[position].field]
        if pa.types.is_nested(column.type):
            raise InputError(
                f"{self._file.name}: {self.columns.title(position)} belongs to a list or a "
                "record, and cannot be the label. Name the label column with --label."
            )
        return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


def _footer_memory(file: InputFile, memory: int) -> int:
    """What the parsed footer may take. Its stored size tells that before Arrow parses it."""
    with file.stored() as stored:
        stored.seek(max(file.size - 8, 0))
        tail = stored.read(8)
    size = int.from_bytes(tail[:4], "little")
    if tail[4:] != PARQUET_MAGIC or size > file.size:
        return 0  # Arrow will report the damage.
    if (need := math.ceil(size * _FOOTER_GROWTH / _FOOTER_SHARE)) > memory:
        raise BudgetError(
            f"{file.name} has so many columns and row groups that its metadata needs a memory of "
            f"{format_size(need)}, and memory is {format_size(memory)}. Raise --memory, or write "
            "the file with fewer, larger row groups."
        )
    return size * _FOOTER_GROWTH


def _filled_groups(parquet: pq.ParquetFile) -> list[int]:
    return [g for g in range(parquet.num_row_groups) if parquet.metadata.row_group(g).num_rows]


def _first_cells(parquet: pq.ParquetFile, name: str) -> pa.Array:
    groups = _filled_groups(parquet)
    batch = next(parquet.iter_batches(_SAMPLE_ROWS, groups, columns=[name], use_threads=False))
    return _decoded(batch.column(name))


def _items(lists: pa.Array, origin: _Origin, locate: Locate) -> NDArray[Any]:
    """A column of lists as a matrix, with a row of NaN for a missing list."""
    lengths = pc.list_value_length(lists)
    row = pc.index(pc.not_equal(lengths, origin.n_items), True).as_py()
    if row >= 0:
        raise InputError(
            f"{locate(row)}, column {quoted(origin.field)}: a list of length {lengths[row]}, "
            f"where the other rows have {origin.n_items}. Fix the row."
        )
    present = _as_numbers(lists.flatten()).reshape(-1, origin.n_items)
    if not lists.null_count:
        return present
    items = np.full((len(lists), origin.n_items), np.nan)
    items[lists.is_valid().to_numpy(False)] = present
    return items


def _as_numbers(values: pa.Array) -> NDArray[Any]:
    return np.asarray(values.to_numpy(False)) if values.type == pa.float32() else as_floats(values)


def _as_text(cells: pa.Array) -> pa.Array:
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        # Images and hashes: only that they are not numbers matters.
        return pa.array([value and value[:32].decode(errors="replace") for value in cells.tolist()])


def _decoded(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.ExtensionArray):
        return cells.storage
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _plain_type(stored: pa.DataType) -> pa.DataType:
    return _decoded(pa.nulls(0, stored)).type


def _is_number(plain: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(plain) for test in tests)


def _is_text(plain: pa.DataType) -> bool:
    return plain in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())


def _is_list(plain: pa.DataType) -> bool:
    return isinstance(plain, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
