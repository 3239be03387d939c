import numpy as np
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
