import numpy as np
import pytest

from streamhs.model.schema import Schema
from streamhs.support.errors import BudgetError, InputError

TRAIN = "# a comment\n+1 1:0.5 3:2 # another\n\n-1 qid:7\t2:-1e1 \n1\n"


def test_absent_indexes_are_zero(read):
    table = read(TRAIN)
    assert table.X.tolist() == [[0.5, 0, 2], [0, -10, 0], [0, 0, 0]]
    assert table.labels == [1, -1, 1]
    assert table.schema.feature_names is None


def test_the_range_of_indexes_spans_all_files(write, ingest):
    table = ingest(write("1 1:1\n"), write("0 3:2 0:3\n"))
    assert table.X.tolist() == [[0, 1, 0, 0], [3, 0, 0, 2]]


@pytest.mark.parametrize(("train", "row"), [(TRAIN, [7, 0, 0]), ("1 0:1\n0 2:1\n", [0, 7, 0])])
def test_a_test_file_keeps_the_base_and_width_of_training(read, train, row):
    like = read(train).schema
    assert read("1 1:7\n", like=like).X.tolist() == [row]
    assert read("1:7\n", like=like, labels=False).X.tolist() == [row]


def test_a_model_from_numpy_sets_the_width(read):
    assert read("1 2:7\n", like=Schema(3)).X.tolist() == [[0, 7, 0]]


def test_dropped_features_stay_dropped(read):
    like = read(TRAIN, drop=("1",)).schema
    assert read("1 1:4 2:5 3:6\n", like=like).X.tolist() == [[4, 6]]


@pytest.mark.parametrize("index", [0, 4])
def test_an_index_that_the_model_lacks_is_refused(read, index):
    with pytest.raises(InputError, match=rf"line 1: '{index}:1' is outside.*1 to 3"):
        read(f"1 {index}:1\n", like=read(TRAIN).schema)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2000000000:1", "limit of 67,108,864 features"),
        ("1 2", "'2' is not index:value"),
        ("1 -2:1", "'-2:1' is not index:value"),
        ("1 2:x", "index 2: 'x' is not a number"),
        ("1 2:nan", "the value is missing"),
        ("2:1", "the label is missing"),
    ],
)
def test_faults_give_their_line(read, line, message):
    with pytest.raises(InputError, match=f"line 6.*{message}"):
        read(TRAIN + line)


def test_many_blocks_and_batches(read):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (4000, 200)) * (rng.random((4000, 200)) < 0.05)
    lines = [
        " ".join([str(n % 2), *(f"{j + 1}:{row[j]}" for j in row.nonzero()[0])])
        for n, row in enumerate(X)
    ]
    table = read("\n".join(lines))
    np.testing.assert_array_equal(table.X, X)
    np.testing.assert_array_equal(table.y, np.arange(4000) % 2)


def test_rows_too_wide_for_the_budget_are_refused(read):
    with pytest.raises(BudgetError, match=r"900,000 columns.*--memory"):
        read("1 900000:1\n0 1:1\n", layout="dense")


def test_rows_with_several_labels_are_refused_unless_labels_are_ignored(read):
    with pytest.raises(InputError, match=r"line 6: '1,7' .*several labels are not supported"):
        read(TRAIN + "1,7 2:1\n", positive=1)
    assert read("1,7 2:1\n", like=Schema(2), labels=False).X.tolist() == [[0, 1]]
