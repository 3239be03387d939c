import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import streamhs
from streamhs import HalfspaceClassifier, InputError, Oracle


def weighted_rows(rows, features=6):
    X, y, _ = Oracle(features, 0.15, "margin", 0.5).sample(rows)
    # The weights depend on a feature and the label, so ignoring them gives another model.
    weights = np.random.default_rng(0).integers(1, 4, rows) + 4.0 * (y * X[:, 0] > 0)
    return X, y, weights


def parameters(classifier):
    return np.append(classifier.coef_, classifier.intercept_)


def apart(a, b):
    return np.linalg.norm(parameters(a) - parameters(b)) / np.linalg.norm(parameters(b))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(("rows", "unit"), [(500, 1), (500, 1e-12), (100_000, 1e9)])
def test_convex_matches_scikit_learn(rows, unit, class_weight):
    X, y, weights = weighted_rows(rows)
    ours = HalfspaceClassifier("convex", alpha=0.01, class_weight=class_weight, memory="32MB")
    shares = np.array([weights[y == label].sum() for label in (-1, 1)]) / weights.sum()
    costs = class_weight and {-1: 0.5 / shares[0], 1: 0.5 / shares[1]}
    theirs = LogisticRegression(C=100 / weights.sum(), class_weight=costs, tol=1e-9)
    assert apart(ours.fit(X, y, unit * weights), theirs.fit(X.astype(float), y, weights)) < 1e-3


@pytest.mark.parametrize(("solver", "rows"), [("convex", 300), ("auto", 5000), ("auto", 150_000)])
def test_a_weight_of_two_means_the_row_twice(solver, rows):
    X, y, weights = weighted_rows(rows)
    repeated = np.repeat(np.arange(rows), weights.astype(int))
    weighted, twice, plain = (
        HalfspaceClassifier(solver, memory="32MB").fit(*data)
        for data in ((X, y, weights), (X[repeated], y[repeated]), (X, y))
    )
    if solver == "convex":
        assert apart(weighted, twice) < 1e-4
        assert weighted.predict_proba(X) == pytest.approx(twice.predict_proba(X), abs=1e-3)
    fresh = weighted_rows(400_000)
    assert weighted.score(*fresh) == pytest.approx(twice.score(*fresh), abs=0.003)
    assert weighted.score(*fresh) > plain.score(*fresh) + 0.006


def with_junk(X, y, kept):
    """The rows at the positions `kept`, among rows that would spoil anything that saw them."""
    junk = np.resize(np.array([np.nan, np.inf, 1e30, -5], X.dtype), (len(kept), X.shape[1]))
    labels = np.resize([np.nan, 7, 1], len(kept))
    junk[kept], labels[kept] = X, y
    return junk, labels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["auto", "opgd", "convex"])
def test_rows_of_weight_zero_change_no_bit_of_a_small_fit(solver):
    X, y, _ = Oracle(6, 0.05, "far").sample(2000)
    kept = np.arange(6000) % 3 == 1
    masked = HalfspaceClassifier(solver).fit(*with_junk(X, y, kept), kept)
    plain = HalfspaceClassifier(solver).fit(X, y)
    np.testing.assert_array_equal(parameters(masked), parameters(plain))
    assert (masked.validation_, masked.history_) == (plain.validation_, plain.history_)
    assert masked.classes_.tolist() == [-1, 1]


@pytest.mark.parametrize("solver", ["auto", "opgd", "convex"])
@pytest.mark.parametrize("layout", ["scattered", "most", "one stretch"])
def test_rows_of_weight_zero_count_nowhere_out_of_core(solver, layout, foreign_store):
    position = np.arange(360_000)
    kept = {
        "scattered": position % 3 > 0,
        "most": position % 3 == 0,
        "one stretch": abs(position - 100_000) < 60_000,
    }[layout]
    X, y, _ = Oracle(8, 0.05, "random", 0.5).sample(int(kept.sum()))
    store = foreign_store(*with_junk(X, y, kept), chunks=(20_000, 8), compressors=None)
    zarr.open_group(store).create_array("w", data=3.0 * kept)
    masked = HalfspaceClassifier(solver, memory="32MB").fit(streamhs.source(store, weight="w"))
    plain = HalfspaceClassifier(solver, memory="32MB").fit(X, y)
    assert apart(masked, plain) < (1e-3 if solver == "convex" else 0.02)
    assert masked._model.training["class_counts"] == plain._model.training["class_counts"]
    assert masked.score(streamhs.source(store, weight="w")) == pytest.approx(masked.score(X, y))


@pytest.mark.parametrize("kind", ["list", "series", "zarr", "dask", "all lazy"])
def test_weights_may_come_in_any_container(kind):
    X, y, weights = weighted_rows(400)
    weights[::7] = 0
    expected = HalfspaceClassifier("convex").fit(X, y, weights)
    lazy = dask.array.from_array
    given = {"list": list, "series": pd.Series, "zarr": zarr.array}.get(kind, lazy)(weights)
    X = lazy(X, 150) if kind == "all lazy" else X
    assert apart(HalfspaceClassifier("convex").fit(X, y, given), expected) < 1e-6


@pytest.mark.parametrize("bad", [-1, np.inf, np.nan, None])
@pytest.mark.parametrize("call", ["fit", "score"])
def test_a_bad_weight_is_named_by_its_row(bad, call, table, classifier):
    weights = [1.0] * len(table[1])
    weights[417] = bad
    fitted = HalfspaceClassifier() if call == "fit" else classifier
    with pytest.raises(InputError, match=r"sample_weight\[417\] is"):
        getattr(fitted, call)(*table, weights)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.zeros(600), "zero for every row"),
        (np.ones(599), r"shape \(599,\), and X has 600 rows"),
        (np.ones((600, 2)), r"shape \(600, 2\)"),
        (["heavy"] * 600, "must hold a number"),
        (np.full(600, 1e-40), "Scale it up"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(weights, message, table):
    with pytest.raises(InputError, match=message):
        HalfspaceClassifier().fit(*table, weights)


def test_opgd_says_why_it_cannot_use_uneven_weights():
    with pytest.raises(InputError, match="by counting rows"):
        HalfspaceClassifier("opgd").fit(*weighted_rows(100))


def test_score_and_evaluate_match_scikit_learn():
    X, y, weights = weighted_rows(3000)
    weights[::5] = 0
    fitted = HalfspaceClassifier("convex").fit(X, y)
    result, predicted = streamhs.evaluate(fitted, X, y, weights), fitted.predict(X)
    expected = metrics.accuracy_score(y, predicted, sample_weight=weights)
    assert fitted.score(X, y, weights) == pytest.approx(expected) == 1 - result.error
    assert result.rows == 2400
    confusion = metrics.confusion_matrix(y, predicted, sample_weight=weights)
    np.testing.assert_array_equal(result.confusion, confusion)
    auc = metrics.roc_auc_score(y, fitted.decision_function(X), sample_weight=weights)
    assert result.auc == pytest.approx(auc, abs=1e-3)
    # Uneven weights tell less than even ones, whatever their total.
    assert np.ptp(result.interval) > np.ptp(streamhs.evaluate(fitted, X, y).interval)


def test_a_weighted_score_counts_an_unknown_label_as_wrong(table, classifier):
    X, y = table[0][:4], classifier.predict(table[0][:4])
    y[2] = 9
    assert classifier.score(X, y, [1, 1, 6, 2]) == pytest.approx(0.4)


def test_ingest_keeps_a_stores_weights_and_all_its_rows(foreign_store, tmp_path):
    X, y, weights = weighted_rows(500)
    X[3], weights[3], weights[9] = np.nan, 0, 0
    store, fast = foreign_store(X, y), tmp_path / "fast.zarr"
    zarr.open_group(store).create_array("importance", data=weights)
    streamhs.ingest(store, fast, weight="importance")
    np.testing.assert_array_equal(zarr.open_group(fast, mode="r")["X"][:], X)
    np.testing.assert_array_equal(zarr.open_group(fast, mode="r")["weight"][:], weights)
    fitted = HalfspaceClassifier("convex").fit(fast)
    assert apart(fitted, HalfspaceClassifier("convex").fit(X, y, weights)) < 1e-9
    assert not {3, 9} & set(streamhs.audit(fitted, fast, top=500).rows)
    assert streamhs.report(fitted, fast).findings.evaluation.error == pytest.approx(
        1 - fitted.score(fast)
    )


def test_a_checkpoint_is_not_reused_for_other_weights(tmp_path):
    X, y, weights = weighted_rows(300)
    classifier = HalfspaceClassifier("convex", checkpoint=tmp_path / "fit.db").fit(X, y, weights)
    first = parameters(classifier)
    np.testing.assert_array_equal(parameters(classifier.fit(X, y, weights)), first)
    assert classifier.n_passes_ == 0
    with pytest.raises(InputError, match="other data"):
        classifier.fit(X, y, weights[::-1])
