"""Every tool, on a model of many classes."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streamhs
from streamhs import InputError, Oracle


@pytest.fixture(scope="module")
def twelve(many_scores):
    """A model of twelve classes, and rows of ten of them."""
    oracle = Oracle(6, 0.2, "neighbour", classes=12, overlap=0.3)
    X, y, _ = oracle.sample(40_000)
    names = np.array(list("abcdefghijkl"))
    return many_scores(oracle.coef, names.tolist(), memory="32MB"), X[y < 10], names[y[y < 10]]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("is_weighted", [False, True])
def test_measures_match_scikit_learn(twelve, is_weighted):
    clf, X, y = twelve
    given = {"sample_weight": np.random.default_rng(0).random(len(y)) if is_weighted else None}
    result, predicted = streamhs.evaluate(clf, X, y, **given), clf.predict(X)
    matrix = metrics.confusion_matrix(y, predicted, labels=clf.classes_, **given)
    np.testing.assert_allclose(result.confusion, matrix)
    assert result.error == pytest.approx(1 - metrics.accuracy_score(y, predicted, **given))
    balanced = metrics.balanced_accuracy_score(y, predicted, **given)
    assert result.balanced_accuracy == pytest.approx(balanced)
    top = metrics.top_k_accuracy_score(
        y, clf.decision_function(X), k=5, labels=clf.classes_, **given
    )
    assert result.top5_accuracy == pytest.approx(top)
    expected = metrics.precision_recall_fscore_support(y, predicted, labels=np.unique(y), **given)
    found = [(c.precision, c.recall, c.f1, c.rows) for c in result.per_class]
    np.testing.assert_allclose(found[:10], np.transpose(expected))
    assert found[10] == (0, None, 0, 0)
    assert (result.precision, result.recall, result.f1) == pytest.approx(np.mean(expected, 1)[:3])
    np.fill_diagonal(matrix, 0)
    worst, (i, j) = result.confused_pairs[0], divmod(matrix.argmax(), 12)
    assert (worst.label, worst.predicted) == (clf.classes_[i], clf.classes_[j])
    assert [pair.rows for pair in result.confused_pairs] == pytest.approx(
        np.sort(matrix, None)[:-21:-1]
    )


def test_thousands_of_classes_stay_within_the_budget(many_scores):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((45_000, 2)), random.integers(1500, size=45_000)
    X[::100], y[::100] = 1, 7
    clf = many_scores(random.standard_normal((1500, 2)), memory="32MB")
    streamhs.audit(clf, X[:100], y[:100])  # Compiling is no part of the budget.
    tracemalloc.start()
    result, audit = streamhs.evaluate(clf, X, y), streamhs.audit(clf, X, y, top=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32e6
    assert result.confusion is None and result.error * len(y) == pytest.approx(audit.contradicted)
    assert (result.confused_pairs[0].label, result.confused_pairs[0].rows // 10) == (7, 45)


def test_the_commonest_pair_survives_when_rare_ones_are_forgotten(many_scores):
    random = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 500, endpoint=False)
    clf = many_scores(np.column_stack([np.cos(angles), np.sin(angles)]), memory="32MB")
    X, y = random.standard_normal((50_000, 2)), random.integers(500, size=50_000)
    X[::100], y[::100] = (1, 0), 7
    result = streamhs.evaluate(clf, X, y)
    assert result.confusion is None
    worst = result.confused_pairs[0]
    assert (worst.label, worst.predicted, worst.rows) == (7, 0, pytest.approx(500, abs=2))


def test_the_theory_says_that_it_is_for_two_classes(twelve):
    for name, options in [
        *(("certify", {"epsilon": 0.1}), ("soft_margins", {})),
        *(("report", {"epsilon": 0.1}), ("evaluate", {"threshold": 0.3})),
    ]:
        with pytest.raises(InputError, match="for two classes, and this model has 12"):
            getattr(streamhs, name)(*twelve, **options)


def test_the_commands(command, twelve):
    clf, X, y = twelve
    clf.save("model.json")
    pd.DataFrame(X[:3000]).add_prefix("x").assign(label=y[:3000]).to_parquet("rows.parquet")
    text = command("evaluate model.json rows.parquet")[1]
    assert "Top-5 accuracy" in text and "10 of the model's 12" in text and " → " in text
    assert "isolated" in command("audit model.json rows.parquet -o suspects.csv")[1]
    record = json.loads(command("report model.json rows.parquet -o report.html --json")[1])
    assert record["certificate"] is None and "for two classes" in record["verdict"][2]["text"]
    assert record["logistic_error"] == pytest.approx(record["evaluation"]["error"], abs=0.1)

    assert command("predict model.json rows.parquet -o out.csv --top 2")[0] == 0
    out, chances = pd.read_csv("out.csv"), clf.predict_proba(X[:3000])
    assert " ".join(out) == "row prediction score probability prediction_2 score_2 probability_2"
    order = np.argsort(-chances)[:, :2]
    np.testing.assert_array_equal(out[["prediction", "prediction_2"]], clf.classes_[order])
    best = np.take_along_axis(chances, order, 1)
    np.testing.assert_allclose(out[["probability", "probability_2"]], best)
    np.testing.assert_allclose(out["score"], clf.decision_function(X[:3000]).max(axis=1))
