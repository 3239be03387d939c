"""Puts the values of a time column in order, whether they are numbers, dates or other text."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

import numpy as np

from streamhs.data.groups import BadValueError, distinct
from streamhs.model.dates import seconds_of, shown_day_first
from streamhs.support.types import Array
from streamhs.support.wording import quoted

_DIGITS = re.compile(r"\d+")
# This many values decide whether a column holds numbers or dates.
_TRIED_VALUES = 200


@dataclass(frozen=True)
class Timeline:
    kind: str
    """One of "number", "date" and "text"."""
    day_first: bool | None
    moments: Array
    """Those of an even sample of the rows, sorted."""

    @classmethod
    def of(cls, sample: Array) -> Self:
        texts = distinct(sample)[0]
        day_first = _shown_order(texts, kind := _kind_of(texts))
        return cls(kind, day_first, np.sort(_moments(sample, kind, day_first)))

    def ages(self, values: Array) -> Array:
        """For each value, the share of the rows that are later."""
        found = np.searchsorted(self.moments, _moments(values, self.kind, self.day_first), "right")
        return np.asarray(1 - np.maximum(found, 1) / len(self.moments), np.float32)


def check_times(earlier: Array, values: Array) -> None:
    """Refuse values of another kind than some earlier ones. Later rows may show a date's order."""
    kind = _kind_of(distinct(earlier)[0])
    _moments(values, kind, day_first=bool(_shown_order(distinct(values)[0], kind)))


def has_plain_order(texts: list[str]) -> bool:
    """Whether they differ only in one number, or in several of which a year is the first."""
    forms = {_DIGITS.sub("0", text) for text in texts}
    numbers = _DIGITS.findall(texts[0])
    return len(forms) == 1 and bool(numbers) and (len(numbers) == 1 or len(numbers[0]) == 4)


def in_natural_order(text: str) -> str:
    """So that "week 9" sorts before "week 10"."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), text.strip())


def _kind_of(texts: list[str]) -> str:
    tried = texts[:: -(-len(texts) // _TRIED_VALUES)]
    if _mostly(_number, tried):
        return "number"
    are_dates = _mostly(partial(_date, day_first=True), tried) or _mostly(_date, tried)
    return "date" if are_dates else "text"


def _shown_order(texts: list[str], kind: str) -> bool | None:
    """Whether the day comes first, by the first date that shows it."""
    shown = map(shown_day_first, texts if kind == "date" else ())
    return next((order for order in shown if order is not None), None)


def _moments(values: Array, kind: str, day_first: bool | None) -> Array:
    readers: dict[str, Callable[[str], Any]] = {
        "number": _number,
        "date": partial(_date, day_first=day_first),
        "text": in_natural_order,
    }
    texts, index = distinct(values)
    moments = []
    for place, text in enumerate(texts):
        try:
            moments.append(readers[kind](text) if text.strip() else _number(text))
        except ValueError:
            fault = f"has {quoted(text)}, which is no {kind}," if text.strip() else "is empty"
            if kind == "date" and text.strip():
                fault = f"has {quoted(text)}, which is not as clear a date as 2024-07-04,"
            raise BadValueError(int(np.argmax(index == place)), fault) from None
    # NumPy searches fixed-width text much faster than it does its own strings.
    return np.array(moments, str if kind == "text" else float)[index]


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _date(text: str, day_first: bool | None = False) -> float:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return seconds_of(text, day_first)


def _mostly(read: Callable[[str], float], texts: list[str]) -> bool:
    n_read = 0
    for text in texts:
        with suppress(ValueError):
            read(text)
            n_read += 1
    return 2 * n_read > len(texts)
