import csv
import io
import random

import pytest

from streamhs.files.text import dialect
from streamhs.files.text.dialect import Dialect
from streamhs.support.errors import BudgetError, InputError, StreamhsWarning


def table_of(notes, n_rows=20_000, separator=","):
    rows = ((n, notes.get(n, f"item {n}"), "xy"[n % 2]) for n in range(n_rows))
    return "".join(separator.join(map(str, row)) + "\n" for row in [("a", "note", "label"), *rows])


@pytest.mark.parametrize("tail_bytes", [3, 4096])
@pytest.mark.parametrize("separator", ",| ")
def test_text_is_cut_where_a_parser_ends_a_row(monkeypatch, tail_bytes, separator):
    monkeypatch.setattr(dialect, "_TAIL_BYTES", tail_bytes)
    draw = random.Random(0)
    for _ in range(1500):
        text = "".join(draw.choices(f'""a {separator}\n', k=draw.randrange(24))) + "\n"
        lines = io.StringIO(text + "end").readlines()
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        *_, n_lines, _ = 0, *(reader.line_num for _ in reader)
        wanted = len("".join(lines[:n_lines]))
        assert Dialect("", separator).rows_end(text.encode(), len(text)) == wanted, text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("top", ["", 'A title\nof 27" screens\n'])
def test_an_inch_mark_does_not_move_the_cuts(read, top):
    notes = dict.fromkeys(range(0, 20000, 3), '"one, two\nthree, four\nfive"') | {7: '27" wide'}
    assert read(top + table_of(notes)).X.ravel().tolist() == list(range(20_000))


def test_arff_is_cut_by_its_own_quotes(read):
    head = "@relation r\n@attribute a real\n@attribute s string\n@attribute class {x,y}\n@data\n"
    rows = (f"{n},'5\" it\\'s\nlong',{'xy'[n % 2]} % O'Brien\n" for n in range(9000))
    assert read(head + "".join(rows)).X.ravel().tolist() == list(range(9000))


@pytest.mark.parametrize("last", [5001, 9000])
def test_rows_between_two_stray_quotes_get_a_warning(read, last):
    content = table_of({5000: '"Best buy', last: 'monitor 27"'})
    with pytest.warns(StreamhsWarning, match=f"line 5002: .* {last - 5000:,} rows? .*--quote none"):
        read(content)
    assert len(read(content, quote="none").X) == 20_000


@pytest.mark.parametrize("n_rows", [90, 50_000])
def test_a_quote_that_is_never_closed_names_the_option(read, n_rows):
    content = table_of({3: '"Best buy'}, n_rows, "\t")
    with pytest.raises((InputError, BudgetError), match=r"line 5: a quote is not .*--quote none"):
        read(content)
    assert len(read(content, quote="none").X) == n_rows


def test_another_quotation_mark(read):
    table = read(table_of({1: "'a,\nb''s'", 2: '"c'}, 4), quote="'")
    assert table.labels == list("xyxy")


@pytest.mark.parametrize("quote", ["''", ",", "a", "«"])
def test_what_cannot_be_a_quotation_mark(read, quote):
    with pytest.raises(InputError, match="cannot enclose values"):
        read(table_of({}, 4), quote=quote)
