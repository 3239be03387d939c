"""Opens a delimited file of unknown layout."""

import re
from collections.abc import Collection, Sequence

from streamhs.files.options import ReadOptions
from streamhs.files.table import Columns, Kind, check_width, is_saved_index
from streamhs.files.text.cells import kind_of
from streamhs.files.text.dialect import Dialect, Record, sniff_dialect, sniff_number_style
from streamhs.files.text.header import HeaderFinder, Heading
from streamhs.files.text.lines import TextFile
from streamhs.files.text.parsing import DelimitedTable
from streamhs.support.events import notice
from streamhs.support.wording import counted


def open_delimited(
    file: TextFile, sample: Sequence[str], options: ReadOptions, known: Collection[str]
) -> DelimitedTable | None:
    """The file as a table, or None if it has no rows.

    `sample` is the file's first lines, and `known` holds the column names that are expected.
    """
    dialect, records = _split(file.name, sample, options.separator)
    if not records:
        return None
    check_width(file.name, max(len(record.cells) for record in records))
    heading = HeaderFinder(file.name, records, known).find(options.header)
    if heading.n_title_rows:
        notice(f"{file.name}: skipped {counted(heading.n_title_rows, 'row')} above the table.")
    rows = records[heading.n_rows :]
    if not rows:
        return None
    first_line = rows[0].line
    rows = [row for row in rows if len(row.cells) == heading.width]
    kinds = _kinds(heading, rows)
    numeric = [position for position, kind in enumerate(kinds) if kind is Kind.NUMBERS]
    cells = ((row.line, row.cells[position].strip()) for row in rows for position in numeric)
    style = sniff_number_style(file.name, cells, dialect.separator, options.decimal)
    columns = Columns(file.name, kinds, heading.names)
    return DelimitedTable(file, columns, dialect, style, first_line)


def _split(file: str, sample: Sequence[str], separator: str | None) -> tuple[Dialect, list[Record]]:
    # Excel takes the separator from a first line such as "sep=;".
    stated = re.match(r'"?sep=([ -~\t])"?\1*$', sample[0], re.IGNORECASE) if sample else None
    n_skipped = 1 if stated else 0
    text = "".join(sample[n_skipped:]).encode()
    separator = separator or (stated[1] if stated else None)
    dialect = Dialect(file, separator) if separator else sniff_dialect(file, text)
    return dialect, list(dialect.records(dialect.tidy(text), n_skipped + 1))


def _kinds(heading: Heading, rows: Sequence[Record]) -> list[Kind]:
    kinds = [kind_of(row.cells[position] for row in rows) for position in range(heading.width)]
    for position, name in enumerate(heading.names or ()):
        if is_saved_index(name) or (position == 0 and not name):
            kinds[position] = Kind.ROW_NAMES
    return kinds
