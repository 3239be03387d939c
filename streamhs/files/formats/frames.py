"""Reads a pandas, polars or Arrow table as a file is read, a slice at a time."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from streamhs.files.columns.arrow_types import from_objects
from streamhs.files.formats.arrow_table import SAMPLE_ROWS, ArrowTable, Piece
from streamhs.files.table import Kind, batch_rows, locate_row
from streamhs.support.errors import InputError
from streamhs.support.events import Advance


class FrameTable(ArrowTable):
    """It stands for a file too, whose `size` is its rows."""

    name = "X"

    def __init__(self, frame: Any, memory: int) -> None:
        import narwhals as nw  # Slow to import, and files never need it.

        try:
            self._frame = nw.from_native(frame, eager_only=True)
        except nw.exceptions.DuplicateError:
            raise InputError("X has two columns of one name. Rename one.") from None
        self._memory, self.size = memory, len(self._frame)
        names = self._frame.columns
        samples = self._slice(0, SAMPLE_ROWS, range(len(names)))
        self._row_bytes = sum(sample.nbytes // max(len(sample), 1) for sample in samples)
        has_header = any(isinstance(name, str) for name in names)
        super().__init__(self.name, list(map(str, names)) if has_header else None, samples)
        self.columns = replace(self.columns, is_frame=True)

    @property
    def has_vectors(self) -> bool:
        return bool(self.columns.vectors) or Kind.SHORTENED in self.columns.kinds

    def pieces(self, positions: Sequence[int], advance: Advance) -> Generator[Piece]:
        step = batch_rows(max(self.n_values, self._row_bytes // 2), self._memory)
        for start in range(0, self.size, step):
            yield self._slice(start, step, positions), partial(locate_row, self.name, start)
            advance(min(step, self.size - start))

    def _slice(self, start: int, n_rows: int, positions: Sequence[int]) -> list[pa.Array]:
        rows, names = self._frame, self._frame.columns
        rows = rows[start : start + n_rows] if start or n_rows < self.size else rows
        return [as_arrow(rows.get_column(names[position])) for position in positions]


def as_arrow(series: Any) -> pa.Array:
    try:
        cells = series.to_arrow()
    except (pa.ArrowException, TypeError, OverflowError):  # pandas' mixed and sparse columns.
        pairs = zip(series.to_list(), series.is_null().to_list(), strict=True)
        return from_objects([None if is_null else value for value, is_null in pairs])
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
