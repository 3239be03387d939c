import bz2
import gzip
import lzma

import numpy as np
import pyarrow as pa
import pytest

from streamhs.support.errors import BudgetError, InputError

CLEAN = "größe,b,label\n1.5,-2,spam\n1200.25,4,ham\n0.5,6,spam\n"
X = [[1.5, -2], [1200.25, 4], [0.5, 6]]
LABELS = ["spam", "ham", "spam"]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
SEMICOLONS = CLEAN.replace(",", ";")

SPELLINGS = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": HEADER + '"1,5",-2,spam\n"1200,25",4,ham\n"0,5",6,spam\n',
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands spaces": CLEAN.replace("1200", "1\u00a0200"),
    "minus sign": CLEAN.replace("-", "−"),
    "quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "padding": CLEAN.replace(",", " , "),
    "CR": CLEAN.replace("\n", "\r"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "no final line end": CLEAN.strip(),
    "blank rows": CLEAN.replace("\n", "\n\n   \n,,\n,\n"),
    "title": "Survey of 2024\nExported,today\n\n" + CLEAN,
    "padded title": "Survey,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "savetxt header": "# " + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "R row names": HEADER + "".join(f'"{n}",{row}' for n, row in enumerate(ROWS, 1)),
    "pandas index": "," + HEADER + "".join(f"{n},{row}" for n, row in enumerate(ROWS)),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


def long_file(n_rows=30_000, end="\n"):
    """Lines that fill several blocks."""
    return [f"a,b,label{end}"] + [f"{n},{n % 7}.5,{n % 2}{end}" for n in range(n_rows)]


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_table(read, content):
    table = read(content)
    assert table.X.tolist() == X
    assert table.labels == LABELS
    assert table.schema.feature_names == ["größe", "b"]
    assert table.row is None


@pytest.mark.parametrize("top", ["", "A title\n", "# made, by hand\n"])
@pytest.mark.parametrize("decimal_commas", [False, True])
def test_a_file_without_a_header_keeps_its_first_row(read, top, decimal_commas):
    rows = "".join(ROWS)
    table = read(top + (rows.replace(",", ";").replace(".", ",") if decimal_commas else rows))
    assert table.X.tolist() == X
    assert table.schema.feature_names is None


@pytest.mark.parametrize("header", ["0,1,2", "0,1,label", "400,410,Class"])
def test_a_header_of_numbers_is_not_data(read, header):
    table = read(f"{header}\n0.5,1.5,0\n2.5,3.5,1\n")
    assert table.X.tolist() == [[0.5, 1.5], [2.5, 3.5]]
    assert table.schema.feature_names == header.split(",")[:2]


@pytest.mark.parametrize(
    "content",
    [
        "400,410,kind\n" + "1,2,0\n3,4,1\n" * 30,
        "400,410,kind\n" + "1,2,a\n3,4,b\n" * 30,
        "0,1,2\n" + "5,6,0\n5,6,1\n" * 30,
        "0,1,2,3\n" + "5,6,7,0\n5,6,7,1\n" * 30,
    ],
    ids=["numeric labels", "text labels", "counting to 2", "counting to 3"],
)
def test_a_doubtful_header_is_settled_by_option(read, content):
    with pytest.raises(InputError, match=r"line 1.*--header or --no-header"):
        read(content)
    assert len(read(content, header=True).X) == 60


def test_no_header_option(read):
    assert read("0,1,2,3\n5,6,7,0\n", header=False).X.tolist() == [[0, 1, 2], [5, 6, 7]]


@pytest.mark.parametrize(("decimal", "first"), [(",", 1.25), (".", 1250)])
def test_a_doubtful_mark_is_settled_by_option(read, decimal, first):
    content = "a;label\n1,250;0\n3;1\n"
    with pytest.raises(InputError, match=r"line 2.*'1,250'.*--decimal"):
        read(content)
    assert read(content, decimal=decimal).X.tolist() == [[first], [3]]


def test_an_unusual_separator_is_given_by_option(read):
    with pytest.raises(InputError, match="--separator"):
        read(CLEAN.replace(",", "~"))
    assert read(CLEAN.replace(",", "~"), separator="~").X.tolist() == X


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,label\n1,5,2,5,0\n3,5,4,5,1\n", "line 1: 3 fields.*have 5"),
        ("a,b\n1.5,2,0\n3.5,4,1\n", "line 1: 2 fields.*have 3"),
        ("1,2\n3,4,0\n5,6,1\n7,8,1\n", "line 1: 2 fields"),
        ("a,b,label\ncm,kg,-\n1,2,0\n3,4,1\n", "line 2, column 'a': 'cm'"),
        (",a,b,y\n0,x,z,0\n1,2,3,1\n2,4,5,0\n", "line 2, column 'a': 'x'"),
        ("a,b,label\n$1,2,0\n$3,4,1\n", r"line 2, column 'a': '\$1'.*--drop"),
        ("a;b;label\n1,5;2,5;0\n3,5;4.5;1\n", r"line 3, column 'b': '4.5'.*--decimal"),
        ("a,label\n1,0\n1e999,1\n", "line 3, column 'a': the value is infinite"),
        ("a,label\n1,0\n\x1b[31m,1\n3,1\n", r"'\\x1b\[31m'"),
        ("a,label\n", "no data rows"),
        ("", "no data rows"),
        ("name,label\nAnn,0\nBob,1\n", "no numeric column"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("end", "line", "message"),
    [
        ("\r\n", "1,oops,0", "line 25003, column 'b': 'oops' is not a number"),
        ("\r", "1,,0", "line 25003, column 'b': the value is missing"),
        ("\n", "1,2", "line 25003: 2 fields"),
        ("\r\n", '1,2,"0', "line 25003: a quote is not closed"),
    ],
)
def test_a_late_fault_gives_the_real_line(read, end, line, message):
    lines = [f"Title{end}", end, *long_file(end=end)]
    lines[10] = lines[24_990] = end
    lines[25_002] = line + end
    with pytest.raises(InputError, match=message):
        read("".join(lines))


def test_rows_keep_their_order_across_blocks(read):
    table = read("".join(long_file(end="\r\n")))
    np.testing.assert_array_equal(table.X[:, 0], np.arange(30_000))
    np.testing.assert_array_equal(table.y, np.arange(30_000) % 2)


@pytest.mark.parametrize("note", ['"one, ""two""\n3,4,5\nsix"', '5" disk'])
def test_quotes_and_line_breaks_in_text_survive_block_cuts(read, note):
    table = read("a,note,label\n" + "".join(f"{n},{note},{n % 2}\n" for n in range(20_001)))
    np.testing.assert_array_equal(table.X, np.arange(20_001)[:, None])


def test_text_and_dates_are_left_out_with_a_notice(read, caplog):
    table = read("day,a,name,ok,label\n31.01.2024,1,Ann,True,0\n01.02.2024,2,Bob,false,1\n")
    assert table.X.tolist() == [[1, 1], [2, 0]]
    assert "text or dates: column 'day', column 'name'" in caplog.text


def test_a_column_whose_numbers_start_late_is_a_feature(read):
    rows = [f"{n},{5 if n == 29_990 else 'NA'},{n % 2}\n" for n in range(30_000)]
    table = read("a,b,label\n" + "".join(rows), missing="mean")
    assert table.schema.feature_names == ["a", "b"]
    assert (table.X[:, 1] == 5).all()


def test_numbers_after_a_long_run_of_text_are_not_left_out(read):
    rows = [f"{n},{n if n > 15_000 else 'offline'},{n % 2}\n" for n in range(30_000)]
    with pytest.raises(InputError, match="line 2, column 'b': 'offline'"):
        read("a,b,label\n" + "".join(rows))


def test_repeated_names_stay_distinct(read):
    assert read("a,a,label\n1,2,0\n3,4,1\n").schema.feature_names == ["a", "a.1"]


def test_an_endless_line_is_refused(read):
    with pytest.raises(BudgetError, match=r"line 2: longer than 500kB.*--memory"):
        read("a,label\n" + "1" * 10**6)


@pytest.mark.parametrize(
    "content",
    [
        "a,tags,label\n1.5,x;y|z,0\n2.5,u;v|w,1\n",
        "a,address,label\n1.5,at 1 2 3 4 St,0\n2.5,at 5 6 7 8 St,1\n",
        "a;p;q;label\n1,5;x;y;0\n2,5;u;v;1\n",
        "a,\tlabel\n1.5,\t0\n2.5,\t1\n",
    ],
)
def test_other_separators_within_values_do_not_mislead(read, content):
    table = read(content)
    assert (table.X.tolist(), table.schema.feature_names) == ([[1.5], [2.5]], ["a"])


def test_an_index_that_pandas_saved_twice_is_no_feature(read):
    table = read(",Unnamed: 0.1,Unnamed: 0,a,a,a.1,label\n0,0,0,5,6,7,0\n1,1,1,5,6,7,1\n")
    assert table.schema.feature_names == ["a", "a.2", "a.1"]
