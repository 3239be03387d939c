"""A job that a released format can hold still writes it, so its readers find the same things."""

import json

import numpy as np
import pytest
import zarr
from release import pins
from release.pins import FORMAT_2, assert_keys

import streamhs

SCHEMA = "n_features feature_names label_name positive reading"
READING = "n_columns label left_out dtype means"
MODEL = {
    "": "format_version classes intercept coef calibration schema training",
    "calibration": "scale negative_floor positive_floor",
    "schema": SCHEMA,
    "schema.reading": READING,
    "training": "streamhs options rows class_counts passes stop_reason validation history",
    "training.options": "solver epsilon loss class_weight max_passes memory random_state positive "
    "whiten schedule optimizer alpha norm_bound",
    "training.validation": pins.VALIDATION,
    "training.history": pins.ROUND,
}
X, Y, _ = streamhs.Oracle(2).sample(60)
KEPT = np.arange(60) != 4


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """From a table with text labels, a column to leave out and a row to drop."""
    folder = tmp_path_factory.mktemp("written")
    lines = [
        f"{row},{a if KEPT[row] else ''},{b},{'spam' if y > 0 else 'ham'}"
        for row, ((a, b), y) in enumerate(zip(X, Y, strict=True))
    ]
    (folder / "t.csv").write_text("\n".join(["id,a,b,kind", *lines]))
    streamhs.ingest(folder / "t.csv", folder / "t.zarr", drop="id", missing="drop")
    return folder / "t.zarr"


def schema_of(record):
    found = {key: record[key] for key in SCHEMA.split()}
    return found | {"reading": {key: record["reading"][key] for key in READING.split()}}


EXPECTED_SCHEMA = {
    "n_features": 2,
    "feature_names": ["a", "b"],
    "label_name": "kind",
    "positive": None,
    "reading": {
        "n_columns": 4,
        "label": 3,
        "left_out": [0],
        "dtype": "float32",
        "means": pytest.approx(X[KEPT].mean(axis=0), abs=0.05),
    },
}


def assert_layout(group, dtypes):
    assert group.metadata.zarr_format == 3
    assert (group.attrs["creator"], group.attrs["format_version"]) == ("streamhs", 1)
    assert {name: group[name].dtype.name for name in dtypes} == dtypes
    assert group["X"].chunks[1] == group["X"].shape[1]
    assert [codec.to_dict()["name"] for codec in group["X"].metadata.codecs] == ["bytes", "crc32c"]


def test_an_ingested_store(store):
    group = zarr.open_group(store, mode="r")
    assert_layout(group, {"X": "float32", "y": "int8", "row": "int64"})
    assert schema_of(group.attrs) == EXPECTED_SCHEMA
    assert (group.attrs["labels"], group.attrs["source_rows"]) == (["ham", "spam"], 60)
    np.testing.assert_array_equal(group["X"][:], X[KEPT])
    np.testing.assert_array_equal(group["y"][:], Y[KEPT] > 0)
    np.testing.assert_array_equal(group["row"][:], np.flatnonzero(KEPT))


def test_a_generated_store(planted_store):
    group, oracle = zarr.open_group(planted_store, mode="r"), streamhs.Oracle(3)
    assert_layout(group, {"X": "float32", "y": "int8"})
    assert [group.attrs[key] for key in f"{SCHEMA} labels".split()] == [3, *[None] * 3, {}, None]
    planted = [group.attrs["planted"][key] for key in pins.PLANTED.split()]
    assert planted == [oracle.coef.tolist(), 0.0, 0.05, "far", 0, 0]
    np.testing.assert_array_equal(group["y"][:], oracle.sample(3000).y)


def test_a_model_file(store, tmp_path):
    clf = streamhs.HalfspaceClassifier().fit(store)
    clf.save(tmp_path / "model.json")
    model = json.loads((tmp_path / "model.json").read_text())
    assert_keys(model, MODEL)
    assert (model["format_version"], model["classes"]) == (1, ["ham", "spam"])
    assert (model["coef"], model["intercept"]) == (clf.coef_[0].tolist(), clf.intercept_[0])
    assert schema_of(model["schema"]) == EXPECTED_SCHEMA
    assert model["training"]["class_counts"] == np.bincount(Y[KEPT] > 0).tolist()
    assert len(model["calibration"]) == 3  # The release refuses a calibration with another key.


def assert_has_keys_of(written, released, path=""):
    """At every depth. Of a list of records, the first stands for all."""
    if isinstance(released, list) and released and isinstance(released[0], dict):
        assert_has_keys_of(written[0], released[0], path)
    elif isinstance(released, dict):
        assert not released.keys() - written.keys(), path
        for key, value in released.items():
            assert_has_keys_of(written[key], value, f"{path}.{key}")


TICKETS = {"label": "team", "weight": "weight", "keep": "id"}
ENCODED = TICKETS | {"encode": {"plan": "category", "text": "text"}, "layout": "sparse"}


@pytest.mark.parametrize(("name", "options"), [("dense.zarr", TICKETS), ("sparse.zarr", ENCODED)])
def test_a_store_of_format_2(name, options, tmp_path):
    streamhs.ingest(FORMAT_2 / "tickets.csv", tmp_path / name, **options)
    written, released = (zarr.open_group(top / name, mode="r") for top in (tmp_path, FORMAT_2))
    assert_has_keys_of(dict(written.attrs), dict(released.attrs))
    assert written.attrs["format_version"] == 2
    for path, node in released.members(max_depth=None):
        assert dict(written[path].attrs) == dict(node.attrs)
        if isinstance(node, zarr.Array):
            np.testing.assert_array_equal(written[path][:], node[:], strict=True)


@pytest.mark.parametrize(
    ("name", "store", "positive"),
    [("many", "dense", None), ("encoded", "sparse", None), ("encoded_two", "sparse", "login")],
)
def test_a_model_file_of_format_2(name, store, positive, tmp_path):
    clf = streamhs.HalfspaceClassifier(positive=positive).fit(FORMAT_2 / f"{store}.zarr")
    clf.save(tmp_path / f"{name}.json")
    written, released = (
        json.loads((top / f"{name}.json").read_text()) for top in (tmp_path, FORMAT_2)
    )
    del released["training"]["recipe"]  # It is the solver's own, and only a hint to a warm start.
    assert_has_keys_of(written, released)
    for key in ("format_version", "classes"):
        assert written[key] == released[key]
    assert written["calibration"].keys() == released["calibration"].keys()
