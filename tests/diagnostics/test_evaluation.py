import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streamhs
from streamhs.support.gaussian import disagreement


@pytest.mark.parametrize(("rows", "tolerance"), [(500, 1e-12), (100_000, 1e-5)])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_measures_match_scikit_learn(halfspace, rows, tolerance, scale):
    oracle = streamhs.Oracle(4, 0.1, "margin", 1.0)
    X, y, _ = oracle.sample(rows)
    clf = halfspace(scale * oracle.coef, scale * 0.8, memory="32MB")
    result, predicted = streamhs.evaluate(clf, X, y), clf.predict(X)
    assert result.rows == rows
    assert result.error == pytest.approx(1 - clf.score(X, y))
    assert result.balanced_error == pytest.approx(1 - metrics.balanced_accuracy_score(y, predicted))
    assert result.precision == pytest.approx(metrics.precision_score(y, predicted))
    assert result.recall == pytest.approx(metrics.recall_score(y, predicted))
    auc = metrics.roc_auc_score(y, clf.decision_function(X))
    assert result.auc == pytest.approx(auc, abs=tolerance)
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(y, predicted))
    assert result.disagreement is None


def test_what_one_class_cannot_define_is_none(halfspace):
    X = np.random.default_rng(0).random((40_000, 2))
    result = streamhs.evaluate(halfspace([-1, 0]), X, np.full(len(X), -1))
    assert result.error == 0
    assert (result.auc, result.balanced_error, result.precision, result.recall) == (None,) * 4


def test_the_error_interval_covers_the_truth_at_its_stated_rate(halfspace):
    oracle, coef = streamhs.Oracle(2, 0.05, "random", 0.5), np.array([1.0, 0.0])
    apart = disagreement(coef, 0.3, oracle.coef, 0.5)
    truth, clf = 0.05 * (1 - apart) + 0.95 * apart, halfspace(coef, 0.3)
    intervals = [streamhs.evaluate(clf, *oracle.sample(400, k)[:2]).interval for k in range(500)]
    assert 0.925 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.975


@pytest.mark.parametrize("sign", [1, -1])
def test_a_generated_store_gives_the_exact_disagreement(halfspace, tmp_path, sign):
    oracle = streamhs.generate(tmp_path / "clean.zarr", 100_000, 3, noise=0, threshold=0.5)
    clf = halfspace(sign * 7 * (oracle.coef + 0.2), sign * 2, classes=(-sign, sign))
    result = streamhs.evaluate(clf, tmp_path / "clean.zarr")
    assert 0.03 < result.error < 0.3
    assert result.disagreement == pytest.approx(result.error, abs=0.004)


@pytest.mark.parametrize("case", ["few", "rare", "sorted", "tied"])
def test_areas_and_thresholds_match_scikit_learn(halfspace, case):
    random = np.random.default_rng(0)
    y = random.random(400 if case == "few" else 100_000) < (0.004 if case == "rare" else 0.3)
    x = random.standard_normal(len(y)) + 2 * y
    order = np.argsort(x) if case == "sorted" else slice(None)
    X, y = (x.round() if case == "tied" else x)[order, None], y[order]
    clf = halfspace([2], -2, (False, True), memory="32MB")
    result, chances = streamhs.evaluate(clf, X, y, threshold=0.7), clf.predict_proba(X)[:, 1]
    assert result.auc == pytest.approx(metrics.roc_auc_score(y, X), abs=1e-4)
    assert result.average_precision == pytest.approx(
        metrics.average_precision_score(y, X), abs=5e-4
    )
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(y, chances >= 0.7))
    assert result.f1 == pytest.approx(metrics.f1_score(y, chances >= 0.7))
    for point in result.by_threshold:
        is_above = chances >= point.threshold
        assert point.predicted_share == pytest.approx(is_above.mean())
        assert point.recall == pytest.approx(is_above[y].mean())
        assert point.precision == (pytest.approx(y[is_above].mean()) if is_above.any() else None)


def test_predict_and_evaluate_agree_on_a_threshold(command, halfspace):
    oracle = streamhs.generate("rows.zarr", 2000, 3)
    halfspace(oracle.coef).save("model.json")
    assert command("predict model.json rows.zarr -o out.csv --threshold 0.3")[0] == 0
    out = pd.read_csv("out.csv")
    np.testing.assert_array_equal(out["prediction"] == 1, out["probability"] >= 0.3)
    record = json.loads(command("evaluate model.json rows.zarr --threshold 0.3 --json")[1])
    assert record["error"] == pytest.approx(np.mean(out["prediction"] != oracle.sample(2000).y))
    assert "above 0 and below 1" in command("evaluate model.json rows.zarr --threshold 30")[2]
    assert "many classes" in command("predict model.json rows.zarr -o out.csv --top 2")[2]
