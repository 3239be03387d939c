import numpy as np
import pytest
import zarr

import streamhs
from streamhs.inputs.opening import Request
from streamhs.workflows.describe import describe


def facts(store):
    return describe(Request(store), True, "32MB", 1)


@pytest.mark.parametrize("compression", ["none", "zstd", "blosc"])
def test_an_awkward_store_becomes_a_fast_one(compression, foreign_store, rows_of, tmp_path):
    X, y, _ = streamhs.Oracle(features=6).sample(20_000)
    y = np.where(y > 0, "spam", "ham")
    store = foreign_store(X.astype(">f4"), y[:, None], zarr_format=2, chunks=(9000, 2), order="F")
    streamhs.ingest(store, tmp_path / "fast.zarr", memory="32MB", compression=compression)
    features, labels = rows_of(tmp_path / "fast.zarr")
    np.testing.assert_array_equal(features, X)
    np.testing.assert_array_equal(labels, y)
    found = facts(tmp_path / "fast.zarr")
    assert (found["zarr_format"], found["chunks"], found["codecs"][-1]) == (3, [8192, 6], "crc32c")
    assert found["mapped"] == (compression == "none")


def test_a_store_can_replace_itself(table, foreign_store, rows_of):
    store = foreign_store(*table, chunks=(50, 2))
    streamhs.ingest(store, store, overwrite=True)
    assert facts(store)["mapped"]
    np.testing.assert_array_equal(rows_of(store)[0], table[0])


@pytest.mark.parametrize("labels", [None, ["spam"], [1], [1000, 7], [False, True], [0.0, 1.0]])
def test_labels_keep_their_values(labels, table, foreign_store, tmp_path):
    store = foreign_store(table[0], labels and np.resize(labels, 600), zarr_format=2)
    streamhs.ingest(store, tmp_path / "fast.zarr")
    assert repr(facts(tmp_path / "fast.zarr")["labels"]) == repr(facts(store)["labels"])


def test_a_positive_label_among_many_is_remembered(table, foreign_store, tmp_path):
    store = foreign_store(table[0], table[1] * (1 + np.arange(600) % 2) + 1)
    streamhs.ingest(store, tmp_path / "fast.zarr", positive="1")
    fitted = streamhs.HalfspaceClassifier("convex").fit(tmp_path / "fast.zarr")
    assert fitted.classes_.tolist() == ["not 1", "1"]
    assert fitted.score(store) == fitted.score(tmp_path / "fast.zarr") > 0.8


def test_names_and_row_numbers_survive(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,label\n1,2,x\n,3,y\n4,5,y\n")
    streamhs.ingest(tmp_path / "t.csv", tmp_path / "one.zarr", missing="drop")
    streamhs.ingest(tmp_path / "one.zarr", tmp_path / "two.zarr")
    assert facts(tmp_path / "two.zarr") == facts(tmp_path / "one.zarr")
    assert zarr.open_array(tmp_path / "two.zarr/row", mode="r")[...].tolist() == [0, 2]


@pytest.mark.parametrize(("value", "dtype"), [(7e4, "float16"), (0.5, "int8"), (-1, "uint8")])
def test_a_value_that_the_dtype_cannot_hold_is_refused(value, dtype, foreign_store, tmp_path):
    store = foreign_store(np.array([[1, 2], [3, value]], "f4"), np.arange(2))
    with pytest.raises(streamhs.InputError, match=rf"X\[1, 1\] is .*{dtype} cannot hold"):
        streamhs.ingest(store, tmp_path / "narrow.zarr", dtype=dtype)
    assert not (tmp_path / "narrow.zarr").exists()


def test_harmful_rounding_is_told(foreign_store, tmp_path):
    store = foreign_store(np.arange(8.0).reshape(4, 2) + np.array([0, 1e9]), np.arange(4) % 2)
    with pytest.warns(streamhs.StreamhsWarning, match=r"float32 rounds away .* column 1"):
        streamhs.ingest(store, tmp_path / "narrow.zarr", dtype="float32")
    assert facts(tmp_path / "narrow.zarr")["dtype"] == "float32"


def test_options_for_files_are_refused(table, foreign_store, tmp_path):
    with pytest.raises(streamhs.InputError, match="are for files"):
        streamhs.ingest(foreign_store(*table), tmp_path / "fast.zarr", missing="drop")
