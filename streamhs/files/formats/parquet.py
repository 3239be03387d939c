"""Reads Parquet."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from streamhs.files.columns.arrow_types import decoded, is_list, is_number
from streamhs.files.formats.arrow_table import SAMPLE_ROWS, ArrowTable, Piece, arrow_errors
from streamhs.files.formats.row_groups import READ_BUFFER_BYTES, read_row_group
from streamhs.files.locations import PARQUET_MAGIC, InputFile
from streamhs.files.table import locate_row
from streamhs.support.errors import BudgetError
from streamhs.support.events import Advance
from streamhs.support.sizes import format_size

if TYPE_CHECKING:
    import pyarrow.parquet as pq

# Arrow holds the whole footer: 1 kB for each column of each row group, from 50 to 100 stored bytes.
_FOOTER_GROWTH = 20
_FOOTER_SHARE = 0.8
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetTable(ArrowTable):
    """One file's columns, followed by those in its path, such as `year=2024`."""

    def __init__(self, file: InputFile, memory: int) -> None:
        self._file = file
        self._memory = memory - _footer_memory(file, memory)
        with self._opened() as parquet:
            self.n_rows: int = parquet.metadata.num_rows
            schema = parquet.schema_arrow
            self._partition = {
                name: pa.scalar(None if value == _NULL_PARTITION else value, pa.string())
                for name, value in file.partition.items()
                if name not in schema.names
            }
            samples = [_first_cells(parquet, field) for field in schema]
        samples += [pa.repeat(value, 1) for value in self._partition.values()]
        self._names = [*schema.names, *self._partition]
        self.lists = {p for p, sample in enumerate(samples) if is_list(decoded(sample).type)}
        super().__init__(file.name, self._names, samples, schema)

    def pieces(self, positions: Sequence[int], advance: Advance) -> Generator[Piece]:
        fields, size, start = [self._names[p] for p in positions], self._file.size, 0
        stored = [name for name in fields if name not in self._partition] or self._names[:1]
        with self._opened() as parquet:
            for group in _filled_groups(parquet):
                for cells in read_row_group(parquet, group, stored, self.n_values, self._memory):
                    n_rows = len(cells[stored[0]])
                    cells |= {name: pa.repeat(v, n_rows) for name, v in self._partition.items()}
                    advance(size * (start + n_rows) // self.n_rows - size * start // self.n_rows)
                    yield [cells[f] for f in fields], partial(locate_row, self._file.name, start)
                    start += n_rows

    @contextmanager
    def _opened(self) -> Iterator["pq.ParquetFile"]:
        import pyarrow.parquet as pq  # Slow to import, and other formats never need it.

        with self._file.stored() as stored, arrow_errors(self._file.name, "Parquet"):
            yield pq.ParquetFile(
                stored,
                buffer_size=READ_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )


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


def _filled_groups(parquet: "pq.ParquetFile") -> list[int]:
    return [g for g in range(parquet.num_row_groups) if parquet.metadata.row_group(g).num_rows]


def _first_cells(parquet: "pq.ParquetFile", field: pa.Field) -> pa.Array:
    if is_number(field.type) or not parquet.metadata.num_rows:
        return pa.nulls(0, field.type)
    batches = parquet.iter_batches(
        SAMPLE_ROWS, _filled_groups(parquet), columns=[field.name], use_threads=False
    )
    return next(batches).column(0)
