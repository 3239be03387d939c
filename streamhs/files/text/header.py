"""Finds, in the first rows of a delimited file, the header and the start of the data."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

from streamhs.files.table import LABEL_NAMES, Kind
from streamhs.files.text.cells import is_missing, is_numeral, kind_of
from streamhs.files.text.dialect import Record, usual_width
from streamhs.support.errors import InputError
from streamhs.support.wording import counted, name_key, quoted

_MAX_TITLE_ROWS = 50
_BODY_ROWS = 100


@dataclass(frozen=True)
class Heading:
    """What lies above the data."""

    width: int
    names: list[str] | None
    n_title_rows: int

    @property
    def n_rows(self) -> int:
        return self.n_title_rows + (self.names is not None)


class HeaderFinder:
    """Tells a header from titles and data by how it differs from the rows well below it."""

    def __init__(self, file: str, records: Sequence[Record], known: Collection[str]) -> None:
        """`known` holds the names that the options or a model lead us to expect."""
        self._file = file
        self._records = records
        self._known = {name_key(name) for name in known}
        self._width = usual_width(records)
        lower_half = records[len(records) // 2 :]
        self._body = [r.cells for r in lower_half if len(r.cells) == self._width][:_BODY_ROWS]
        self._kinds = [kind_of(column) for column in zip(*self._body, strict=True)]

    def find(self, has_header: bool | None) -> Heading:
        top = self._records[:_MAX_TITLE_ROWS]
        above = list(takewhile(lambda record: not self._is_data(record), top))
        if has_header is False:
            return self._headless()
        candidates = [record for record in above if self._could_be_header(record)]
        if header := max(candidates, key=self._header_rank, default=None):
            if has_header is None and self._is_half_numbers(header):
                raise self._doubt(header)
            return self._headed(header)
        heading = self._headless()
        first = self._records[heading.n_rows]
        last_title = self._records[heading.n_rows - 1] if heading.n_rows else None
        if last_title and _n_filled(last_title) > 1 and not last_title.cells[0].startswith("#"):
            raise self._misfit(last_title, first)
        if has_header or self._is_numbered_header(first):
            return self._headed(first)
        return heading

    def _tally(self, record: Record) -> tuple[int, int]:
        """How many numbers and how many words the record has in numeric columns."""
        pairs = zip(record.cells, self._kinds, strict=False)
        cells = [cell for cell, kind in pairs if kind is Kind.NUMBERS and not is_missing(cell)]
        n_numbers = sum(map(is_numeral, cells))
        return n_numbers, len(cells) - n_numbers

    def _is_data(self, record: Record) -> bool:
        if Kind.NUMBERS not in self._kinds and len(record.cells) == self._width:
            return self._shares_a_value(record)
        n_numbers, n_words = self._tally(record)
        return (
            len(record.cells) == self._width
            and n_words == 0
            and 2 * n_numbers > self._kinds.count(Kind.NUMBERS)
        )

    def _shares_a_value(self, record: Record) -> bool:
        """Without numbers, data shows by its labels or categories, which other rows have too."""
        others = (row for row in self._body if row != record.cells)  # A header may be repeated.
        return any(a == b != "" for row in others for a, b in zip(row, record.cells, strict=True))

    def _could_be_header(self, record: Record) -> bool:
        names = self._names(record)
        if names is None:
            return False
        n_words = self._tally(Record(record.line, names))[1]
        enough = 2 * _n_filled(record) >= self._width - self._kinds.count(Kind.EMPTY)
        return enough and (n_words > 0 or Kind.NUMBERS not in self._kinds)

    def _header_rank(self, record: Record) -> tuple[bool, int]:
        """Prefer a row without numbers or with a known name, and then the one with most cells."""
        stands_out = Kind.NUMBERS in self._kinds and self._tally(record)[0] == 0
        return stands_out or self._has_expected_name(record), _n_filled(record)

    def _is_half_numbers(self, record: Record) -> bool:
        """Whether this could as well be a data row with stray text."""
        n_numbers, n_words = self._tally(record)
        return n_numbers >= max(n_words, 1) and not self._has_expected_name(record)

    def _has_expected_name(self, record: Record) -> bool:
        for position, cell in enumerate(record.cells[: self._width]):
            key = name_key(cell)
            expected = (key in self._known or key in LABEL_NAMES) and not is_numeral(cell)
            # In a column of text, "y" more often means yes than names the label.
            yes = key == "y" and self._kinds[position] is Kind.TEXT and key not in self._known
            if expected and not yes and not self._recurs(record, position):
                return True
        return False

    def _is_numbered_header(self, first: Record) -> bool:
        """Whether a row that passes for data names its columns by number, as in `0,1,2,label`."""
        if len(first.cells) != self._width or len(self._records) == 1:
            return False
        cells = [cell.strip() for cell in first.cells if cell.strip()]
        n_known = len(self._known.intersection(map(name_key, cells)))
        if self._has_expected_name(first) or n_known >= max(2, len(self._known) - 1):
            return True
        if len(cells) > 1 and cells == [str(n) for n in range(len(cells))]:
            if all(self._has_fractions(row) for row in self._body):
                return True
            if len(cells) > 2:
                raise self._doubt(first)
        last_column = {name_key(row[-1]) for row in self._body}
        has_classes = (
            self._kinds[-1] is Kind.TEXT and 2 <= len(last_column) <= len(self._body) // 10
        )
        if has_classes and first.cells[-1].strip() and not self._recurs(first, self._width - 1):
            raise self._doubt(first)
        return False

    def _has_fractions(self, cells: list[str]) -> bool:
        return any(re.fullmatch(r"\s*-?\d*[.,]\d+(e.*)?", cell) for cell in cells[:2])

    def _recurs(self, record: Record, position: int) -> bool:
        key = name_key(record.cells[position])
        others = (r for r in self._records if r is not record and len(r.cells) == self._width)
        return any(name_key(other.cells[position]) == key for other in others)

    def _names(self, record: Record) -> list[str] | None:
        """The record as one name for each column, if it fits."""
        names = [cell.strip() for cell in record.cells]
        # numpy.savetxt writes its header as a comment.
        if names[0] == "#" and len(names) == self._width + 1:
            del names[0]
        names[0] = re.sub(r"^# (?!of )", "", names[0])
        if len(names) >= self._width:
            return None if any(names[self._width :]) else names[: self._width]
        if all(kind is Kind.EMPTY for kind in self._kinds[len(names) :]):
            return names + [""] * (self._width - len(names))
        if len(names) == self._width - 1 and self._has_row_names():
            return ["", *names]
        return None

    def _has_row_names(self) -> bool:
        cells = [row[0].strip() for row in self._body]
        plausible = self._kinds[0] is Kind.TEXT or all(cell.isdigit() for cell in cells)
        return plausible and len(set(cells)) == len(cells)

    def _headed(self, header: Record) -> Heading:
        names = self._names(header)
        if names is None:
            raise self._misfit(header, Record(header.line + 1, self._body[0]))
        return Heading(self._width, names, self._records.index(header))

    def _headless(self) -> Heading:
        titles = takewhile(self._is_title, self._records[:-1])
        return Heading(self._width, None, len(list(titles)))

    def _is_title(self, record: Record) -> bool:
        filled = [cell for cell in record.cells if cell.strip()]
        if filled[0].startswith("#") and not is_missing(filled[0]):
            return True
        if 2 * sum(map(is_numeral, filled)) >= len(filled) or all(map(is_missing, filled)):
            return False
        padded = filled == record.cells[:1] and self._width > 2
        return padded or len(record.cells) != self._width

    def _doubt(self, record: Record) -> InputError:
        return InputError(
            f"{self._file}, line {record.line}: {quoted(', '.join(record.cells))} could be "
            "column names or data. Say which with --header or --no-header."
        )

    def _misfit(self, header: Record, row: Record) -> InputError:
        return InputError(
            f"{self._file}, line {header.line}: {counted(len(header.cells), 'field')}, but the "
            f"rows from line {row.line} on have {self._width}. Fix the header, quote values that "
            "hold the separator, name the separator with --separator, or pass --no-header if "
            "this line is a title, or --quote none if quotation marks are plain text."
        )


def _n_filled(record: Record) -> int:
    return sum(1 for cell in record.cells if cell.strip())
