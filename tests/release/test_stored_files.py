"""What release 0.1.0 wrote keeps opening. Never regenerate the files in tests/format_1."""

import json
import pickle
import shutil

import numpy as np
import pytest
from release.pins import FORMAT_1
from sklearn.base import clone

import streamhs


def test_a_store_and_a_model_of_format_1_open():
    classifier = streamhs.load(FORMAT_1 / "model.json")
    assert classifier.classes_.tolist() == ["ham", "spam"]
    assert classifier.feature_names_in_.tolist() == ["a", "b", "c"]
    expected = np.loadtxt(FORMAT_1 / "expected.csv", delimiter=",", skiprows=1, usecols=(0, 2, 3))
    store = FORMAT_1 / "store.zarr"
    np.testing.assert_allclose(classifier.decision_function(store), expected[:, 1], atol=1e-12)
    np.testing.assert_allclose(classifier.predict_proba(store)[:, 1], expected[:, 2], atol=1e-12)
    assert sorted(streamhs.audit(classifier, store, top=1000).rows) == expected[:, 0].tolist()


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    checkpoint = shutil.copy(FORMAT_1 / "checkpoint.db", tmp_path)
    resumed = streamhs.HalfspaceClassifier(checkpoint=checkpoint).fit(FORMAT_1 / "store.zarr")
    assert resumed.n_passes_ == 0
    fresh = streamhs.HalfspaceClassifier().fit(FORMAT_1 / "store.zarr")
    np.testing.assert_array_equal(resumed.coef_, fresh.coef_)


# The release fitted each of these, pickled it, saved it, and recorded what it gave.
ESTIMATORS = FORMAT_1 / "estimators"
EXPECTED = json.loads((ESTIMATORS / "expected.json").read_text())
ANIMALS = ESTIMATORS / "animals.csv"
X = np.loadtxt(ANIMALS, delimiter=",", skiprows=1, usecols=(0, 1, 2))
NOT_CAT = (np.loadtxt(ANIMALS, str, delimiter=",", skiprows=1, usecols=3) != "cat").astype(int)
FITS = {
    "default": ({}, [FORMAT_1 / "store.zarr"]),
    "one_against_rest": (
        {"solver": "convex", "positive": "cat", "class_weight": "balanced", "alpha": 0.01},
        [ANIMALS],
    ),
    "positive_first": ({"solver": "opgd", "positive": 0}, [X, NOT_CAT]),
}


def unpickled(name):
    return pickle.loads((ESTIMATORS / f"{name}.pickle").read_bytes())


def assert_is_the_released_fit(clf, name):
    expected, (options, data) = EXPECTED[name], FITS[name]
    assert clf.get_params().items() >= options.items()
    assert clf.classes_.tolist() == expected["classes"]
    assert (clf.coef_.tolist(), clf.intercept_.tolist()) == (
        expected["coef"],
        expected["intercept"],
    )
    assert list(getattr(clf, "feature_names_in_", [])) == (expected["feature_names"] or [])
    assert clf.predict(X[:8]).tolist() == expected["predict"]
    for method in ("decision_function", "predict_proba"):
        np.testing.assert_allclose(getattr(clf, method)(X[:8]), expected[method], atol=1e-12)

    evaluation = streamhs.evaluate(clf, *data)
    assert evaluation.confusion.tolist() == expected["confusion"]
    assert evaluation.precision == pytest.approx(expected["precision"])
    assert clf.score(*data) == pytest.approx(1 - expected["error"])

    training = json.loads((ESTIMATORS / f"{name}.json").read_text())["training"]
    assert (clf.n_passes_, clf.stop_reason_) == (training["passes"], training["stop_reason"])
    assert (clf.validation_ or {}).items() >= (training["validation"] or {}).items()
    for record, released in zip(clf.history_, training["history"], strict=True):
        assert record.items() >= released.items()


@pytest.mark.parametrize("kind", ["pickle", "model file"])
@pytest.mark.parametrize("name", FITS)
def test_an_estimator_opens_whole_and_can_be_stored_again(name, kind, tmp_path):
    clf = unpickled(name) if kind == "pickle" else streamhs.load(ESTIMATORS / f"{name}.json")
    assert_is_the_released_fit(clf, name)
    assert_is_the_released_fit(pickle.loads(pickle.dumps(clf)), name)
    clf.save(tmp_path / "again.json")
    assert_is_the_released_fit(streamhs.load(tmp_path / "again.json"), name)


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_pickled_estimator_can_be_cloned_and_refitted(name):
    (options, data), old = FITS[name], unpickled(name)
    new = streamhs.HalfspaceClassifier(**{"memory": "1GB"} | options)  # The default of its day.
    assert clone(old).get_params() == new.get_params()
    old.coef_ = np.zeros((1, 3))
    np.testing.assert_array_equal(old.fit(*data).coef_, new.fit(*data).coef_)
