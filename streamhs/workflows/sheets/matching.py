"""Finds the rows of the data that a sheet speaks of, and checks its copies of their columns."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.joined.datasets import source_rows
from streamhs.data.row_finding import ABSENT, positions_of_ids, positions_of_rows
from streamhs.data.table_writer import KEPT_SUFFIX
from streamhs.diagnostics.audit import COLUMNS as AUDIT_COLUMNS
from streamhs.files.sheet import Sheet, row_number
from streamhs.model.classes import label_key
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import listing, name_key, quoted

# A spreadsheet saves a long number like this, with its last digits gone.
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d")
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d{1,3})?", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"\d{1,4}[-/:]\d\d?\b|\d\d?\.\d\d?\.\d{4}")
# A spreadsheet keeps 15 digits of a number, and 32,767 characters of a text.
_DIGITS, _CHARACTERS = 15, 30_000


class Matcher:
    """A sheet is matched by the id column if it has that, and otherwise by `row`."""

    def __init__(self, sheet: Sheet, dataset: Dataset, memory: int) -> None:
        self._sheet, self._dataset, self._memory = sheet, dataset, memory
        # The label's own column changes when answers are applied, so it proves nothing.
        names = (name for name in dataset.kept if name != dataset.schema.label_name)
        self.kept = {name: found[0] for name in names if (found := _copies_of(name, sheet))}
        """The sheet's column for each kept column that it has, other than the id."""
        id_column = self.kept.pop(dataset.schema.roles.get("id", ""), None)
        self.is_by_id = id_column is not None
        if not (keys := sheet.find("row") if id_column is None else [id_column]):
            raise InputError(
                f"{sheet.name}: there is no column 'row' among "
                f"{listing(map(quoted, sheet.header))}. Give each row's number from 0, as "
                "the audit does, or name a column of ids with --id."
            )
        self.key = keys[0]

    def positions(self, keys: Sequence[str]) -> Array:
        """For cells of the column `key`: where each row is in the data, or ABSENT."""
        if self.is_by_id:
            whole = ["" if _ROUNDED.fullmatch(key) else key for key in keys]
            return positions_of_ids(self._dataset, whole, self._memory)
        rows = [ABSENT if row is None or abs(row) >> 62 else row for row in map(row_number, keys)]
        return positions_of_rows(self._dataset, np.array(rows, np.int64))

    def title(self, key: str) -> str:
        return f"id {quoted(key)}" if self.is_by_id else f"row {row_number(key)}"

    def why_absent(self, keys: Sequence[str], done: str = "audited") -> str:
        """The cause and the remedy for keys that have no position."""
        data, n_rows = self._dataset.name or "the data", source_rows(self._dataset)
        if self.is_by_id:
            dropped = " Their rows may have been dropped." * (n_rows > self._dataset.n_rows)
            return (
                f"{data} has no row with the id {listing(map(quoted, keys))}.{dropped} Give the "
                f"data that was {done}. A spreadsheet keeps an id's digits only if its column is "
                "imported as text."
            )
        if (row := row_number(keys[0])) is None:
            return (
                f"row is {quoted(keys[0])}, which is no row number. Give the row's number from 0, "
                "as the audit writes it."
            )
        if 0 <= row < n_rows:
            return (
                f"row {row} was dropped from the data, as rows with empty cells are by --missing "
                "drop. Leave its correction blank."
            )
        return (
            f"row {row} is out of range, since {data} has rows 0 to {n_rows - 1}. "
            f"Give the data that was {done}."
        )

    def contradiction(
        self, record: int, key: str, column: str, said: str, found: str
    ) -> InputError:
        remedy = "" if self.is_by_id else " To match rows in any order, audit and fit with --id."
        return self._sheet.error(
            record,
            f"{column} is {quoted(said)}, but {self.title(key)} of "
            f"{self._dataset.name or 'the data'} has {quoted(found)}, so the sheet seems to be for "
            "other rows. Give the data that was audited, and any earlier sheets first. If the "
            f"rows are right, delete that column from the sheet.{remedy}",
        )


def could_be_copy(cell: str, value: str) -> bool:
    """Whether a spreadsheet or pandas may have saved the data's value as this cell."""
    if cell == value or not cell.strip():
        return True
    cell, value = (text.removeprefix("'").strip()[:_CHARACTERS] for text in (cell, value))
    if label_key(name_key(cell)) == label_key(name_key(value)):
        return True
    if _NUMBER.fullmatch(value) and _NUMBER.fullmatch(number := cell.replace(",", ".")):
        shown = Decimal(number)
        last_digit = int(shown.as_tuple().exponent)
        if shown == Decimal(f"{shown:.{_DIGITS}g}"):
            last_digit = max(last_digit, shown.adjusted() + 1 - _DIGITS)
        return abs(shown - Decimal(value)) < Decimal(10) ** last_digit
    if _DATE_OR_TIME.match(value):
        said, parts = ([int(n[-2:]) for n in re.findall(r"\d+", text)] for text in (cell, value))
        if re.sub(r"\d", "", cell) == re.sub(r"\d", "", value):
            return said == parts
        # In another format, its parts may be in any order, and its hours may count to 12.
        # A spreadsheet may also show the number of days by which it stores a date.
        possible = {0, 12, *parts, *(part - 12 for part in parts)}
        return bool(_NUMBER.fullmatch(cell)) or {*said} <= possible
    # Another encoding turns other letters into "?" or into the wrong ones, and spares ASCII.
    letters = set(filter(str.isalpha, value)) & set(cell)
    is_recoded = cell.count("?") > value.count("?") or "".join(letters).isascii()
    is_same_ascii = re.findall(r"(?a)\w", cell) == re.findall(r"(?a)\w", value)
    return is_recoded and is_same_ascii and not value.isascii()


def _copies_of(name: str, sheet: Sheet) -> list[int]:
    """A kept column whose name the audit uses itself was written with a suffix."""
    own = {*AUDIT_COLUMNS, "corrected"}
    found = sheet.find(name + KEPT_SUFFIX if name in own else name)
    exact = [column for column in found if sheet.header[column] == name]
    return exact or [column for column in found if sheet.header[column] not in own]
