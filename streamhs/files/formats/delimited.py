"""Opens delimited text: data of unknown layout, a list of labels, or a sheet."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice, product

import pyarrow as pa

from streamhs.files.columns.vectors import is_shortened, vector_length
from streamhs.files.options import ReadOptions
from streamhs.files.table import LABEL_NAMES, Columns, Kind, check_width, is_saved_index
from streamhs.files.text.cells import NumberStyle, has_codes, is_numeral, is_vector, kind_of
from streamhs.files.text.dialect import (
    Dialect,
    Record,
    sniff_dialect,
    sniff_number_style,
    usual_width,
)
from streamhs.files.text.header import HeaderFinder, Heading
from streamhs.files.text.lines import TextFile
from streamhs.files.text.parsing import DelimitedTable
from streamhs.support.events import notice
from streamhs.support.wording import counted, name_key

# A sheet's header is sought among this many lines.
_OPENING_LINES = 20


def open_delimited(
    file: TextFile, sample: Sequence[str], options: ReadOptions, known: Collection[str]
) -> DelimitedTable | None:
    """The file as a table, or None if it has no rows.

    `sample` is the file's first lines, and `known` holds the column names that are expected.
    """
    dialect, records = _split(file.name, sample, options, [*known, *LABEL_NAMES])
    if not records:
        return None
    check_width(file.name, max(len(record.cells) for record in records))
    vectors, shortened = _vector_columns(records)
    with_numbers = [_as_numbers(record, vectors) for record in records] if vectors else records
    heading = HeaderFinder(file.name, with_numbers, known).find(options.header)
    if heading.n_title_rows:
        notice(f"{file.name}: skipped {counted(heading.n_title_rows, 'row')} above the table.")
    rows = records[heading.n_rows :]
    if not rows:
        return None
    first_line = rows[0].line
    if heading.width == 1 and heading.names:  # An empty text may come first, and is a row.
        first_line = records[heading.n_title_rows].line + 1
    rows = [row for row in rows if len(row.cells) == heading.width]
    kinds = _kinds(heading, rows, shortened)
    numeric = [position for position, kind in enumerate(kinds) if kind is Kind.NUMBERS]
    cells = ((row.line, row.cells[position].strip()) for row in rows for position in numeric)
    style = sniff_number_style(file.name, cells, dialect.separator, options.decimal)
    codes = {p for p in numeric if options.encodings and has_codes(row.cells[p] for row in rows)}
    columns = Columns(file.name, kinds, heading.names, vectors=vectors, categorical=codes)
    return DelimitedTable(file, columns, dialect, style, first_line, options.label_type == "text")


def open_list(file: TextFile, options: ReadOptions) -> DelimitedTable | None:
    """The file as one label on each line, or None if it has more columns or no rows."""
    dialect = _commas(file.name, options)
    text = "".join(file.sample()).encode()
    records = list(dialect.records(text))
    if not records or re.search(rb"[;\t|{]", text) or usual_width(records) > 1:
        return None
    first, *later = (name_key(record.cells[0]) for record in records)
    # A class that occurs once is taken for a header too, and the count of labels then shows it.
    is_name = first in LABEL_NAMES or (len(set(later)) < len(later) and not is_numeral(first))
    has_header = is_name and bool(later) and first not in later
    columns = Columns(file.name, [Kind.TEXT], records[0].cells[:1] if has_header else None)
    return DelimitedTable(file, columns, dialect, NumberStyle(), records[has_header].line)


def open_sheet(file: TextFile, names: Collection[str]) -> DelimitedTable:
    """Columns of text, below the line that has most of these names. Any title is skipped."""
    sample, keys = file.sample() or ["\n"], set(map(name_key, names))

    def n_names(choice: tuple[int, str]) -> int:
        cells = sample[choice[0]].replace('"', "").split(choice[1])
        return len(keys.intersection(map(name_key, cells)))

    n_above, separator = max(product(range(len(sample[:_OPENING_LINES])), ",;\t|"), key=n_names)
    dialect = Dialect(file.name, separator)
    records = dialect.records(dialect.tidy("".join(sample[n_above:]).encode()), n_above + 1)
    header, *rows = [*islice(records, 2)] or [Record(1, [""])]
    columns = Columns(file.name, [Kind.TEXT] * len(header.cells), header.cells)
    first_line = rows[0].line if rows else len(sample) + 1
    return DelimitedTable(file, columns, dialect, NumberStyle(), first_line, is_ragged=True)


def _commas(file: str, options: ReadOptions) -> Dialect:
    return Dialect(file, ",", '"' if options.quote is None else options.quote)


def _split(
    file: str, sample: Sequence[str], options: ReadOptions, known: Collection[str]
) -> tuple[Dialect, list[Record]]:
    # Excel takes the separator from a first line such as "sep=;".
    stated = re.match(r'"?sep=([ -~\t])"?\1*$', sample[0], re.IGNORECASE) if sample else None
    n_skipped = 1 if stated else 0
    text = "".join(sample[n_skipped:]).encode()
    separator, commas = options.separator or (stated and stated[1]), _commas(file, options)
    dialect = (
        replace(commas, separator=separator) if separator else sniff_dialect(commas, text, known)
    )
    return dialect, list(dialect.records(dialect.tidy(text), n_skipped + 1))


def _vector_columns(records: Sequence[Record]) -> tuple[dict[int, int], list[int]]:
    """The length of each column of whole vectors, and the columns of shortened ones."""
    width, lengths, shortened = usual_width(records), {}, []
    rows = [record.cells for record in records if len(record.cells) == width]
    for position in {p for row in rows for p, cell in enumerate(row) if "[" in cell}:
        sample = pa.array([row[position] for row in rows[len(rows) > 1 :]])
        if is_shortened(sample):
            shortened.append(position)
        elif length := vector_length(sample):
            lengths[position] = length
    return lengths, shortened


def _as_numbers(record: Record, vectors: Collection[int]) -> Record:
    """The record with a number for each vector, which tells it from a header as numbers do."""
    cells = ["0.5" if p in vectors and is_vector(c) else c for p, c in enumerate(record.cells)]
    return Record(record.line, cells)


def _kinds(heading: Heading, rows: Sequence[Record], shortened: Collection[int]) -> list[Kind]:
    kinds = [kind_of(row.cells[position] for row in rows) for position in range(heading.width)]
    for position in shortened:
        kinds[position] = Kind.SHORTENED
    for position, name in enumerate(heading.names or ()):
        if is_saved_index(name) or (position == 0 and not name):
            kinds[position] = Kind.ROW_NAMES
    return kinds
