"""Reads Arrow IPC, as a file (which is Feather too) or as a stream."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial

import pyarrow as pa

from streamhs.files.formats.arrow_table import SAMPLE_ROWS, ArrowTable, Piece, arrow_errors
from streamhs.files.locations import InputFile
from streamhs.files.table import batch_rows, locate_row
from streamhs.support.errors import BudgetError
from streamhs.support.events import Advance, warn
from streamhs.support.sizes import format_size

_STREAM_MAGIC = b"\xff\xff\xff\xff"
IPC_MAGIC = b"ARROW1", _STREAM_MAGIC
_STREAM_END = _STREAM_MAGIC + bytes(4)

# A record batch is held as it is stored and as it is decoded, and so is the one before it.
_BATCHES_IN_BUDGET = 4


def open_ipc(file: InputFile, memory: int) -> ArrowTable | None:
    """The file as a table, or None if it has no rows."""
    with closing(_record_batches(file, memory, lambda _: None)) as batches:
        first = next(batches, None)
    return None if first is None else _IpcTable(file, memory, first)


class _IpcTable(ArrowTable):
    def __init__(self, file: InputFile, memory: int, first: pa.RecordBatch) -> None:
        self._file, self._memory = file, memory
        samples = first[:SAMPLE_ROWS].columns
        super().__init__(file.name, first.schema.names, samples, first.schema)

    def pieces(self, positions: Sequence[int], advance: Advance) -> Generator[Piece]:
        start = 0
        with closing(_record_batches(self._file, self._memory, advance)) as batches:
            for batch in batches:
                n_values = max(self.n_values, batch.nbytes // len(batch) // 8)
                step = batch_rows(n_values, self._memory)
                for row in range(0, len(batch), step):
                    arrays = batch.select(positions).slice(row, step).columns
                    yield arrays, partial(locate_row, self._file.name, start + row)
                start += len(batch)
        with self._file.stored() as stored:
            is_stream = stored.read(len(_STREAM_MAGIC)) == _STREAM_MAGIC
            stored.seek(self._file.size - len(_STREAM_END))
            if is_stream and stored.read() != _STREAM_END:
                warn(
                    f"{self._file.name} lacks the mark that ends an Arrow stream, so it may be cut "
                    f"short after its {start:,} rows. Check that its writer finished."
                )


def _record_batches(file: InputFile, memory: int, advance: Advance) -> Generator[pa.RecordBatch]:
    with file.stored() as stored, arrow_errors(file.name, "Arrow"):
        batches: Iterator[pa.RecordBatch]
        if file.start(len(_STREAM_MAGIC)) == _STREAM_MAGIC:
            batches = pa.ipc.open_stream(stored)
        else:
            reader = pa.ipc.open_file(stored)
            _check_batch_size(file, file.size // max(reader.num_record_batches, 1), memory)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        done = 0
        for batch in filter(len, batches):
            batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash on them.
            _check_batch_size(file, batch.nbytes, memory)
            advance(stored.tell() - done)
            done = stored.tell()
            yield batch


def _check_batch_size(file: InputFile, n_bytes: int, memory: int) -> None:
    if (need := n_bytes * _BATCHES_IN_BUDGET) > memory:
        raise BudgetError(
            f"{file.name} has record batches of {format_size(n_bytes)}, which need a memory of "
            f"{format_size(need)}, and memory is {format_size(memory)}. Raise --memory, or write "
            "the file in smaller batches or as Parquet."
        )
