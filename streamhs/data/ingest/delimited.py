"""Reads CSV and its relatives: typed parsing for clean blocks, and a careful look at the rest."""

import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from streamhs.data.ingest.cells import (
    MISSING_NUMBERS,
    NumberStyle,
    check_watched,
    encode_labels,
    parse_numbers,
)
from streamhs.data.ingest.dialect import Dialect, OpenQuoteError
from streamhs.data.ingest.lines import Block, block_bytes, read_blocks
from streamhs.data.ingest.sources import Source
from streamhs.data.ingest.table import Batch, Columns, Selection, counted
from streamhs.errors import BudgetError, InputError
from streamhs.events import Advance
from streamhs.sizes import format_size

_BLOCKS_AHEAD = 4
# What Arrow's converters and builders take for each column of a block, however short.
_COLUMN_BYTES = 4096

_NULL_SPELLINGS = sorted(
    {spell(cell) for cell in MISSING_NUMBERS for spell in (str.lower, str.upper, str.title)}
)


@dataclass
class DelimitedTable:
    """A text file whose layout is known."""

    source: Source
    columns: Columns
    dialect: Dialect
    style: NumberStyle
    first_line: int
    memory: int

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        n_ahead = self._blocks_ahead()
        parser = _BlockParser(self, selection)
        blocks = read_blocks(
            self.source,
            block_bytes(self.memory),
            self.memory,
            first_line=self.first_line,
            quote=self.dialect.quote.encode(),
            advance=advance,
        )
        # Arrow's own streaming reader parses on one thread, and cannot retry a single block.
        with closing(blocks), ThreadPoolExecutor(min(n_ahead, os.cpu_count() or 1)) as pool:
            pending: deque[Future[Batch | None]] = deque()
            while True:
                for block in islice(blocks, n_ahead - len(pending)):
                    pending.append(pool.submit(parser.parse, block))
                if not pending:
                    return
                if batch := pending.popleft().result():
                    yield batch

    def _blocks_ahead(self) -> int:
        need = 2 * _COLUMN_BYTES * len(self.columns)
        if need > self.memory:
            raise BudgetError(
                f"{self.source.name} has {len(self.columns):,} columns, which take "
                f"{format_size(need)} to parse, and memory is {format_size(self.memory)}. "
                "Raise --memory, or save the table as .npy."
            )
        return max(1, min(_BLOCKS_AHEAD, self.memory // (2 * need)))


class _BlockParser:
    """Turns blocks of one file into batches. Any thread may call it."""

    def __init__(self, table: DelimitedTable, selection: Selection) -> None:
        self._file = table.source.name
        self._columns = table.columns
        self._dialect = table.dialect
        self._style = table.style
        self._selection = selection
        self._keys = [str(position) for position in range(len(table.columns))]
        self._feature_keys = [self._keys[position] for position in selection.features]
        texts = [p for p in (selection.label, *selection.watched) if p is not None]
        types = dict.fromkeys(self._feature_keys, pa.float64())
        types |= {self._keys[position]: pa.string() for position in texts}
        self._typed = csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=_NULL_SPELLINGS,
            decimal_point=table.style.decimal,
            check_utf8=False,
        )

    def parse(self, block: Block) -> Batch | None:
        block = replace(block, text=self._dialect.tidy(block.text))
        if not block.text or block.text.isspace():
            return None
        cells, features = self._parse_clean(block) or self._parse_carefully(block)
        if not len(features):
            return None
        for position in self._selection.watched:
            column = cells[self._keys[position]].combine_chunks()
            check_watched(column, self._columns, position)
        labels = None
        if self._selection.label is not None:
            column = cells[self._keys[self._selection.label]].combine_chunks()
            labels = encode_labels(column, self._style.decimal)
        return Batch(features, labels, partial(self._locate, block))

    def _parse_clean(self, block: Block) -> tuple[pa.Table, NDArray[Any]] | None:
        try:
            cells = self._read(block, self._typed)
        except pa.ArrowInvalid:
            return None
        if not cells.num_rows:
            return None
        (numbers,) = cells.select(self._feature_keys).combine_chunks().to_batches()
        features = np.asarray(numbers.to_tensor(null_to_nan=True, row_major=False))
        # Only the text of all columns can tell a blank row from one whose features are missing.
        if numbers.column(0).null_count and np.isnan(features).all(axis=1).any():
            return None
        return cells, features

    def _parse_carefully(self, block: Block) -> tuple[pa.Table, NDArray[Any]]:
        as_text = csv.ConvertOptions(column_types=dict.fromkeys(self._keys, pa.string()))
        try:
            cells = self._read(block, as_text, self._skip_if_blank)
        except pa.ArrowInvalid as error:
            self._check_rows(block)
            raise InputError(
                f"{self._file}: the lines from {block.first_line} on are not a table ({error})."
            ) from None
        filled = (pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in cells.columns)
        cells = cells.filter(reduce(pc.or_, filled))
        features = np.empty((cells.num_rows, len(self._feature_keys)), order="F")
        for index, position in enumerate(self._selection.features):
            features[:, index] = parse_numbers(
                cells.column(position).combine_chunks(),
                self._style,
                self._columns.title(position),
                partial(self._locate, block),
            )
        return cells, features

    def _read(self, block: Block, convert: csv.ConvertOptions, on_ragged: Any = None) -> pa.Table:
        cells = csv.read_csv(
            pa.BufferReader(block.text),
            csv.ReadOptions(
                column_names=self._keys, use_threads=False, block_size=len(block.text) + 1
            ),
            csv.ParseOptions(
                delimiter=self._dialect.separator,
                quote_char=self._dialect.quote,
                escape_char=self._dialect.escape or False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            convert,
        )
        # Arrow lets a quote that is never closed swallow the rest of the block.
        if (
            cells.num_rows < block.n_lines
            and self._dialect.quote.encode() in block.text
            and cells.num_rows < sum(1 for line in block.lines() if line.strip())
        ):
            self._check_rows(block)
        return cells

    def _skip_if_blank(self, row: Any) -> str:
        cells = row.text.replace(2 * self._dialect.quote, "").split(self._dialect.separator)
        return "error" if any(cell.strip() for cell in cells) else "skip"

    def _check_rows(self, block: Block) -> None:
        """Raise for the first row with an open quote or the wrong number of fields."""
        try:
            for record in self._dialect.records(block.text, block.first_line, strict=True):
                if len(record.cells) != len(self._keys):
                    raise InputError(
                        f"{self._file}, line {record.line}: {counted(len(record.cells), 'field')}, "
                        f"where the other rows have {len(self._keys)}. Fix or delete the line, "
                        f"and quote values that hold the separator {self._dialect.separator!r}."
                    )
        except OpenQuoteError as error:
            raise InputError(
                f"{self._file}, line {error.line}: a quote is not closed where its value ends. "
                "Close it, and double any quote within a value."
            ) from None

    def _locate(self, block: Block, row: int) -> str:
        records = self._dialect.records(block.text, block.first_line)
        return f"{self._file}, line {next(islice(records, row, None)).line}"
