"""Parses delimited text: straight to numbers where Arrow can, and cell by cell where it cannot."""

import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from streamhs.files.table import Batch, Columns, Kind, Selection, check_budget
from streamhs.files.text.cells import (
    NumberStyle,
    check_watched,
    encode_labels,
    is_missing,
    is_numeral,
    parse_numbers,
)
from streamhs.files.text.dialect import Dialect, Record
from streamhs.files.text.lines import QUOTE_REMEDY, TextFile, TextPiece
from streamhs.support.errors import InputError
from streamhs.support.events import Advance, warn
from streamhs.support.wording import counted

_PIECES_AHEAD = 4
# What Arrow's converters and builders take for each column of a piece, however short.
_COLUMN_BYTES = 10_000

# Arrow builds a trie of these for every column of every piece, so rarer ones are parsed as text.
_USUAL_NULLS = ["", "NA", "?"]
# Where no number or label marks a line as a row, prose could fit this few times by chance.
_CHANCE_ROWS = 10


@dataclass
class DelimitedTable:
    """A text file whose layout is known."""

    file: TextFile
    columns: Columns
    dialect: Dialect
    style: NumberStyle
    first_line: int
    has_typed_labels: bool = False
    is_ragged: bool = False
    """Whether a row may lack its last cells, or have more than the header."""

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        memory, n_columns = self.file.memory, len(self.columns)
        check_budget(self.file.name, n_columns, _COLUMN_BYTES, memory)
        n_ahead = max(1, min(_PIECES_AHEAD, memory // (2 * _COLUMN_BYTES * n_columns)))
        parser = _PieceParser(self, selection)
        pieces = self.file.pieces(advance, self.first_line, self.dialect.rows_end)
        # Arrow's own streaming reader parses on one thread, and cannot retry a single piece.
        with closing(pieces), ThreadPoolExecutor(min(n_ahead, os.cpu_count() or 1)) as pool:
            pending: deque[Future[Batch | None]] = deque()
            while True:
                for piece in islice(pieces, n_ahead - len(pending)):
                    pending.append(pool.submit(parser.parse, piece))
                if not pending:
                    break
                if batch := pending.popleft().result():
                    yield batch
        if swallowed := parser.swallowed:
            warn(
                f"{self.file.name}, line {min(swallowed)}: a quoted value takes in the next lines, "
                f"which look like rows, so {counted(sum(swallowed.values()), 'row')} of the file "
                f"may be lost. {QUOTE_REMEDY}"
            )


class _PieceParser:
    """Turns pieces of one file into batches. Any thread may call it."""

    def __init__(self, table: DelimitedTable, selection: Selection) -> None:
        self._file = table.file.name
        self._columns = table.columns
        self._dialect = table.dialect
        self._style = table.style
        self._is_ragged = table.is_ragged
        self._label_decimal = "." if table.has_typed_labels else table.style.decimal
        self._selection = selection
        self.swallowed: dict[int, int] = {}
        """How many rows seem to lie within a quoted value, by the line where it starts."""
        self._keys = [str(position) for position in range(len(table.columns))]
        self._feature_keys = [self._keys[position] for position in selection.features]
        texts = {
            p for p in (selection.label, *selection.watched, *selection.cells) if p is not None
        }
        self._can_be_typed = bool(selection.features) and texts.isdisjoint(selection.features)
        types = dict.fromkeys(self._feature_keys, pa.float64())
        types |= {self._keys[position]: pa.string() for position in texts}
        self._typed = csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=_USUAL_NULLS,
            decimal_point=table.style.decimal,
            check_utf8=False,
        )

    def parse(self, piece: TextPiece) -> Batch | None:
        piece = replace(piece, text=self._dialect.tidy(piece.text))
        if not piece.text or piece.text.isspace():
            return None
        typed = self._parse_typed(piece) if self._can_be_typed else None
        cells, features = typed or self._parse_as_text(piece)
        if not len(features):
            return None
        for position in self._selection.watched:
            column = cells[self._keys[position]].combine_chunks()
            check_watched(column, self._columns, position)
        labels = None
        if self._selection.label is not None:
            column = cells[self._keys[self._selection.label]].combine_chunks()
            labels = encode_labels(column, self._label_decimal)
        texts = {p: cells[self._keys[p]].combine_chunks() for p in self._selection.cells}
        return Batch(features, labels, partial(self._locate, piece), cells=texts)

    def _parse_typed(self, piece: TextPiece) -> tuple[pa.Table, NDArray[Any]] | None:
        try:
            cells = self._read(piece, self._typed)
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

    def _parse_as_text(self, piece: TextPiece) -> tuple[pa.Table, NDArray[Any]]:
        types = dict.fromkeys(self._keys, pa.string())
        as_text = csv.ConvertOptions(column_types=types, null_values=[])
        try:
            cells = self._read(piece, as_text, self._skip_if_blank)
        except pa.ArrowInvalid as error:
            rows = [record.cells + [""] * len(self._keys) for record in self._checked_rows(piece)]
            if not self._is_ragged:
                raise InputError(
                    f"{self._file}: the lines from {piece.first_line} on are not a table ({error})."
                ) from None
            cells = pa.table({key: [row[int(key)] for row in rows] for key in self._keys})
        if len(self._keys) == 1 and self._selection.cells:
            # Arrow skips empty lines. `""` is how pandas writes a row whose only text is empty.
            cells = cells.filter(pc.invert(pc.utf8_is_space(cells.column(0))))
        else:
            cells = _without_blank_rows(cells)
        positions = self._selection.features

        def place(row: int, feature: int) -> str:
            return f"{self._locate(piece, row)}, {self._columns.title(positions[feature])}"

        texts = [cells.column(position).combine_chunks() for position in positions]
        numbers = parse_numbers(texts, self._style, place) if texts else np.empty((len(cells), 0))
        return cells, numbers

    def _read(
        self, piece: TextPiece, convert: csv.ConvertOptions, on_ragged: Any = None
    ) -> pa.Table:
        cells = csv.read_csv(
            pa.BufferReader(piece.text),
            csv.ReadOptions(
                column_names=self._keys, use_threads=False, block_size=len(piece.text) + 1
            ),
            csv.ParseOptions(
                delimiter=self._dialect.separator,
                quote_char=self._dialect.quote or False,
                escape_char=self._dialect.escape or False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            convert,
        )
        # Arrow lets a quote that is never closed swallow the rest of the piece.
        quote = self._dialect.quote.encode()
        if cells.num_rows < piece.n_lines and quote and quote in piece.text:
            lines = piece.lines()
            if cells.num_rows < sum(1 for line in lines if line.strip()):
                self._find_swallowed(self._checked_rows(piece), lines, piece.first_line)
        return cells

    def _skip_if_blank(self, row: Any) -> str:
        cells = row.text.replace(2 * self._dialect.quote, "").split(self._dialect.separator)
        return "error" if any(cell.strip() for cell in cells) else "skip"

    def _checked_rows(self, piece: TextPiece) -> list[Record]:
        """Raise for the first row with an open quote or the wrong number of fields."""
        records, quote = [], self._dialect.quote
        for record in self._dialect.records(piece.text, piece.first_line, strict=True):
            if len(record.cells) != len(self._keys) and not self._is_ragged:
                line = piece.lines()[record.line - piece.first_line].decode()
                raise InputError(
                    f"{self._file}, line {record.line}: {counted(len(record.cells), 'field')}, "
                    f"where the other rows have {len(self._keys)}. Fix or delete the line, "
                    f"and quote values that hold the separator {self._dialect.separator!r}."
                    + (f" {QUOTE_REMEDY}" if quote and quote in line else "")
                )
            records.append(record)
        return records

    def _find_swallowed(self, records: list[Record], lines: list[bytes], first_line: int) -> None:
        """Two stray quotes, as in `"Best buy` and later `27"`, make one value of all between."""
        separator, width, label = self._dialect.separator, len(self._keys), self._selection.label
        numeric = [p for p, kind in enumerate(self._columns.kinds) if kind is Kind.NUMBERS]
        labels = set() if label is None else {record.cells[label] for record in records}

        def is_row(line: bytes) -> bool:
            cells = line.decode().split(separator)
            return (
                len(cells) == width
                and (label is None or cells[label].strip(self._dialect.quote) in labels)
                and all(is_numeral(cells[p]) or is_missing(cells[p]) for p in numeric)
            )

        fewest, mark = 2 if numeric or labels else _CHANCE_ROWS, separator.encode()
        starts = [record.line - first_line for record in records]
        for start, stop in pairwise([*starts, len(lines)]):
            if stop - start >= fewest and lines[start].count(mark) == width - 1:
                own = [line for line in lines[start:stop] if line.strip(mark + b" ")]
                if (n_rows := sum(map(is_row, own))) >= max(fewest, len(own) / 2):
                    self.swallowed[first_line + start] = n_rows - 1

    def _locate(self, piece: TextPiece, row: int) -> str:
        records = self._dialect.records(piece.text, piece.first_line)
        return f"{self._file}, line {next(islice(records, row, None)).line}"


def _without_blank_rows(cells: pa.Table) -> pa.Table:
    filled = np.zeros(cells.num_rows, bool)
    for column in cells.itercolumns():
        filled |= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0
        if filled.all():
            return cells
    return cells.filter(filled)
