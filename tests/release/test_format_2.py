"""What release 0.2.0 wrote keeps opening. Never regenerate the files in tests/format_2.

All were made from `tickets.csv`. `expected.json` has what each model gave for its first rows.
"""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from release.pins import FORMAT_2

import streamhs

EXPECTED = json.loads((FORMAT_2 / "expected.json").read_text())
TABLE = pd.read_csv(FORMAT_2 / "tickets.csv", dtype={"id": str})
# Each model, and the store that it was fitted to.
STORES = {"many": "dense.zarr", "encoded": "sparse.zarr", "encoded_two": "sparse.zarr"}


def assert_gives_what_it_gave(clf, name, data):
    expected = EXPECTED[name]
    assert clf.classes_.tolist() == expected["classes"]
    assert (clf.coef_.tolist(), clf.validation_) == (expected["coef"], expected["validation"])
    assert clf.feature_names_in_.tolist() == expected["feature_names"]
    assert clf.predict(data)[:8].tolist() == expected["predict"]
    for method in ("decision_function", "predict_proba"):
        np.testing.assert_allclose(getattr(clf, method)(data)[:8], expected[method], atol=1e-5)


@pytest.mark.parametrize("name", ["dense.zarr", "sparse.zarr"])
def test_a_store_opens_whole(name, command):
    assert zarr.open_group(FORMAT_2 / name, mode="r").attrs["format_version"] == 2
    facts = json.loads(command(f"info {FORMAT_2 / name} --check --json")[1])
    counts = {entry["label"]: entry["rows"] for entry in facts["labels"]}
    assert counts == TABLE["team"].value_counts().to_dict()

    assert command(f"ingest {FORMAT_2 / name} -o copy.zarr --layout sparse")[0] == 0
    copy = zarr.open_group("copy.zarr", mode="r")
    arrays = (copy[f"X/{part}"][:] for part in ("data", "indices", "indptr"))
    numbers = scipy.sparse.csr_array(tuple(arrays), copy["X"].attrs["shape"])[:, :2]
    np.testing.assert_array_equal(numbers.toarray(), TABLE[["age", "size"]].astype("f4"))
    assert copy["weight"][:].tolist() == TABLE["weight"].tolist()
    assert copy["kept_0"][:].tolist() == TABLE["id"].tolist()


@pytest.mark.parametrize("name", STORES)
def test_a_model_opens_whole_and_can_be_stored_again(name, tmp_path):
    assert json.loads((FORMAT_2 / f"{name}.json").read_text())["format_version"] == 2
    streamhs.load(FORMAT_2 / f"{name}.json").save(tmp_path / "again.json")
    for path in (FORMAT_2 / f"{name}.json", tmp_path / "again.json"):
        for data in (STORES[name], "tickets.csv"):
            assert_gives_what_it_gave(streamhs.load(path), name, FORMAT_2 / data)


def test_a_pickled_estimator_predicts():
    clf = pickle.loads((FORMAT_2 / "encoded.pickle").read_bytes())
    assert_gives_what_it_gave(clf, "encoded", FORMAT_2 / "tickets.csv")


def test_a_checkpoint_resumes(tmp_path):
    checkpoint, store = shutil.copy(FORMAT_2 / "checkpoint.db", tmp_path), FORMAT_2 / "sparse.zarr"
    resumed = streamhs.HalfspaceClassifier(checkpoint=checkpoint).fit(store)
    assert resumed.n_passes_ == 0
    np.testing.assert_array_equal(resumed.coef_, streamhs.HalfspaceClassifier().fit(store).coef_)


@pytest.mark.parametrize("name", ["dense.zarr", "sparse.zarr"])
def test_a_store_can_be_appended_to(name, command):
    shutil.copytree(FORMAT_2 / name, name)
    TABLE[:10].to_csv("more.csv", index=False)
    assert command(f"ingest more.csv -o {name} --append")[0] == 0
    assert json.loads(command(f"info {name} --check --json")[1])["rows"] == len(TABLE) + 10
