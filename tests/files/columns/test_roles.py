"""Reading a file as a model's training data was read."""

import pytest

from streamhs.model.schema import Schema
from streamhs.support.errors import InputError

NAMED = "id,a,b,kind\nr1,1,2,cat\nr2,3,4,dog\nr3,5,6,fox\n"
HEADLESS = "0,r1,1,9,2\n1,r2,3,9,4\n"


@pytest.fixture
def named(read):
    return read(NAMED, positive="cat").schema


@pytest.fixture
def headless(read):
    return read(HEADLESS, label=0, drop=("3",)).schema


@pytest.mark.parametrize(
    "content",
    [
        "B ,extra,A\n2,7,1\n",
        "kind,a,b\n,1,2\n",
        "a,b,kind\n1,2,whatever\n",
        "1,2\n",
        "r9,1,2\n",
        "r9,1,2,?\n",
    ],
)
def test_prediction_finds_the_features(read, named, content):
    table = read(content, like=named, labels=False)
    assert table.X.tolist() == [[1, 2]]
    assert table.y is None
    assert table.schema.feature_names == ["a", "b"]


def test_evaluation_inherits_the_label_and_the_positive(read, named):
    table = read("kind,b,a,label\nCAT,2,1,0\ndog,4,3,1\n", like=named)
    assert (table.X.tolist(), table.y.tolist()) == ([[1, 2], [3, 4]], [1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,c,kind\n1,2,cat\n", "lacks 1 column of the model: 'b'"),
        ("a,b,c\n1,2,0\n", "no label column 'kind'"),
        ("a,b,kind\n1,x,cat\n", "line 2, column 'b': 'x'"),
        ("1,2\n3,4\n", "no label"),
        ("1,2,3,4,5,cat\n", "6 columns, 5 of them numeric, but the model has 2 features"),
    ],
)
def test_a_file_that_does_not_match_is_refused(read, named, content, message):
    with pytest.raises(InputError, match=message):
        read(content, like=named)


@pytest.mark.parametrize("content", ["1,r5,1,8,2\n", ",r5,1,8,2\n", "r5,1,8,2\n", "1,2\n"])
@pytest.mark.parametrize("options", [{}, {"label": 0}])
def test_a_headless_layout_is_remembered(read, headless, content, options):
    assert read(content, like=headless, labels=False, **options).X.tolist() == [[1, 2]]


def test_a_headless_label_position_is_remembered(read, headless):
    assert read(HEADLESS, like=headless).labels == [0, 1]


@pytest.mark.parametrize("content", ["1,2,0\n", "label,p,q\n0,1,2\n", "day,p,q,r\nMon,1,2,0\n"])
@pytest.mark.parametrize("labels", [True, False])
def test_a_model_from_numpy_matches_by_position(read, content, labels):
    assert read(content, like=Schema(2), labels=labels).X.tolist() == [[1, 2]]


def test_a_named_label_never_stands_in_for_an_absent_feature(read):
    with pytest.raises(InputError, match="the model has 2 features"):
        read("p,label\n1,0\n", like=Schema(2), labels=False)


def test_a_model_from_a_frame_takes_the_one_other_column_as_the_label(read):
    table = read("outcome,y,x\nwin,2,1\n", like=Schema(2, ["x", "y"]))
    assert (table.X.tolist(), table.labels) == ([[1, 2]], ["win"])


def test_names_that_differ_only_in_case_stay_apart(read):
    like = Schema(2, ["a", "A"])
    assert read("A,a\n2,1\n", like=like, labels=False).X.tolist() == [[1, 2]]
    with pytest.raises(InputError, match="lacks 1 column of the model: 'a'"):
        read("A,b\n2,1\n", like=like, labels=False)


def test_a_model_recognises_its_own_header_of_numbers(read):
    table = read("410,400\n2,1\n", like=Schema(2, ["400", "410"]), labels=False)
    assert table.X.tolist() == [[1, 2]]


@pytest.mark.parametrize("header", ["", "id,p,q\n"])
def test_a_feature_is_not_skipped_as_the_label(read, header):
    content = header + "7,1.5,4\n8,2.5,5\n9,3.5,6\n"
    with pytest.raises(InputError, match=r"too many values to be the label.*--drop"):
        read(content, like=Schema(2), labels=False)
    assert read(content, like=Schema(2), labels=False, drop=("0",)).X[0].tolist() == [1.5, 4]
    assert read(content, like=Schema(2), labels=False, label=-1).X[0].tolist() == [7, 1.5]


def test_a_label_known_only_by_position_is_skipped_with_a_notice(read, caplog):
    table = read("7,1,0\n8,2,\n9,3,1\n9,3,2\n", like=Schema(2, positive=1), labels=False)
    assert table.X[:, 1].tolist() == [1, 2, 3, 3]
    assert "skipped column 2" in caplog.text
