from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamhs.model.dates import all_date_parts
from streamhs.model.terms import subwords, terms_of
from streamhs.support.errors import InputError

JULY_4 = ["month 07", "day 04", "weekday Thursday"]
FORMS = [
    *("%Y-%m-%dT%H:%M:%S.%f+02:00", "%Y/%m/%d %H:%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ"),
    *("%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y %I:%M %p", "%d.%m.%Y %H:%M", "%d-%b-%y %I:%M%p"),
    "%d/%b/%Y:%H:%M:%S -0700",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)), st.sampled_from(FORMS))
def test_every_way_to_write_a_moment_gives_its_parts(moment, form):
    parts = terms_of(moment.strftime(form), "date")
    assert parts == moment.strftime("month %m,day %d,weekday %A,hour %H").split(",")
    assert set(parts) <= set(all_date_parts())


@pytest.mark.parametrize(
    ("cell", "day_first", "parts"),
    [
        (" July 4th,  2024", None, JULY_4),
        ("20240704", None, JULY_4),
        ("4/7/2024", True, JULY_4),
        ("7/4/24", False, JULY_4),
        ("4.7.2024", False, JULY_4),
        ("1720098300", None, [*JULY_4, "hour 13"]),
        ("1720098300000", None, [*JULY_4, "hour 13"]),
        ("12:30 am", None, ["hour 00"]),
        ("NaT", None, []),
        ("", None, []),
    ],
)
def test_other_forms(cell, day_first, parts):
    assert terms_of(cell, "date", day_first) == parts


@pytest.mark.parametrize(
    ("cell", "day_first", "message"),
    [
        ("4/7/2024", None, "could have the day or the month first"),
        ("25/12/2024", False, "not a date with the month first"),
        *(
            (cell, None, "not a date")
            for cell in ("2023-02-29", "soon", "1305", "25:00", "4 Foo 24")
        ),
    ],
)
def test_what_is_no_date_is_refused(cell, day_first, message):
    with pytest.raises(InputError, match=message):
        terms_of(cell, "date", day_first)


def test_subwords_are_spelled_as_models_hold_them():
    assert subwords("Cat!") == [
        "~<c",
        "~ca",
        "~at",
        "~t>",
        "~<ca",
        "~cat",
        "~at>",
        "~<cat",
        "~cat>",
    ]
    assert terms_of("a b", "subwords")[:3] == terms_of("a b", "text")
    assert subwords(" N/A ") == []


@pytest.mark.parametrize(
    ("text", "part"), [("東京都へ", "~東京都"), ("สวัสดี", "~สวั"), ("Москве", "~моск")]
)
def test_subwords_span_the_characters_of_any_script(text, part):
    assert part in subwords(text)
