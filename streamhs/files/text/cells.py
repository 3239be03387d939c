"""What the text of a cell means: a number, a missing value or neither."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamhs.files.table import Columns, Kind, LabelCells, LateNumbersError
from streamhs.model.classes import Label, label_value
from streamhs.model.terms import MISSING_LABELS, MISSING_NUMBERS
from streamhs.support.errors import InputError
from streamhs.support.wording import quoted

_SPACES = " \u00a0\u202f\u2009"
_WATCHED_CELLS = 64

# This also matches "$5" and "(1.5)", so that such a column is an error and not left out as text.
_NUMERAL = re.compile(
    rf"""[-+−(]? [$€£¥]? \s? [-+−]?
    ( \d+ (\.\d* | ,\d+)? | [.,]\d+
    | \d{{1,3}} (?P<mark>[.,'’{_SPACES}]) (\d{{2,3}} (?P=mark))* \d{{3}} ((?!(?P=mark)) [.,]\d+)? )
    (e[-+]?\d{{1,3}})? \s? [-%$€£¥)]?
    | [-+]?inf(inity)? | true | false""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class NumberStyle:
    """How a file writes its numbers."""

    decimal: str = "."
    grouped: bool = False
    """Whether the other mark is known to separate thousands, as in 1,234.5."""

    @property
    def group_marks(self) -> str:
        other = "," if self.decimal == "." else "."
        return f"['’{_SPACES}{other if self.grouped else ''}]"

    @property
    def plain_pattern(self) -> str:
        mark = re.escape(self.decimal)
        return rf"^[-+]?([0-9]+{mark}?[0-9]*|{mark}[0-9]+)([eE][-+]?[0-9]+)?$"

    @property
    def grouped_pattern(self) -> str:
        mark = re.escape(self.decimal)
        return rf"^[-+]?[1-9][0-9]{{0,2}}({self.group_marks}[0-9]{{3}})+({mark}[0-9]*)?$"


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_NUMBERS


def are_missing(cells: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(MISSING_NUMBERS))


def is_numeral(cell: str) -> bool:
    """Whether the cell is meant as a number, in any style."""
    return _NUMERAL.fullmatch(cell.strip()) is not None


def is_vector(cell: str) -> bool:
    """Whether the cell starts as a list of numbers does."""
    return re.match(r"\s*\[[\s\[]*([-+.\d]|np\.|nan|null)", cell, re.IGNORECASE) is not None


def kind_of(cells: Iterable[str]) -> Kind:
    """A column is numeric if a quarter of its values are numbers. Its other values are errors."""
    numerals = [is_numeral(cell) for cell in cells if not is_missing(cell)]
    if not numerals:
        return Kind.EMPTY
    return Kind.NUMBERS if 4 * sum(numerals) >= len(numerals) else Kind.TEXT


def has_codes(cells: Iterable[str]) -> bool:
    """Whether a numeric column has too much text for a slip of the pen, as with 1001 and XY/7."""
    filled = [cell for cell in cells if not is_missing(cell)]
    return sum(not is_numeral(cell) for cell in filled) >= max(len(filled) / 20, 2)


def check_watched(cells: pa.Array, columns: Columns, position: int) -> None:
    """Raise LateNumbersError if a column that was left out holds numbers in these rows."""
    was_empty = columns.kinds[position] is Kind.EMPTY
    filled = cells.drop_null()
    if was_empty:
        filled = filled.filter(pc.invert(are_missing(filled)))
    step = max(1, len(filled) // _WATCHED_CELLS)
    sample = [filled[row].as_py() for row in range(0, len(filled), step)]
    # Require many numbers, since a column of names may hold a few.
    enough = was_empty or sum(map(is_numeral, sample)) >= _WATCHED_CELLS // 2
    if enough and kind_of(sample) is Kind.NUMBERS:
        raise LateNumbersError(columns.identity(position))


def parse_numbers(
    columns: Sequence[pa.Array], style: NumberStyle, place: Callable[[int, int], str]
) -> NDArray[np.float64]:
    """Columns of text as a matrix, with NaN where a value is missing.

    Any other text is an error, at the `place` of its row and column.
    """
    n_rows = len(columns[0])
    numbers = np.empty((len(columns), n_rows))
    awkward = []
    for index, column in enumerate(columns):
        if (plain := _plain_numbers(column, style)) is None:
            awkward.append(index)
        else:
            numbers[index] = plain
    if awkward:
        # The columns are joined because each call to Arrow costs as much as hundreds of cells.
        cells = pa.concat_arrays([columns[index] for index in awkward])
        text = _respelled(cells, style)
        readable = pc.match_substring_regex(text, f"{style.plain_pattern}|^[-+]?inf(inity)?$")
        faults = ~readable.fill_null(True).to_numpy(False).reshape(len(awkward), n_rows)
        if faults.any():
            row, index = np.argwhere(faults.T)[0].tolist()
            cell = cells[index * n_rows + row].as_py().strip()
            raise _not_a_number(cell, style, place(row, awkward[index]))
        numbers[awkward] = as_floats(pc.replace_substring(text, ",", ".")).reshape(faults.shape)
    return numbers.T


def parse_column(cells: pa.Array, place: Callable[[int], str]) -> NDArray[np.float64]:
    return parse_numbers([cells], NumberStyle(), lambda row, _: place(row))[:, 0]


def as_floats(values: pa.Array) -> NDArray[np.float64]:
    floats: NDArray[np.float64] = values.cast(pa.float64(), safe=False).to_numpy(False)
    return floats


def encode_labels(cells: pa.Array, decimal: str = ".") -> LabelCells:
    """A column of any plain type as labels. Text stays as it is spelled."""
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    distinct = [_as_label(value, decimal) for value in encoded.dictionary.to_pylist()]
    # `to_numpy` would import pandas, which takes longer than reading a small file.
    return LabelCells(distinct, np.from_dlpack(encoded.indices))


def _plain_numbers(cells: pa.Array, style: NumberStyle) -> NDArray[np.float64] | None:
    with suppress(pa.ArrowInvalid):
        # A cast that fails on every cell is slow, so the first is tried alone.
        if style.decimal == "." and len(as_floats(cells[:1])):
            return as_floats(cells)
    return None


def _respelled(cells: pa.Array, style: NumberStyle) -> pa.Array:
    """Cells with nulls for missing values, digits for booleans, and no marks between thousands."""
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "−", "-")
    text = pc.if_else(are_missing(text), None, text)
    text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
    grouped = pc.match_substring_regex(text, style.grouped_pattern)
    if pc.any(grouped).as_py():
        return pc.if_else(grouped, pc.replace_substring_regex(text, style.group_marks, ""), text)
    return text


def _as_label(value: Any, decimal: str) -> Label | None:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if value is None or isinstance(value, int):
        return value
    text = str(value).strip()
    if decimal == "," and re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", text):
        text = text.replace(",", ".")
    if text.lower() in MISSING_LABELS:
        return None
    return label_value(text) if isinstance(value, float) else text


def _not_a_number(cell: str, style: NumberStyle, place: str) -> InputError:
    if re.fullmatch(r"[-+]?[0-9.,]+", cell) and is_numeral(cell):
        return InputError(
            f"{place}: {quoted(cell)} does not fit the decimal mark {style.decimal!r} of the rest. "
            "Fix the value, or state the mark with --decimal."
        )
    return InputError(
        f"{place}: {quoted(cell)} is not a number. "
        "Fix the value, delete the row if it is not data, leave the column out with --drop, "
        "or use --encode COLUMN=category."
    )
