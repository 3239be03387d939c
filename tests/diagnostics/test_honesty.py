"""The audit and the report say only what is known, above all of a model that has memorised."""

import logging

import numpy as np
import pandas as pd
import pytest

import streamhs
from streamhs import HalfspaceClassifier, Oracle, StreamhsWarning
from streamhs.diagnostics.report.figures import short_names


@pytest.fixture(scope="module")
def memorised():
    """Each text has three words of its topic, and words of its own. A fifth of the labels flip."""
    random = np.random.default_rng(0)
    truth, flipped = random.integers(3, size=900), random.random(900) < 0.2
    words = np.hstack(
        [
            10 * truth[:, None] + random.integers(10, size=(900, 3)),
            30 + random.integers(1800, size=(900, 6)),
        ]
    )
    X = pd.DataFrame({"text": [" ".join(f"w{word}" for word in row) for row in words]})
    y = np.where(flipped, (truth + random.integers(1, 3, 900)) % 3, truth)
    clf = HalfspaceClassifier("convex", alpha=1e-7, encode={"text": "text"}).fit(X, y)
    assert clf.score(X, y) > 0.99
    return clf, X, y, flipped


def test_memorised_labels_are_judged_by_models_that_did_not_see_them(memorised, caplog):
    clf, X, y, flipped = memorised
    with caplog.at_level(logging.INFO, "streamhs"):
        report = streamhs.report(clf, X, y, top=150)
    audit, evaluation = report.findings.audit, report.findings.evaluation
    assert "did not see" in caplog.text and "did not see" in report.verdict[0].text
    assert audit.held_out_folds == 5 and flipped[audit.rows].mean() > 0.9
    assert audit.expected_flips == pytest.approx(flipped.sum(), rel=0.2)
    low, high = audit.wrong_label_range
    assert 0.7 * flipped.sum() < low < high < 1.3 * flipped.sum()
    assert evaluation.error == pytest.approx(audit.contradicted / len(y))
    assert all(result.recall < 0.9 for result in evaluation.per_class)
    words = [int(name.rpartition("w")[2]) for name, _ in report.findings.weights]
    topics = {
        (word // 10, label)
        for word, label in zip(words, report.findings.favoured, strict=True)
        if word < 30
    }
    assert topics and all(topic == label for topic, label in topics)


def test_a_few_memorised_rows_are_not_called_clean():
    X, y, _ = Oracle(150, 0.3, "random").sample(200)
    clf = HalfspaceClassifier().fit(X, y)
    is_fitted = np.flatnonzero(clf.predict(X) == y)[:80]
    with pytest.warns(StreamhsWarning, match="all of its training rows"):
        report = streamhs.report(clf, X[is_fitted], y[is_fitted])
    assert report.findings.audit.wrong_label_range == (0, None)
    assert report.verdict[1].tone == "bad" and "unknown" in report.verdict[1].text


def test_overlap_gives_a_range_and_a_rare_class_its_recall(halfspace):
    random = np.random.default_rng(0)
    y = random.random(5000) < 0.05
    X = (random.standard_normal(len(y)) + 2 * y)[:, None]
    report = streamhs.report(halfspace([1], -2.6, (False, True)), X, y)
    audit, (error, labels, _) = report.findings.audit, report.verdict
    assert audit.wrong_labels_in_words == f"up to {audit.contradicted}"
    assert "cannot be told apart" in labels.text and "invisible without a review" in labels.text
    assert f"recall is {np.mean(X[y] > 2.6):.1%} for True" in error.text
    assert any("--threshold" in step for step in report.next_steps)


def test_shortened_names_stay_distinct():
    names = [f"a_long_shared_start_{middle}_and_a_long_shared_end" for middle in ("x", "y", "")]
    names += [f"{'s' * 30}{a}{'m' * 30}{b}{'e' * 30}" for a in "12" for b in "12"]
    names += ["w" * 40, "w" * 41]
    short = short_names(names)
    assert len(set(short)) == len(names) and max(map(len, short)) <= 32
