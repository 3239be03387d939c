import pytest

from streamhs.support.errors import InputError

HEADER = """% It's a comment
@RELATION weather
@attribute 'wind speed'\tREAL
@attribute note string
@attribute wet {0, 1}
@attribute play {'no way', yes}

@DATA
"""
ROWS = "1.5, 'it\\'s, say, 5%', 1, yes\n% another, it's short\n2,calm,0,'no way'\n"


def test_declared_types_quotes_and_comments(read):
    table = read(HEADER + ROWS)
    assert table.X.tolist() == [[1.5, 1], [2, 0]]
    assert table.schema.feature_names == ["wind speed", "wet"]
    assert table.labels == ["yes", "no way"]


def test_a_column_declared_as_text_stays_out_whatever_it_holds(read):
    table = read(HEADER + "1,7,1,yes\n2,8,0,'no way'\n" * 50)
    assert table.schema.feature_names == ["wind speed", "wet"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + ROWS + "?,a,1,yes\n", "line 12, column 'wind speed': the value is missing"),
        (HEADER + "{0 1.5, 3 yes}\n", "sparse ARFF"),
        (HEADER.replace("string", "relational") + ROWS, "line 4.*'relational'"),
        (HEADER.replace("@DATA", ""), "no @data line"),
        (HEADER, "no data rows"),
    ],
    ids=["missing", "sparse", "relational", "cut short", "empty"],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("row", "label"),
    [
        ("1,a,0,yes % it's checked, twice", "yes"),
        ("1,a,0,yes%checked", "yes"),
        ("1,'a',0,\"no way\"", "no way"),
        ("1,\t\"it's, 5%\" ,\t0,\t'no way'\t", "no way"),
        ("1\ta \t0\t'say \"no\"'", 'say "no"'),
        ("1,O'Brien,0,'it''s \\'5%\\''", "it's '5%'"),
        ("  1 , two words , 0 , no way ", "no way"),
    ],
)
def test_comments_quotes_and_tabs_stay_out_of_the_values(read, row, label):
    table = read(f"{HEADER}2,b,1,other\n{row}\r\n")
    assert (table.X.tolist(), table.labels) == ([[2, 1], [1, 0]], ["other", label])


def test_spaces_may_separate_the_values(read):
    table = read(HEADER + "1  'a,  b' 1 yes % one, two\n2 c\t0 'no way'\n")
    assert (table.X.tolist(), table.labels) == ([[1, 1], [2, 0]], ["yes", "no way"])
