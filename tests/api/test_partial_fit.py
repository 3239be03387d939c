"""Streams of two classes and of many, dense and sparse. Each outgrows its pilot."""

import pickle
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import log_loss
from sparse_rows import documents

import streamhs
from streamhs import HalfspaceClassifier, InputError, Oracle
from streamhs.support.gaussian import disagreement

ROWS, BATCH = 60_000, 3000
ORACLES = {
    "two": Oracle(8, 0.05, "far", 0.5),
    "many": Oracle(12, 0.1, "far", classes=4, overlap=0.1),
}
KINDS = ["two", "many", "two sparse", "many sparse"]


class Rows(NamedTuple):
    X: Any
    y: np.ndarray


@cache
def data(kind):
    """Rows with wrong labels, and others with true ones."""
    if oracle := ORACLES.get(kind):
        fresh = replace(oracle, noise=0).sample(20_000, draw=1)
        return Rows(*oracle.sample(ROWS)[:2]), Rows(*fresh[:2])
    classes = 2 if kind == "two sparse" else 4
    X, _, true = documents(20_000, 2048, classes, seed=1)
    return Rows(*documents(ROWS, 2048, classes, flipped=0.1)[:2]), Rows(X, true)


def fed(model, X, y, size=BATCH, weights=None):
    for rows in (slice(start, start + size) for start in range(0, len(y), size)):
        own = None if weights is None else weights[rows]
        model.partial_fit(X[rows], y[rows], classes=np.unique(y), sample_weight=own)
    return model


@cache
def streamed(kind):
    return fed(HalfspaceClassifier(), *data(kind)[0])


@cache
def fitted(kind):
    return HalfspaceClassifier(memory="32MB").fit(*data(kind)[0])


def error(model, kind):
    return 1 - model.score(*data(kind)[1])


def confidently_wrong(model, kind):
    X, y = data(kind)[1]
    is_far = model.predict_proba(X).max(axis=1) > np.median(model.predict_proba(X).max(axis=1))
    following = dict(zip(model.classes_, np.roll(model.classes_, 1), strict=True))
    return X[is_far], np.array([following[label] for label in y[is_far]])


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_is_about_as_accurate_as_a_fit(kind):
    # These sparse classes are separable, so a fit gains much from meeting each row several times.
    leeway = 1.5 if "sparse" in kind else 1.05
    assert error(streamed(kind), kind) < leeway * error(fitted(kind), kind) + 0.001
    X, y = (part[-5000:] for part in data(kind)[0])
    ours, theirs = (log_loss(y, model(kind).predict_proba(X)) for model in (streamed, fitted))
    assert ours < 1.1 * theirs


def test_two_classes_come_close_to_the_planted_halfspace():
    model, oracle = streamed("two"), ORACLES["two"]
    assert disagreement(model.coef_[0], model.intercept_[0], oracle.coef, 0.5) < 0.03 * oracle.noise


@pytest.mark.parametrize("first", [streamed, fitted])
@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_of_wrong_labels_does_not_drag_the_model(kind, first):
    model = copy(first(kind))
    model.partial_fit(*confidently_wrong(model, kind))
    assert error(model, kind) < 1.05 * error(first(kind), kind) + 0.002


def test_a_wrong_batch_in_the_pilot_brings_a_new_search():
    X, y = data("two")[1]
    model = HalfspaceClassifier().partial_fit(X[:8000], y[:8000], classes=[-1, 1])
    is_far = (X[8000:12_000] @ ORACLES["two"].coef > 0.5) & (X[8000:12_000, 0] > 0)
    model.partial_fit(X[8000:12_000][is_far], -y[8000:12_000][is_far])
    assert error(model, "two") < 0.005


@pytest.mark.parametrize("kind", KINDS)
def test_the_state_is_bounded_and_carries_on_after_pickling(kind):
    (X, y), model = data(kind)[0], copy(streamed(kind))
    saved = pickle.dumps(model)
    later, resumed = fed(model, X, y, 10_000), fed(pickle.loads(saved), X, y, 10_000)
    assert np.array_equal(later.coef_, resumed.coef_)
    assert not np.array_equal(later.coef_, streamed(kind).coef_)
    assert len(pickle.dumps(later)) < 1.15 * len(saved)


@pytest.mark.parametrize("kind", KINDS)
def test_batches_of_one_class_are_ordinary(kind):
    X, y = data(kind)[0]
    order = np.concatenate([part[np.argsort(y[part])] for part in np.split(np.arange(ROWS), 10)])
    model = fed(HalfspaceClassifier(), X[order], y[order], 1000)
    assert error(model, kind) < 1.15 * error(streamed(kind), kind) + 0.002


def test_a_stream_that_is_sorted_by_class_waits_for_the_second():
    X, y = (part[np.argsort(data("two")[0].y)] for part in data("two")[0])
    assert error(fed(HalfspaceClassifier(), X, y, 5000), "two") < 0.003


@pytest.mark.parametrize("kind", ["many", "many sparse"])
def test_a_class_that_comes_late_is_learned(kind):
    (X, y), (X_fresh, y_fresh) = data(kind)
    early = np.flatnonzero(y[:30_000] != 3)
    model = HalfspaceClassifier().partial_fit(X[early], y[early], range(4))
    fed(model, X[30_000:], y[30_000:])
    late = X_fresh[y_fresh == 3]
    assert np.mean(model.predict(late) == 3) > 0.85 * np.mean(streamed(kind).predict(late) == 3)


@pytest.mark.parametrize("classes", [["ham", "spam"], ["a", "b", "c", "never"]])
def test_a_row_at_a_time(classes):
    random, model = np.random.default_rng(0), HalfspaceClassifier()
    codes = random.integers(min(len(classes), 3), size=540)
    X, y = 5 * np.eye(3)[codes] + random.standard_normal((540, 3)), np.array(classes)[codes]
    assert model.partial_fit(X[:1], y[:1], classes).predict(X[:3]).tolist() == [y[0]] * 3
    for row in range(1, 24):
        model.partial_fit(X[[row]], y[[row]])
    assert model.classes_.tolist() == classes
    assert model.score(X[40:], y[40:]) > 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_is_carried_on_and_not_forgotten(kind, tmp_path):
    (X, y), path = data(kind)[0], tmp_path / "model.json"
    HalfspaceClassifier().fit(X[:6000], y[:6000]).save(path)
    first = error(model := streamhs.load(path), kind)
    assert error(model.partial_fit(X[6000:6050], y[6000:6050]), kind) < 1.05 * first + 0.002
    assert error(fed(model, X[6000:], y[6000:], 9000), kind) < first
    model.save(path)
    assert np.array_equal(streamhs.load(path).coef_, model.coef_)


@pytest.mark.parametrize("kind", ["two", "many sparse"])
def test_weights_count_across_batches(kind):
    X, y = data(kind)[0]
    is_junk = np.arange(ROWS) // BATCH % 3 != 0
    junk = np.where(is_junk, np.roll(y, 1), y)
    model = fed(HalfspaceClassifier(), X, junk, weights=np.where(is_junk, 0.1, 1000))
    alone = fed(HalfspaceClassifier(), X[~is_junk], y[~is_junk])
    assert error(model, kind) < 1.15 * error(alone, kind) + 0.003


def test_a_saved_model_of_one_class_so_far(tmp_path):
    X, y = data("two")[1]
    HalfspaceClassifier().partial_fit(X[:50], [1] * 50, [-1, 1]).save(tmp_path / "model.json")
    assert error(streamhs.load(tmp_path / "model.json").partial_fit(X[:200], y[:200]), "two") < 0.1


def test_a_model_of_a_few_rows_gives_way_to_a_search():
    X, y = (part[:2000] for part in data("two")[0])
    later = HalfspaceClassifier().fit(X[:30], y[:30]).partial_fit(X, y)
    assert np.array_equal(later.coef_, HalfspaceClassifier().partial_fit(X, y, [-1, 1]).coef_)


def test_class_costs_move_the_boundary():
    X, y = Oracle(4, 0, "uniform", classes=3, overlap=0.3).sample(3000)[:2]
    model = fed(HalfspaceClassifier(class_weight={0: 5}), X, y, 1500)
    assert np.mean(model.predict(X) == 0) > 0.5
    with pytest.raises(InputError, match="dict of costs"):
        HalfspaceClassifier(class_weight="balanced").partial_fit(X, y, [0, 1, 2])


@pytest.mark.parametrize("kind", ["many", "two sparse"])
def test_batches_may_change_their_layout(kind):
    X, y = (part[:2000] for part in data(kind)[0])
    other = csr_array(X) if kind == "many" else X.toarray()
    same, changed = (copy(streamed(kind)).partial_fit(rows, y) for rows in (X, other))
    assert np.allclose(same.coef_, changed.coef_, atol=0.05 * same.coef_.std())


def test_a_bad_batch_is_named_and_changes_nothing():
    (X, y), names = data("two")[0], list("abcdefgh")
    frame, model = pd.DataFrame(X[:600], columns=names), HalfspaceClassifier()
    with pytest.raises(InputError, match="classes must be passed on the first call"):
        model.partial_fit(frame, y[:600])
    before = pickle.dumps(model.partial_fit(frame, y[:600], [-1, 1]))
    for batch, message in [
        ((frame, y[:600], [-1, 2]), "the model lacks 2, and the data lacks 1"),
        ((frame, y[:600] + 6, [-1, 1]), "the model knows only -1 and 1"),
        ((frame.drop(columns="c"), y[:600]), "lacks 1 of the model's columns: 'c'"),
        ((frame.assign(d=np.nan), y[:600]), '"d"\\) is NaN'),
    ]:
        with pytest.raises(InputError, match=message):
            model.partial_fit(*batch)
    reordered = model.partial_fit(frame[names[::-1]], y[:600])
    assert np.array_equal(reordered.coef_, pickle.loads(before).partial_fit(frame, y[:600]).coef_)
    assert not hasattr(HalfspaceClassifier("convex"), "partial_fit")


def test_fit_starts_afresh():
    X, y = (part[:500] for part in data("two")[0])
    refitted, fresh = copy(streamed("two")).fit(X, y), HalfspaceClassifier().fit(X, y)
    assert np.array_equal(refitted.partial_fit(X, y).coef_, fresh.partial_fit(X, y).coef_)


def test_inside_incremental():
    from dask_ml import wrappers  # It is slow to import.

    X, y = (da.from_array(part, (10_000, -1)[: part.ndim]) for part in data("two")[0])
    model = wrappers.Incremental(HalfspaceClassifier()).fit(X, y, classes=[-1, 1])
    assert error(model.estimator_, "two") < 0.002
    assert np.array_equal(model.predict(X).compute(), model.estimator_.predict(X.compute()))
