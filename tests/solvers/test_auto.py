import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamhs import HalfspaceClassifier, Oracle
from streamhs.data.synthetic import ADVERSARIES
from streamhs.support.gaussian import disagreement

# With this budget, 200,000 rows of 16 features do not fit in memory.
SMALL = "32MB"


def distance(classifier, oracle):
    return disagreement(
        classifier.coef_[0], classifier.intercept_[0], oracle.coef, oracle.threshold
    )


@pytest.mark.parametrize("adversary", ADVERSARIES)
@pytest.mark.parametrize(("rows", "memory"), [(20_000, "1GB"), (200_000, "1GB"), (200_000, SMALL)])
def test_it_matches_the_planted_halfspace(adversary, rows, memory):
    oracle = Oracle(16, 0.1, adversary, -1.0, seed=21)
    classifier = HalfspaceClassifier(memory=memory).fit(*oracle.sample(rows)[:2])
    X, y, flipped = oracle.sample(100_000, draw=1)
    error = 1 - classifier.score(X, y)
    assert error < 1.05 * flipped.mean()
    assert classifier.stop_reason_.startswith("converged")
    low, high = classifier.validation_["interval"]
    assert abs(classifier.validation_["error"] - error) < high - low + 0.001


def test_sharp_noise_takes_few_passes_and_more_rows_help():
    oracle = Oracle(16, 0.05, "far", 0.5)
    few, many = (
        HalfspaceClassifier(memory=SMALL).fit(*oracle.sample(n)[:2]) for n in (10**5, 10**6)
    )
    assert many.n_passes_ < 1.25
    assert distance(many, oracle) < distance(few, oracle) / 3
    assert many.validation_["logistic_error"] > 1.5 * many.validation_["error"]
    assert many.validation_["majority_error"] == pytest.approx(
        min(many._model.training["class_counts"]) / 1e6, abs=0.01
    )


def test_smooth_noise_loses_nothing_to_logistic_regression():
    oracle = Oracle(16, 0.15, "margin", 0.5)
    X, y, _ = oracle.sample(1_000_000)
    ours = HalfspaceClassifier(memory=SMALL).fit(X, y)
    assert (ours.stop_reason_, round(ours.n_passes_, 1)) == ("converged", 1)
    assert distance(ours, oracle) < 1.25 * distance(LogisticRegression().fit(X, y), oracle)


@pytest.mark.parametrize("cap", [1, 2, 3, 4])
@pytest.mark.parametrize("adversary", ["far", "margin"])
def test_max_passes_is_kept(cap, adversary):
    oracle = Oracle(16, 0.05, adversary)
    classifier = HalfspaceClassifier(memory=SMALL, max_passes=cap).fit(*oracle.sample(400_000)[:2])
    assert classifier.n_passes_ < cap + 0.2
    assert distance(classifier, oracle) < 0.015


@pytest.mark.parametrize("memory", ["1GB", SMALL])
def test_order_scale_and_correlation_do_not_matter(memory):
    oracle, random = Oracle(16, 0.05, "far", 1.0), np.random.default_rng(0)
    X, y, flipped = oracle.sample(200_000)
    order = np.lexsort((X[:, 0], y))
    rotation = np.linalg.qr(random.standard_normal((16, 16)))[0]
    mixed = (X[order] * np.geomspace(1, 1e-4, 16) @ rotation + 50) * np.geomspace(1e-6, 1e6, 16)
    classifier = HalfspaceClassifier(memory=memory).fit(mixed, y[order])
    assert 1 - classifier.score(mixed, y[order]) < 1.02 * flipped.mean()


def test_a_class_of_one_row_in_a_thousand_is_found_in_one_stretch():
    oracle = Oracle(8, 0, threshold=-3.1)
    X, y, _ = oracle.sample(500_000)
    order = np.argsort(y, kind="stable")
    classifier = HalfspaceClassifier(memory=SMALL).fit(X[order], y[order])
    assert (y == 1).mean() < 0.0011
    assert distance(classifier, oracle) < 0.1 * (y == 1).mean()


AWKWARD = {
    "constant": lambda X, r: np.column_stack([X, np.zeros(len(X)), np.full(len(X), 0.1)]),
    "copied": lambda X, r: np.column_stack([X, X[:, :2]]),
    "collinear": lambda X, r: np.column_stack([X, X @ r.standard_normal((8, 3))]).astype("f4"),
    "heavy-tailed": lambda X, r: np.column_stack([X, r.standard_cauchy((len(X), 3))]),
    "rare": lambda X, r: np.column_stack([X, r.random((len(X), 3)) < 2e-4]),
    "huge": lambda X, r: X.astype(float) * 1e100,
    "tiny": lambda X, r: X.astype(float) * 1e-100,
    "timestamps": lambda X, r: X.astype(float) * 100 + 1.7e12,
    "float32 offset": lambda X, r: (X + 1e4).astype("f4"),
    "float16": lambda X, r: X.astype("f2"),
    "one wild row": lambda X, r: X * np.where(np.arange(len(X)) == 7, 1e9, 1)[:, None],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [10_000, 200_000])
@pytest.mark.parametrize("change", AWKWARD)
def test_awkward_columns_do_no_harm(change, rows):
    X, y, flipped = Oracle(8, 0.05, "far", 0.5).sample(rows)
    X = AWKWARD[change](X, np.random.default_rng(0))
    assert 1 - HalfspaceClassifier(memory=SMALL).fit(X, y).score(X, y) < flipped.mean() + 0.004


@pytest.mark.parametrize("rows", [5000, 400_000])
@pytest.mark.parametrize("kind", ["binary", "cauchy", "clusters"])
def test_features_need_not_be_normal(kind, rows):
    random = np.random.default_rng(1)
    X = {
        "binary": lambda: random.integers(0, 2, (rows, 7)).astype("u1"),
        "cauchy": lambda: random.standard_cauchy((rows, 7)),
        "clusters": lambda: random.standard_normal((rows, 7)) + random.choice([-9, 9], (rows, 1)),
    }[kind]()
    truth = X @ np.ones(7) > 3.5
    y = truth ^ (random.random(rows) < 0.05)
    assert HalfspaceClassifier(memory=SMALL).fit(X, y).score(X, truth) > 0.99


def test_separable_data_is_separated():
    X, y, _ = Oracle(5, 0).sample(3000)
    assert HalfspaceClassifier().fit(X, y).score(X, y) > 0.998


@pytest.mark.parametrize("features", [300, 3000])
def test_more_features_than_rows(features):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 1100)
    X = random.standard_normal((1100, features), "f4") + y[:, None] * 3 / features**0.25
    assert HalfspaceClassifier().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.95


@pytest.mark.parametrize("rows", [2, 3, 50, 200_000])
def test_useless_features_give_the_commoner_class(rows):
    X, y = np.ones((rows, 16)), np.arange(rows) % 3 != 0
    classifier = HalfspaceClassifier(memory=SMALL).fit(X, y)
    assert classifier.score(X, y) == max(y.mean(), (~y).mean())
    assert np.isfinite(classifier.predict_proba(X)).all()


@pytest.mark.parametrize(("rows", "memory"), [(20_000, "1GB"), (400_000, SMALL)])
def test_class_weight_moves_the_boundary_to_where_costs_balance(rows, memory):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 8), "f4")
    y = random.random(rows) < 1 / (1 + np.exp(-3 * X[:, 0]))
    classifier = HalfspaceClassifier(class_weight={True: 5}, memory=memory).fit(X, y)
    assert classifier.intercept_[0] / classifier.coef_[0, 0] == pytest.approx(
        np.log(5) / 3, abs=0.1
    )


def test_real_data_with_its_own_labels_is_no_worse_than_logistic_regression():
    X, y = load_breast_cancer(return_X_y=True)
    theirs = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), X, y).mean()
    assert cross_val_score(HalfspaceClassifier(), X, y).mean() > theirs - 0.01


def test_a_fit_that_separates_its_rows_keeps_a_ridge_that_counts():
    """At a vanishing ridge, the fit to all the rows would stay where a fold's fit left it."""
    random = np.random.default_rng(0)
    y = random.integers(3, size=150)
    X = 0.25 * random.standard_normal((3, 400))[y] + random.standard_normal((150, 400))
    model = HalfspaceClassifier().fit(X, y)
    assert model.score(X, y) == 1
    assert min(tuning["ridge"] for tuning in model._model.training["recipe"]["tunings"]) > 1e-3
