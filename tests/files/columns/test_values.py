"""Missing values and precision."""

import numpy as np
import pytest

from streamhs.files.columns.precision import FeatureSummary
from streamhs.files.options import ReadOptions
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError, StreamhsWarning

GAPS = "a,b,label\n1,10,0\n,20,1\n\n3, n/a ,1\n5,30,1\n3,20,\n"


def column(values):
    return "a,label\n" + "".join(f"{value!r},{n % 2}\n" for n, value in enumerate(values))


@pytest.mark.parametrize("cell", ["", "NA", "nan", "NULL", " ? ", "#N/A", "None"])
def test_a_missing_value_is_an_error_by_default(read, cell):
    with pytest.raises(InputError, match=r"line 3, column 'b'.*--missing drop"):
        read(f"a,b,label\n1,2,0\n3,{cell},1\n")


def test_a_missing_label_is_an_error_by_default(read):
    with pytest.raises(InputError, match="line 3: the label is missing"):
        read("a,label\n1,0\n2,NA\n3,1\n")


def test_drop_keeps_the_row_numbers_across_files(write, ingest, caplog):
    table = ingest(write("a,b,label\n7,7,0\n"), write(GAPS), write(GAPS), missing="drop")
    assert table.row.tolist() == [0, 1, 4, 6, 9]
    assert table.X[:, 0].tolist() == [7, 1, 5, 1, 5]
    assert table.labels == [0, 0, 1, 0, 1]
    assert table.attributes["source_rows"] == 11
    assert "dropped 6 of 11 rows" in caplog.text


def test_a_row_with_only_a_label_is_not_a_blank_row(read):
    assert read("a,b,label\n1,2,0\n,,1\n,,\n3,4,1\n", missing="drop").row.tolist() == [0, 2]


def test_dropping_every_row_is_an_error(read):
    with pytest.raises(InputError, match="every row has a missing value"):
        read("a,b,label\n1,,0\n,2,1\n", missing="drop")


def test_mean_fills_values_and_drops_unlabelled_rows(read, caplog):
    table = read(GAPS, missing="mean")
    assert table.X.tolist() == [[1, 10], [3, 20], [3, 20], [5, 30]]
    assert table.row.tolist() == [0, 1, 2, 3]
    assert "filled 2 missing values" in caplog.text


def test_prediction_fills_with_the_training_means(read):
    like = read("a,b,label\n1,10,0\n3,30,1\n").schema
    table = read("a,b\n,7\n100,\n", like=like, labels=False, missing="mean")
    assert table.X.tolist() == [[2, 7], [100, 20]]


def test_a_model_without_means_warns(read):
    with pytest.warns(StreamhsWarning, match="no training means"):
        table = read("a,b\n,7\n1,9\n", like=Schema(2), labels=False, missing="mean")
    assert table.X.tolist() == [[1, 7], [1, 9]]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0.1, 0.2, 123.456], "float32"),
        ([0.1, 0.1], "float32"),
        ([0, 2**30], "float32"),
        ([1_700_000_001, 1_600_000_003], "float64"),
        ([50_000.001, 50_000.002], "float64"),
        ([1e300, 1], "float64"),
        ([1e-60, 2e-60], "float64"),
        ([*range(30_000), 123_456_789], "float64"),
    ],
    ids=["plain", "constant", "exact", "timestamps", "offset", "huge", "tiny", "late"],
)
@pytest.mark.filterwarnings("error")
def test_auto_widens_only_where_float32_would_spoil(read, values, dtype):
    table = read(column(values))
    assert table.X.dtype == dtype
    np.testing.assert_array_equal(table.X[:, 0], np.array(values, dtype))


def test_one_row_is_predicted_in_the_precision_of_training(read):
    like = read(column([50_000.001, 50_000.002])).schema
    assert read("a\n50000.001\n", like=like, labels=False).X.tolist() == [[50_000.001]]


@pytest.mark.parametrize(
    ("dtype", "value"), [("float32", 1_700_000_001), ("auto", 1_234_567_890_123_456_789)]
)
def test_lost_digits_are_warned_of(read, dtype, value):
    with pytest.warns(StreamhsWarning, match="rounds away digits of column 'a'"):
        read(column([value, 0]), dtype=dtype)


@pytest.mark.parametrize(
    ("dtype", "misfit"), [("uint8", -1), ("int8", 128), ("int8", 0.5), ("float16", 70_000)]
)
def test_a_chosen_dtype_must_hold_every_value(read, dtype, misfit):
    table = read(column([0, 100]), dtype=dtype, compression="zstd")
    assert (table.X.dtype, table.X.tolist()) == (dtype, [[0], [100]])
    with pytest.raises(InputError, match=f"line 3, column 'a': {misfit} does not fit {dtype}"):
        read(column([0, misfit]), dtype=dtype)


def test_the_summary_merges_batches_with_gaps():
    rng = np.random.default_rng(0)
    rows = rng.normal([0, 1e9], size=(300, 2))
    rows[rng.random(rows.shape) < 0.3] = np.nan
    summary = FeatureSummary(2, np.dtype("float32"))
    for batch in np.array_split(rows, 100):
        summary.update(batch, np.isnan(batch))
    np.testing.assert_allclose(summary.means, np.nanmean(rows, axis=0), rtol=1e-12)
    assert summary.spoiled().tolist() == [False, True]


@pytest.mark.parametrize("option", ["missing", "dtype", "decimal", "separator"])
def test_unknown_option_values_are_refused(option):
    with pytest.raises(InputError, match=f"--{option} 'nonsense'"):
        ReadOptions(**{option: "nonsense"})


def test_a_model_fitted_with_means_fills_gaps_unless_told_otherwise(command, tmp_path):
    (tmp_path / "train.csv").write_text("a,b,label\n1,10,0\n,20,0\n3,60,1\n5,30,1\n")
    (tmp_path / "new.csv").write_text("a,b\n,30\n3,\n3,30\n")
    assert command("fit train.csv -o m.json --missing mean --solver convex --alpha 1")[0] == 0
    assert command("predict m.json new.csv -o p.csv")[0] == 0
    scores = np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1, usecols=2)
    assert scores.tolist() == [scores[2]] * 3
    assert "value is missing" in command("predict m.json new.csv -o p.csv --missing error")[2]


@pytest.mark.parametrize("missing", [None, "drop"])
def test_other_models_still_refuse_gaps(read, missing):
    like = read("a,b,label\n1,10,0\n3,30,1\n", missing=missing).schema
    with pytest.raises(InputError, match="the value is missing"):
        read("a,b\n,7\n", like=like, labels=False)
