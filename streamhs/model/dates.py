"""The parts of a date that repeat: "month 07", "day 04", "weekday Monday" and "hour 13".

A time is taken as it is written, in its own zone, since people keep local hours. These are read:

    2024-07-04, 2024/7/4, 20240704     the year first
    4 Jul 2024, July 4th, 2024         an English month's name, or its first three letters
    4.7.2024                           with dots, the day first
    4/7/2024, 4-7-24                   in the order that the column's other dates show
    13:05, 1:05:59 pm, 13:05:59+02:00  alone, or after a date
    1720098300, 1720098300000          seconds or milliseconds since 1970, in UTC
"""

import re
from datetime import UTC, date, datetime

from streamhs.support.errors import InputError
from streamhs.support.wording import quoted

WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
# As in POSIX, a year of two digits from this one on is in the 1900s.
FIRST_SHORT_YEAR = 69

_DAY_FORM = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH_FORM = r"(?P<month>[a-z]{3})[a-z]*"
_YEAR_FORM = r"(?P<year>\d{4}|\d\d)"
_SHORT_DATE = rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark){_YEAR_FORM}"
_DATE_FORMS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    _SHORT_DATE,
    rf"{_DAY_FORM}\.?[- /]?{_MONTH_FORM}[.,]?[- /]?{_YEAR_FORM}",
    rf"{_MONTH_FORM}\.?[- ]{_DAY_FORM},?[- ]{_YEAR_FORM}",
)
_WEEKDAY_FORM = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? )?"
_TIME_FORM = (
    r"(?P<hour>\d\d?)(?::[0-5]\d(?::\d\d)?|[0-5]\d(?:\d\d)?)(?:[.,]\d+)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?(?: ?[a-z]{1,4})?(?: ?[-+]\d\d?(?::?\d\d)?)?"
)
# Only a date of eight digits may run straight into its time.
_AFTER_DATE = rf"(?:(?:t|,? |:|(?<=^\d{{8}})){_TIME_FORM})?"
_DATE_PATTERNS = [_WEEKDAY_FORM + form + _AFTER_DATE for form in _DATE_FORMS]


def date_parts(cell: str, day_first: bool | None) -> list[str]:
    """`day_first` is the order of dates such as 4/7/2024, if it is known."""
    text = _tidied(cell)
    try:
        day, hour = _day_and_hour(text, day_first)
    except _UnknownOrderError:
        raise InputError(
            f"{quoted(cell)} could have the day or the month first, and no date in training showed "
            "which. Write dates as 2024-07-04."
        ) from None
    except ValueError:
        order = "" if day_first is None else f" with the {'day' if day_first else 'month'} first"
        raise InputError(
            f"{quoted(cell)} is not a date{order}, or a time. Write it as 2024-07-04 13:05, or "
            "leave it empty."
        ) from None
    parts = [] if hour is None else [f"hour {hour:02}"]
    if day is None:
        return parts
    return [
        f"month {day.month:02}",
        f"day {day.day:02}",
        f"weekday {WEEKDAYS[day.weekday()]}",
        *parts,
    ]


def seconds_of(cell: str, day_first: bool | None) -> float:
    """Since 1970, as written. It is a ValueError if the cell is no date, or could be two."""
    try:
        day, hour = _day_and_hour(_tidied(cell), day_first)
    except _UnknownOrderError:
        raise ValueError(cell) from None
    clock = re.search(r"(?<!\d{4}):(\d\d)(?::(\d\d))?", cell)
    minute, second = map(int, clock.groups("0") if clock else "00")
    days = (day - date(1970, 1, 1)).days if day else 0
    return ((days * 24 + (hour or 0)) * 60 + minute) * 60 + second


def all_date_parts() -> list[str]:
    ranges = {"month": range(1, 13), "day": range(1, 32), "hour": range(24)}
    parts = [f"{name} {number:02}" for name, numbers in ranges.items() for number in numbers]
    return sorted([*parts, *(f"weekday {name}" for name in WEEKDAYS)])


def shown_day_first(cell: str) -> bool | None:
    """The order that a date such as 25/12/2024 proves. Most dates prove none."""
    found = re.match(_WEEKDAY_FORM + _SHORT_DATE, _tidied(cell))
    if not found or found["mark"] == ".":
        return None
    is_day = int(found["first"]) > 12, int(found["second"]) > 12
    return is_day[0] if is_day[0] != is_day[1] else None


class _UnknownOrderError(Exception):
    pass


def _tidied(cell: str) -> str:
    return " ".join(cell.lower().split())


def _day_and_hour(text: str, day_first: bool | None) -> tuple[date | None, int | None]:
    if found := re.fullmatch(r"(\d{9,10})(?:\.\d+)?|(\d{10})\d{3}", text):
        moment = datetime.fromtimestamp(int(found[1] or found[2]), UTC)
        return moment.date(), moment.hour
    for pattern in _DATE_PATTERNS:
        if found := re.fullmatch(pattern, text):
            return _day_of(found.groupdict(), day_first), _hour_of(found.groupdict())
    if ":" in text and (found := re.fullmatch(_TIME_FORM, text)):
        return None, _hour_of(found.groupdict())
    raise ValueError(text)


def _day_of(fields: dict[str, str], day_first: bool | None) -> date:
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year += 1900 if year >= FIRST_SHORT_YEAR else 2000
    if "month" in fields:
        month = int(name) if (name := fields["month"]).isdigit() else MONTHS.index(name) + 1
        return date(year, month, int(fields["day"]))
    first, second = int(fields["first"]), int(fields["second"])
    if fields["mark"] == "." or (day_first is None and (first > 12 or first == second)):
        day_first = True
    elif day_first is None and second <= 12:
        raise _UnknownOrderError
    return date(year, second, first) if day_first else date(year, first, second)


def _hour_of(fields: dict[str, str]) -> int | None:
    if fields["hour"] is None:
        return None
    hour = int(fields["hour"])
    if hour > (12 if fields["half"] else 24):
        raise ValueError(hour)
    return hour % 12 + 12 * (fields["half"] == "p") if fields["half"] else hour % 24
