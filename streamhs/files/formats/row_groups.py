"""Streams the row groups of a Parquet file within a memory budget, however wide they are."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import pyarrow as pa

from streamhs.files.table import batch_rows
from streamhs.support.sizes import MIB

if TYPE_CHECKING:
    import pyarrow.parquet as pq

READ_BUFFER_BYTES = 32 * 1024

# The reader keeps a dictionary and a page for each open column, both stored and decoded.
# Writers aim for 1 MiB in each.
_OPEN_COLUMN_BYTES = 4 * MIB
# The metadata understates the size of dictionary-encoded text, so rows are capped too.
_MAX_BATCH_ROWS = 2**14


def read_row_group(
    file: "pq.ParquetFile", group: int, fields: Sequence[str], n_values: int, memory: int
) -> Iterator[dict[str, pa.Array]]:
    """Batches of rows that have `n_values` numbers each, as a column for each of `fields`."""
    metadata = file.metadata.row_group(group)
    sizes = _chunk_sizes(metadata, fields)
    stored_row_bytes = sum(map(sum, sizes.values())) // metadata.num_rows
    n_rows = min(batch_rows(max(n_values, stored_row_bytes // 8), memory), _MAX_BATCH_ROWS)
    readers = [
        file.iter_batches(n_rows, row_groups=[group], columns=strip, use_threads=False)
        for strip in _strips(sizes, memory // 4)
    ]
    with ExitStack() as files:
        if len(readers) > 1:
            readers = [_spooled(reader, files) for reader in readers]
        for pieces in zip(*readers, strict=True):
            yield {
                name: column
                for piece in pieces
                for name, column in zip(piece.schema.names, piece.columns, strict=True)
            }


def _chunk_sizes(group: "pq.RowGroupMetaData", fields: Sequence[str]) -> dict[str, list[int]]:
    """The uncompressed bytes of each column that is stored for a field."""
    sizes: dict[str, list[int]] = {name: [] for name in fields}
    for chunk in map(group.column, range(group.num_columns)):
        path = chunk.path_in_schema
        name = path if path in sizes else path.partition(".")[0]
        if name in sizes:
            sizes[name].append(chunk.total_uncompressed_size)
    return sizes


def _strips(sizes: dict[str, list[int]], budget: int) -> list[list[str]]:
    """Divide the fields into runs that can be open together."""
    strips: list[list[str]] = []
    spent = budget
    for name, chunks in sizes.items():
        cost = READ_BUFFER_BYTES + sum(min(3 * size, _OPEN_COLUMN_BYTES) for size in chunks)
        if spent + cost > budget:
            strips.append([])
            spent = 0
        strips[-1].append(name)
        spent += cost
    return strips


def _spooled(batches: Iterator[pa.RecordBatch], files: ExitStack) -> Iterator[pa.RecordBatch]:
    """The same batches, decoded now into a temporary file so that their reader can close."""
    spool = files.enter_context(TemporaryFile())  # noqa: SIM115
    first = next(batches)
    with pa.ipc.new_stream(spool, first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
    spool.seek(0)
    return (batch for batch in pa.ipc.open_stream(spool))
