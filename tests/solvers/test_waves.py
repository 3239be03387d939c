"""The default solver on data larger than its budget: one pass, and no blind spots."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamhs
from streamhs import HalfspaceClassifier, Oracle
from streamhs.solvers.recipe import Tuning
from streamhs.support.events import watched_by

SMALL = "32MB"


def logistic_regression(X, y):
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(X, y)


def grouped(seed, rows, groups=300):
    """Three numbers and a one-hot group, sorted by it. One group in five is always positive."""
    random = np.random.default_rng(seed)
    group, X = np.sort(random.integers(groups, size=rows)), np.zeros((rows, 3 + groups), "f4")
    X[:, :3], X[np.arange(rows), 3 + group] = random.standard_normal((rows, 3)), 1
    return X, (group % 5 == 0) | (X[:, 0] + 0.3 * random.logistic(size=rows) > 1)


@pytest.mark.parametrize("compression", [None, "auto"])
def test_a_store_is_read_about_once(compression, foreign_store):
    X, y, _ = Oracle(16, 0.05, "far").sample(600_000)
    store = foreign_store(X, y, chunks=(10_000, 16), compressors=compression)
    classifier = HalfspaceClassifier(memory=SMALL).fit(store)
    assert 1 <= classifier.n_passes_ < 1.25
    assert not [entry for entry in classifier.history_ if "again" in entry["stage"]]


def test_groups_that_the_pilot_never_saw_are_learned():
    (X, y), fresh = grouped(0, 60_000), grouped(1, 30_000)
    ours, theirs = HalfspaceClassifier(memory=SMALL).fit(X, y), logistic_regression(X, y)
    assert 1 - ours.score(*fresh) < 1.1 * (1 - theirs.score(*fresh))
    low, high = ours.validation_["interval"]
    assert low - 0.01 < 1 - theirs.score(*fresh) < high + 0.01


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_flag_in_one_stretch_counts_whatever_its_unit(unit):
    random = np.random.default_rng(0)
    X = np.column_stack([random.standard_normal((200_000, 3)), np.zeros((200_000, 5))])
    for column, start in enumerate(range(1234, 200_000, 41_000), start=3):
        X[start : start + 100, column] = unit
    is_flagged = X[:, 3:].any(axis=1)
    y = (X[:, 0] > 1) | is_flagged
    classifier = HalfspaceClassifier(memory=SMALL).fit(X.astype("f4"), y)
    assert classifier.predict(X[is_flagged]).mean() > 0.95
    assert classifier.score(X, y) >= logistic_regression(X, y).score(X, y)


def test_wide_data_is_read_again_until_it_matches_logistic_regression_on_all_rows():
    random = np.random.default_rng(0)
    X = random.standard_normal((60_000, 300), "f4")
    y = random.random(60_000) < expit(X[:, :9].sum(axis=1))
    ours, theirs = HalfspaceClassifier(memory=SMALL).fit(X, y), logistic_regression(X, y)
    assert ours.stop_reason_ == "converged"
    truth = X[:, :9].sum(axis=1) > 0
    assert 1 - ours.score(X, truth) < 1.15 * (1 - theirs.score(X, truth))
    assert (ours.n_passes_ > 1.1) == any("read again: " in e["stage"] for e in ours.history_)


def test_a_drift_in_time_does_not_favour_the_rows_read_first_or_last():
    random = np.random.default_rng(0)
    X, turn = random.standard_normal((400_000, 8), "f4"), np.linspace(-1, 1, 400_000)
    y = random.random(400_000) < expit(3 * (X[:, 0] + turn * X[:, 1]))
    coef = HalfspaceClassifier(memory=SMALL).fit(X, y).coef_[0]
    assert abs(coef[1] / coef[0]) < 0.02


def test_a_fit_resumes_within_its_pass(tmp_path):
    @contextmanager
    def watcher(title, _):
        if title == "Pass 1: wave 2":
            raise KeyboardInterrupt
        yield lambda _: None

    store = tmp_path / "s.zarr"
    streamhs.generate(store, 600_000, 16, memory=SMALL)
    resumed = HalfspaceClassifier(memory=SMALL, checkpoint=tmp_path / "fit.checkpoint")
    with watched_by(watcher), pytest.raises(KeyboardInterrupt):
        resumed.fit(store)
    unbroken = HalfspaceClassifier(memory=SMALL).fit(store)
    assert resumed.fit(store).n_passes_ < 0.9
    np.testing.assert_array_equal(resumed.coef_, unbroken.coef_)


def test_a_band_does_not_stray_from_the_rows_that_it_is_fitted_to(tmp_path):
    """Near the first boundary the other column decides, so those rows alone would turn it away."""
    X = np.random.default_rng(0).standard_normal((100_000, 2))
    y = np.where(np.abs(X[:, 0]) < 0.3, X[:, 1], X[:, 0]) > 0
    HalfspaceClassifier().fit(X, X[:, 0] > 0).save(path := tmp_path / "model.json")
    model, band = json.loads(path.read_text()), Tuning(0.0, loss="ramp", width=0.1)._asdict()
    model["training"]["recipe"] |= {"tunings": [band], "error": 0.12}
    path.write_text(json.dumps(model))

    classifier = streamhs.load(path).set_params(warm_start=True).fit(X, y)
    least = min(np.mean((X @ [1, tilt] > 0) != y) for tilt in np.linspace(0, 1, 21))
    assert 1 - classifier.score(X, y) < 1.02 * least
    for entry in classifier.history_:
        assert entry["stage"] == "warm start"
        assert entry["errors"] / entry["rows"] == pytest.approx(least, rel=0.1)
