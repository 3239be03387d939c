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
