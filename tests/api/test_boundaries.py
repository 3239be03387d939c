"""Boundaries that are not flat, as users meet them."""

import json
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import streamhs
from streamhs import HalfspaceClassifier
from streamhs.api.estimator import model_of
from streamhs.data.block import Block
from streamhs.kernels.dense import DenseMatrix
from streamhs.sampling.held_out import reporting_folds
from streamhs.support.errors import InputError, StreamhsWarning

# A small budget gives a narrow map, which keeps these fits quick.
SMALL = {"memory": "32MB", "n_jobs": 1}


def bent(n, seed=0, flips=0.0):
    """A skewed amount with a spike at 0, a bend, and a column that means nothing."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    X[:, 0] = np.exp(3 * X[:, 0]) * (random.random(n) < 0.7)
    truth = np.where(X[:, 0] == 0, 1, np.tanh(np.log(X[:, 0] + 1e-9))) + np.abs(X[:, 1]) > 1
    return X, truth ^ (random.random(n) < flips), truth


def crossed(n, seed=0, flips=0.0):
    """No sum of curves does better than chance."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 4))
    truth = X[:, 0] * X[:, 1] > 0
    return X, truth ^ (random.random(n) < flips), truth


def error(clf, make):
    X, _, truth = make(2000, seed=99)
    return 1 - clf.score(X, truth)


@pytest.fixture(scope="module")
def additive():
    return HalfspaceClassifier(boundary="additive", **SMALL).fit(*bent(1500, flips=0.1)[:2])


@pytest.fixture(scope="module")
def curved():
    return HalfspaceClassifier(boundary="curved", **SMALL).fit(*crossed(1500, flips=0.1)[:2])


def test_curves_follow_skewed_amounts_and_spikes(additive):
    assert error(additive, bent) < 0.06
    assert additive.n_features_in_ == 3 < additive.coef_.shape[1]


@pytest.mark.filterwarnings("ignore:These rows differ grossly")
def test_an_additive_score_is_a_sum_of_continuous_curves_that_end_level(additive):
    def score(*row):
        return additive.decision_function(np.array([row], float))[0]

    assert score(2, 1, 0) - score(0.1, 1, 0) == pytest.approx(score(2, -2, 1) - score(0.1, -2, 1))
    line = np.column_stack([np.ones(4001), np.linspace(-4, 4, 4001), np.zeros(4001)])
    scores = additive.decision_function(line)
    assert np.abs(np.diff(scores)).max() < 0.02 * np.ptp(scores)
    assert score(1e300, -1e9, 0) == score(1e30, -50, 0)


def test_interactions_are_learned_through_wrong_labels(curved):
    assert error(curved, crossed) < 0.05
    X, y, truth = crossed(1500, flips=0.1)
    assert (y != truth)[streamhs.audit(curved, X, y, top=100).rows].mean() > 0.95


def test_every_way_to_score_agrees(curved, tmp_path):
    X = crossed(600, seed=1)[0]
    expected = model_of(curved).feature_map.apply(X) @ curved.coef_[0] + curved.intercept_
    curved.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["format_version"] == 3
    for scores in (
        curved.decision_function(X),
        curved.decision_function(sparse.csr_array(X)),
        curved.decision_function(da.from_array(X, chunks=250)).compute(),
        np.concatenate([curved.decision_function(part) for part in np.split(X, 60)]),
        streamhs.load(tmp_path / "m.json").decision_function(X),
        pickle.loads(pickle.dumps(curved)).decision_function(X),
    ):
        assert scores == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("n_rows", [5, 600])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_ramp_hides_no_bad_value(curved, n_rows, value):
    X = crossed(n_rows)[0]
    X[3, 1] = value
    with pytest.raises(InputError, match=r"X\[3, 1\] is (NaN|infinite)"):
        curved.predict(X)


@pytest.mark.parametrize(("adversary", "noise"), [("margin", 0.1), ("far", 0.1)])
def test_a_flat_truth_gives_the_flat_model(adversary, noise):
    """Under `far`, a curve would fit the labels as given far better."""
    X, y, _ = streamhs.Oracle(4, noise, adversary).sample(4000)
    flat, clf = (HalfspaceClassifier(boundary=b, **SMALL).fit(X, y) for b in ("flat", "curved"))
    assert np.array_equal(clf.coef_, flat.coef_)


def test_categories_interact_with_numbers_beside_words_that_pass_through():
    def table(seed, n=1200):
        random = np.random.default_rng(seed)
        X = pd.DataFrame({"dose": random.normal(size=n), "kind": random.choice(["a", "b"], n)})
        X["note"] = np.where(random.random(n) < 0.1, "very urgent", "as usual")
        return X, ((X["dose"] > 0) == (X["kind"] == "a")) | (X["note"] == "very urgent")

    encode = {"kind": "category", "note": "text"}
    clf = HalfspaceClassifier(boundary="curved", encode=encode, **SMALL).fit(*table(0))
    assert clf.score(*table(1)) > 0.94
    read = clf.feature_names_in_[model_of(clf).feature_map.columns]
    assert not any(name.startswith("note") for name in read)


def test_rings_of_three_classes():
    X = np.random.default_rng(0).normal(size=(1500, 2))
    y = np.digitize(np.hypot(*X.T), [0.9, 1.5])
    clf = HalfspaceClassifier(boundary="curved", **SMALL).fit(X[:700], y[:700])
    assert clf.score(X[700:], y[700:]) > 0.92


def test_a_store_larger_than_memory_gives_the_same_bits_on_threads_and_from_a_checkpoint(tmp_path):
    X, y, _ = bent(100_000, flips=0.1)
    group = zarr.create_group(store := tmp_path / "rows.zarr")
    group.create_array("X", data=X.astype("f4"), chunks=(8192, 3), compressors=None)
    group.create_array("y", data=y, chunks=(8192,), compressors=None)
    saved = {"checkpoint": tmp_path / "fit.db", "boundary": "additive", "memory": "32MB"}
    first, resumed = (HalfspaceClassifier(n_jobs=1, **saved).fit(store) for _ in range(2))
    threaded = HalfspaceClassifier(n_jobs=2, **saved | {"checkpoint": None}).fit(store)
    assert error(first, bent) < 0.03
    assert resumed.n_passes_ < 1 <= first.n_passes_
    assert np.array_equal(first.coef_, resumed.coef_)
    assert np.array_equal(first.coef_, threaded.coef_)
    with pytest.raises(InputError, match="boundary was 'additive' and is 'flat'"):
        HalfspaceClassifier(**saved | {"boundary": "flat"}).fit(store)


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_later_fits_keep_the_map_and_match_columns_by_name():
    def frame(seed):
        X, y, _ = bent(1000, seed)
        return pd.DataFrame(X, columns=["amount", "level", "other"]), y

    clf = HalfspaceClassifier(boundary="additive", **SMALL).partial_fit(*frame(0), [False, True])
    feature_map, (X, y) = model_of(clf).feature_map, frame(1)
    for carry_on in (clf.partial_fit, clf.set_params(warm_start=True).fit):
        carry_on(X[["other", "level", "amount"]], y)
        assert model_of(clf).feature_map.curves.listed() == feature_map.curves.listed()
        assert clf.score(*frame(2)) > 0.93
    with pytest.raises(InputError, match="partial_fit cannot change it"):
        clf.set_params(boundary="flat").partial_fit(X, y)
    assert clf.fit(X, y).coef_.shape == (1, 3)


def test_a_small_first_batch_gets_a_warning():
    with pytest.warns(StreamhsWarning, match="first batch, which has only 10 rows"):
        HalfspaceClassifier(boundary="curved").partial_fit(*bent(10)[:2], classes=[False, True])


def test_the_command_line_names_the_parts_and_keeps_a_warm_starts_boundary(command):
    X, y, _ = bent(500)
    pd.DataFrame(X, columns=list("abc")).assign(label=y).to_csv("rows.csv", index=False)
    status, _, err = command("fit rows.csv --boundary additive -o first.json")
    assert status == 0 and "The boundary is made of" in err
    assert command("fit rows.csv --warm-start first.json -o next.json")[0] == 0
    assert streamhs.load("next.json").boundary == "additive"


def test_the_papers_methods_stay_flat():
    X, y, _ = crossed(100)
    with pytest.raises(InputError, match="solver='opgd' is for normal features"):
        HalfspaceClassifier("opgd", boundary="curved").fit(X, y)


def test_small_islands_are_found_by_narrow_bumps():
    def islands(n, seed):
        X = np.random.default_rng(seed).uniform(-1, 1, (n, 2))
        return X, np.sin(7 * (X[:, 0] + X[:, 1])) * np.sin(7 * (X[:, 0] - X[:, 1])) > 0.3

    clf = HalfspaceClassifier(boundary="curved", **SMALL).fit(*islands(2500, 0))
    assert clf.score(*islands(2000, 1)) > 0.93


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_the_rows_that_report_have_no_say_in_the_map():
    X, y, _ = bent(5000)
    other_y = y ^ reporting_folds(Block(DenseMatrix(X), y, None, range(len(y))), seed=0)[0]
    ours, theirs = (
        HalfspaceClassifier(boundary="additive", **SMALL).fit(X, v) for v in (y, other_y)
    )
    assert (
        model_of(ours).feature_map.curves.listed() == model_of(theirs).feature_map.curves.listed()
    )
    assert ours.validation_["error"] < 0.1 < 0.9 < theirs.validation_["error"]


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_bumps_that_only_recognise_a_group_are_not_kept():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 8)
    X = random.normal(size=(60, 8))[groups] + 0.05 * random.normal(size=(480, 8))
    clf = HalfspaceClassifier(boundary="curved", **SMALL)
    y = random.integers(2, size=60)[groups]
    assert model_of(clf.fit(X, y)).feature_map is not None
    assert model_of(clf.fit(X, y, groups=groups)).feature_map is None
