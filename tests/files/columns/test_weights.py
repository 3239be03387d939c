import io

import numpy as np
import pandas as pd
import pytest

from streamhs.support.errors import InputError

TABLE = "a,b,kind,w\n1,2,cat,0.5\n3,4,dog,2\n"
FRAME = pd.read_csv(io.StringIO(TABLE))
HEADLESS = "0.5,1,2,0\n2,3,4,1\n"


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


FORMATS = {
    "csv": (TABLE, "W"),
    "csv by position": (TABLE, -1),
    "headless": (HEADLESS, "0"),
    "parquet": (FRAME.to_parquet(), "w"),
    "arff": (
        "@relation r\n@attribute a real\n@attribute b real\n@attribute kind {cat,dog}\n"
        "@attribute w real\n@data\n" + TABLE.partition("\n")[2],
        "w",
    ),
    "matrix": (as_npy(np.loadtxt(io.StringIO(HEADLESS), delimiter=",")), 0),
    "records": (as_npy(FRAME.to_records(index=False, column_dtypes={"kind": "U3"})), "w"),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_the_weight_is_stored_and_is_neither_a_feature_nor_the_label(read, kind):
    content, weight = FORMATS[kind]
    table = read(content, weight=weight)
    assert (table.X.tolist(), table.y.tolist()) == ([[1, 2], [3, 4]], [0, 1])
    assert (table.weight.tolist(), table.weight.dtype) == ([0.5, 2], "float64")
    assert table.attributes["format_version"] == 2
    assert table.schema.weight_name == (None if kind in ("headless", "matrix") else "w")


def test_a_store_without_weights_stays_format_1(read):
    table = read(TABLE, label="kind")
    assert table.attributes["format_version"] == 1
    assert table.weight is None
    assert "weight_name" not in table.attributes


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
@pytest.mark.parametrize(("cell", "shown"), [("-1", "-1"), ("inf", "inf"), ("", "missing")])
def test_a_bad_weight_is_an_error_whatever_missing_says(read, missing, cell, shown):
    with pytest.raises(InputError, match=f"line 4, column 'w': the weight is {shown}"):
        read(f"{TABLE}5,6,cat,{cell}\n", weight="w", missing=missing)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,kind,w\n1,cat,0\n2,dog,0\n", {"weight": "w"}, "every weight is 0"),
        (TABLE, {"weight": "mass"}, "--weight 'mass' matches no column"),
        (TABLE, {"weight": "w", "label": 3}, "both the label and the weight"),
        (TABLE, {"weight": "kind"}, "line 2, column 'kind': 'cat' is not a number"),
        ("1 1:2 2:3\n0 1:4 2:5\n", {"weight": 1}, "LIBSVM file, which has no column of weights"),
    ],
)
def test_weights_that_cannot_be_used(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"missing": "mean"}, {"dtype": "int8"}])
def test_a_row_of_weight_0_counts_nowhere(read, options, caplog):
    ignored = ",inf,,0\n1e300,1700000001,fox,0\n"
    table = read(TABLE.replace("\n3", f"\n{ignored}3"), weight="w", **options)
    without = read(TABLE, weight="w", **options)
    assert table.attributes == without.attributes | {"source_rows": 4}
    assert (table.X.tolist(), table.X.dtype) == (without.X.tolist(), without.X.dtype)
    assert (table.row.tolist(), table.weight.tolist()) == ([0, 3], [0.5, 2])
    assert "dropped 2 of 4 rows for a weight of 0" in caplog.text


def test_means_count_a_row_as_often_as_its_weight(read):
    rows = "1,8,0,1\n5,,1,3\n" * 20_000 + ",2,1,0.25\n"  # More than one batch.
    table = read("a,b,label,w\n" + rows, weight="w", missing="mean")
    assert table.schema.reading["means"] == pytest.approx([4, 160_000.5 / 20_000.25])
    assert table.X[-1].tolist() == [4, 2]


def test_later_files_need_the_weight_too(write, ingest):
    files = write(TABLE), write("w,kind,b,a\n7,cat,6,5\n"), write("8,9,dog,3\n")
    table = ingest(*files, weight=3)
    assert (table.X[:, 0].tolist(), table.weight.tolist()) == ([1, 3, 5, 8], [0.5, 2, 7, 3])
    with pytest.raises(InputError, match=r"two\.csv: --weight 'w' matches no column"):
        ingest(write(TABLE), write("a,b,kind\n1,2,cat\n", "two.csv"), weight="w")


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("content", ["a,b\n1,2\n", "w,b,a\n0,2,1\n", "1,2\n", "1,2,?,-1\n"])
def test_prediction_ignores_the_weight_which_may_be_absent(read, content, weight):
    table = read(content, like=read(TABLE, weight="w").schema, labels=False, weight=weight)
    assert (table.X.tolist(), table.weight) == ([[1, 2]], None)


def test_evaluation_reads_the_weight_only_when_asked(read):
    like = read(TABLE, weight="w").schema
    assert read(TABLE, like=like).weight is None
    assert read(TABLE, like=like, weight="w").weight.tolist() == [0.5, 2]
    with pytest.raises(InputError, match="--weight 'a' is a feature of the model"):
        read(TABLE, like=like, weight="a")


def test_a_weight_with_a_usual_name_is_never_taken_for_the_label(read):
    like = read("a,target,kind\n1,2,cat\n3,4,dog\n", weight="target").schema
    assert like.label_name == "kind"
    with pytest.raises(InputError, match="no label column 'kind'"):
        read("a,target\n1,2\n", like=like)


def test_a_headless_file_that_may_lack_the_label_or_the_weight_must_say_which(read):
    like = read(HEADLESS, weight=0).schema
    with pytest.raises(InputError, match="may lack either the label or the weight"):
        read("7,8,1\n", like=like, labels=False)
    assert read("7,8,1\n", like=like, labels=False, weight=0).X.tolist() == [[8, 1]]
    assert read("7,8,1\n", like=like, labels=False, label=2).X.tolist() == [[7, 8]]
    assert read("7,8,1\n", like=like).X.tolist() == [[7, 8]]
    assert read(HEADLESS, like=like).X.tolist() == [[1, 2], [3, 4]]
