"""What release 0.3.0 wrote keeps opening. Never regenerate the files in tests/format_3.

Another solver may go on to other bits, so only the predictions so far are pinned exactly.
"""

import json
import lzma
import pickle
import shutil

import numpy as np
import pytest
import zarr
from release import format_3_cases as cases
from release.pins import FORMAT_3, assert_keys

import streamhs

TABLE = cases.tickets()
EXPECTED = json.loads((FORMAT_3 / "expected.json").read_text())
EXPECTED_STREAMS = json.loads((FORMAT_3 / "streams" / "expected.json").read_text())
# On true labels. A tenth of the given ones are wrong, and a model that forgot errs on half or more.
SOUND_ERROR = 0.04


def unpacked(name):
    return lzma.decompress((FORMAT_3 / f"{name}.xz").read_bytes())


def assert_scores(clf, X, expected):
    found = cases.scores(clf, X)
    assert found["predict"] == expected["predict"]
    for method in ("decision_function", "predict_proba"):
        np.testing.assert_allclose(found[method], expected[method], atol=1e-4)


def assert_holds(store, rows, label, copy):
    """Gives the store as a dense copy, which only a reader of all its parts can make."""
    streamhs.ingest(store, copy, layout="dense", overwrite=True)
    group = zarr.open_group(copy, mode="r")
    np.testing.assert_array_equal(group["X"][:, :3], rows[["age", "size", "load"]].astype("f4"))
    assert [group.attrs["labels"][code] for code in group["y"][:]] == rows[label].tolist()
    return group


@pytest.mark.parametrize("name", cases.STORES)
def test_a_store_opens_whole(name, tmp_path):
    store, (version, options) = FORMAT_3 / f"{name}.zarr", cases.STORES[name]
    assert zarr.open_group(store, mode="r").attrs["format_version"] == version
    copy = assert_holds(store, TABLE, options["label"], tmp_path / "copy.zarr")
    for role in options.keys() & cases.ROLES.keys():
        column = copy.attrs["roles"][role]
        kept = copy[f"kept_{copy.attrs['kept'].index(column)}"]
        assert kept[:].tolist() == TABLE[options[role]].tolist()
    if "encode" in options:
        values = dict(zip(copy.attrs["feature_names"], copy["X"][:].T > 0, strict=True))
        assert values["day=month 02"].tolist() == TABLE["day"].str.contains("-02-").tolist()
        assert values["text=~voi"].tolist() == TABLE["text"].str.contains("invoice").tolist()


def test_a_killed_append_left_the_old_rows_and_can_be_repeated(tmp_path):
    store = shutil.copytree(FORMAT_3 / "killed.zarr", tmp_path / "killed.zarr")
    assert "marked_by" in zarr.open_group(store, mode="r").attrs
    old, new = TABLE[: -cases.TYPED_BATCH_ROWS], TABLE[-cases.TYPED_BATCH_ROWS :]
    assert_holds(store, old, "version", tmp_path / "copy.zarr")
    streamhs.ingest(new[["age", "size", "load", "version"]], store, append=True)
    assert_holds(store, TABLE, "version", tmp_path / "copy.zarr")


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_model_and_its_pickle_open_whole_and_can_be_stored_again(name, tmp_path):
    path, (version, store, _, _) = FORMAT_3 / f"{name}.json", cases.MODELS[name]
    assert json.loads(path.read_text())["format_version"] == version
    streamhs.load(path).save(tmp_path / "again.json")
    loaded = [streamhs.load(path), streamhs.load(tmp_path / "again.json")]
    for clf in (*loaded, pickle.loads(unpacked(f"{name}.pickle"))):
        assert cases.account(clf) == EXPECTED[name]["account"]
        assert_scores(clf, TABLE[: cases.SHOWN_ROWS], EXPECTED[name]["scores"])

    clf = loaded[0]
    assert_scores(clf, FORMAT_3 / f"{store}.zarr", EXPECTED[name]["scores"])
    reasons = streamhs.explain(clf, TABLE[: cases.SHOWN_ROWS])
    assert reasons["reason_1"].to_pylist() == EXPECTED[name]["reasons"]
    assert streamhs.drift(clf, TABLE.assign(size=100 * TABLE["size"])).drifted == ["size"]


def test_the_pinned_models_hold_every_new_part():
    names = "additive", "products", "bumps", "votes"
    *curved, votes = (json.loads((FORMAT_3 / f"{name}.json").read_text()) for name in names)
    additive, products, bumps = (model["feature_map"] for model in curved)
    assert additive["curves"]["columns"] and products["products"]["members"] and bumps["bumps"]
    assert votes["training"]["annotators"] and votes["training"]["mistakes"]


def test_a_sheet_and_votes_are_still_read():
    options = {key: FORMAT_3 / name for key, name in cases.MODELS["votes"][3].items()}
    clf = streamhs.HalfspaceClassifier().fit(streamhs.source(FORMAT_3 / "roles.zarr", **options))
    found, released = cases.account(clf), EXPECTED["votes"]["account"]
    assert_keys(found, {"validation": " ".join(released["validation"])})
    assert_keys(found, {"annotators": " ".join(released["annotators"][0])})
    low, high = released["validation"]["wrong_labels_interval"]
    assert low < clf.validation_["wrong_labels"] < high


def error_of(clf, kind):
    return 1 - clf.score(*cases.true_rows(kind, 1000, seed=2))


@pytest.mark.parametrize("name", cases.STREAMS)
def test_a_pickled_stream_predicts_and_goes_on(name):
    clf, kind = pickle.loads(unpacked(f"streams/{name}.pickle")), cases.STREAMS[name][0]
    assert_scores(clf, cases.true_rows(kind, 2, seed=1)[0], EXPECTED_STREAMS[name])
    before = clf.coef_.copy()
    assert error_of(clf.partial_fit(*cases.noisy_rows(kind, 600, seed=3)), kind) < SOUND_ERROR
    assert not np.array_equal(clf.coef_, before)


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize("name", cases.FITS)
def test_an_unfinished_fit_finishes(name, tmp_path):
    (tmp_path / "fit.db").write_bytes(unpacked(f"unfinished/{name}.db"))
    assert error_of(cases.fit_with(tmp_path / "fit.db", name), cases.FITS[name][0]) < SOUND_ERROR
