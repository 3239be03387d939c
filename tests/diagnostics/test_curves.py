import numpy as np
import pandas as pd
import pytest

import streamhs
from streamhs import HalfspaceClassifier
from streamhs.support.errors import InputError


@pytest.fixture(scope="module")
def rows():
    """Risk is highest at both ends of `age`, and higher in one city. `shoe` means nothing."""
    random, n = np.random.default_rng(0), 1500
    X = pd.DataFrame({"shoe": random.normal(size=n), "age": random.uniform(0, 80, n)})
    X["city"] = random.choice(["Oslo", "Lima", "Pune"], n)
    return X, (X["age"] - 40).abs() + 8 * (X["city"] == "Lima") + random.normal(0, 2, n) > 22


@pytest.fixture(scope="module")
def additive(rows):
    return HalfspaceClassifier(boundary="additive", encode="auto").fit(*rows)


def test_a_report_names_the_users_columns_and_draws_their_curves(additive, rows):
    report = streamhs.report(additive, *rows)
    assert [name for name, _ in report.findings.weights] == ["age", "city", "shoe"]
    curve = report.findings.curves[0]
    young, middle, old = np.interp([5, 40, 75], curve.values, curve.effects[0])
    assert curve.name == "age" and middle < 0 < min(young, old)
    # The curve is the model's own: here, for one row whose age is varied.
    varied = rows[0].iloc[[0] * len(curve.values)].assign(age=curve.values)
    assert np.corrcoef(additive.decision_function(varied), curve.effects[0])[0, 1] > 0.999999
    assert 'alt="The score as a function of age"' in report.html()
    assert report.findings.outlook is None


def test_a_flat_models_report_names_the_boundary_to_try(rows):
    def advice(X, y, **options):
        clf = HalfspaceClassifier("convex", **options).fit(X, y)
        return " ".join(streamhs.report(clf, X, y).next_steps)

    assert "--boundary additive" in advice(*rows, encode="auto")
    X = np.random.default_rng(0).normal(size=(1000, 3))
    assert "--boundary curved" in advice(X, X[:, 0] * X[:, 1] + X[:, 2] / 2 > 0)
    assert "--boundary" not in advice(*streamhs.Oracle(3, 0.1, "margin").sample(1000)[:2])


def test_the_theory_says_that_it_is_for_flat_boundaries(additive, rows):
    with pytest.raises(InputError, match="for a flat boundary, and this model's is additive"):
        streamhs.certify(additive, *rows, epsilon=0.05)
    with pytest.raises(InputError, match="for a flat boundary"):
        streamhs.soft_margins(additive, *rows)
