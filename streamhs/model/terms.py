"""The terms of a cell: one category, the parts of a date, or a text's words, pairs and subwords.

Models hold terms as these functions spell them, so the spelling must never change.
"""

import unicodedata
from bisect import bisect_right
from functools import cache
from itertools import pairwise

from crc32c import crc32c

from streamhs.model.characters import JOINING, STANDING_ALONE
from streamhs.model.classes import code_text
from streamhs.model.dates import date_parts
from streamhs.support.wording import name_key

MISSING_LABELS = frozenset({"", "?", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "\\n"})
# These may well be the name of a class, but they are never a number.
MISSING_NUMBERS = MISSING_LABELS | {"none", "missing", "n.a.", "-nan", "-", "--", "–", "—", "."}
MISSING_DATES = MISSING_NUMBERS | {"nat", "0000-00-00", "0000-00-00 00:00:00"}

LONGEST_WORD = 32
LONGEST_CATEGORY = 100
SUBWORD_LENGTHS = 2, 3, 4
SUBWORD_MARK = "~"


def terms_of(cell: str | None, kind: str, day_first: bool | None = None) -> list[str]:
    """In order, and as often as they occur."""
    if cell is None:
        return []
    if kind == "category":
        return [] if (value := category(cell)) is None else [value]
    if kind == "date":
        return [] if cell.strip().lower() in MISSING_DATES else date_parts(cell, day_first)
    found = words(cell)
    return [
        *found,
        *map(" ".join, pairwise(found)),
        *(subwords(cell) if kind == "subwords" else []),
    ]


def term_keys(terms: list[str], kind: str) -> list[str]:
    """Categories that differ only in case or spacing are one, as labels are."""
    return [name_key(code_text(term)) for term in terms] if kind == "category" else terms


def category(cell: str) -> str | None:
    """The value, or None if it is missing. pandas writes 3 as 3.0 in a column with gaps."""
    value = cell.strip()
    if value.lower() in MISSING_LABELS:
        return None
    if len(value) > LONGEST_CATEGORY:
        return f"{value[:LONGEST_CATEGORY]}…{crc32c(name_key(value).encode()):08x}"
    return code_text(value)


def words(cell: str) -> list[str]:
    found = _folded(cell).translate(_SPACING).split()
    is_short = max(map(len, found), default=0) <= LONGEST_WORD
    return found if is_short else [word[:LONGEST_WORD] for word in found]


def subwords(cell: str) -> list[str]:
    """Each 2, 3 and 4 characters in a row of "<word>", after a "~": "~<c", "~ca", and so on.

    Here a word is not cut short, and characters that `words` sets apart stay joined to their
    neighbours, so that scripts without spaces get subwords too.
    """
    runs = [f"<{run}>" for run in _folded(cell).translate(_UNBROKEN).split()]
    return [
        SUBWORD_MARK + run[start : start + length]
        for run in runs
        for length in SUBWORD_LENGTHS
        for start in range(len(run) - length + 1)
    ]


def _folded(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).casefold()
    return "" if text.strip() in MISSING_LABELS else text


class _Spacing(dict[int, str]):
    """A table for `str.translate` that leaves only words and spaces. It fills as it is used."""

    def __init__(self, gap: str) -> None:
        """`gap` goes around each character that is a word by itself."""
        self._gap = gap

    def __missing__(self, code: int) -> str:
        if bisect_right(_edges(JOINING), code) % 2:
            self[code] = chr(code)
        elif bisect_right(_edges(STANDING_ALONE), code) % 2:
            self[code] = self._gap + chr(code) + self._gap
        else:
            self[code] = " "
        return self[code]


_SPACING = _Spacing(" ")
_UNBROKEN = _Spacing("")


@cache
def _edges(ranges: str) -> list[int]:
    """Where each range starts and stops. A code point within one lies after an odd number."""
    ends = (part.split("-") for part in ranges.split())
    return [edge for pair in ends for edge in (int(pair[0], 16), int(pair[-1], 16) + 1)]
