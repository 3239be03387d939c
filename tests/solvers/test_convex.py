import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from streamhs import HalfspaceClassifier, Oracle, StreamhsWarning

LOSSES = {
    "logistic": lambda m: np.logaddexp(0, -m),
    "hinge": lambda m: np.maximum(1 - m, 0),
    "exponential": lambda m: np.exp(-m),
}


def skewed(rows, features=6):
    X, y, _ = Oracle(features, 0.1, "margin", 0.7, seed=3).sample(rows)
    mixing = np.tril(np.random.default_rng(0).uniform(0.5, 1, (features, features)))
    return X @ mixing * np.geomspace(0.1, 30, features) + 4, y


def objective(classifier, X, y, loss, alpha=0.0):
    penalty = alpha / 2 * np.square(classifier.coef_).sum()
    return LOSSES[loss](y * classifier.decision_function(X)).mean() + penalty


@pytest.mark.parametrize("rows", [2000, 150_000])
@pytest.mark.parametrize("class_weight", [None, "balanced", {-1: 3, 1: 0.5}])
@pytest.mark.parametrize("C", [0.01, np.inf])
def test_logistic_matches_scikit_learn(rows, class_weight, C):
    X, y = skewed(rows)
    ours = HalfspaceClassifier("convex", alpha=1 / (C * rows), class_weight=class_weight).fit(X, y)
    theirs = LogisticRegression(C=C, class_weight=class_weight, solver="newton-cholesky", tol=1e-10)
    np.testing.assert_allclose(
        ours.decision_function(X), theirs.fit(X, y).decision_function(X), atol=5e-3
    )
    assert ours.stop_reason_ == "converged"
    assert ours.n_passes_ < 10


def test_hinge_matches_a_support_vector_machine():
    X, y, _ = Oracle(5, 0.1, "random", 0.3).sample(1500)
    ours = HalfspaceClassifier("convex", loss="hinge", alpha=0.01).fit(X, y)
    theirs = SVC(kernel="linear", C=1 / (0.01 * len(X))).fit(X, y)
    assert objective(ours, X, y, "hinge", 0.01) < objective(theirs, X, y, "hinge", 0.01) + 1e-4


@pytest.mark.parametrize("optimizer", ["lbfgs", "gd"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("bound", [None, 0.5, 100])
def test_every_loss_reaches_its_minimum_within_the_bound(optimizer, loss, bound):
    X, y, _ = Oracle(3, 0.1, "margin", 0.5).sample(40_000)
    X = X * [1, 2, 0.7] + 1
    ours = HalfspaceClassifier("convex", loss=loss, optimizer=optimizer, norm_bound=bound).fit(X, y)
    within = {"type": "ineq", "fun": lambda v: (bound or 1e3) ** 2 - v[:-1] @ v[:-1]}
    best = minimize(
        lambda v: LOSSES[loss](y * (X @ v[:-1] + v[-1])).mean(), np.zeros(4), constraints=within
    )
    assert np.linalg.norm(ours.coef_) <= (bound or np.inf) * (1 + 1e-9)
    assert objective(ours, X, y, loss) < best.fun + 1e-4
    assert ours.stop_reason_ == "converged"


def test_the_default_needs_far_fewer_passes_than_gradient_descent():
    X, y = skewed(100_000)
    default, plain = (HalfspaceClassifier("convex", optimizer=o).fit(X, y) for o in ("lbfgs", "gd"))
    assert default.n_passes_ < plain.n_passes_ / 3
    losses = [record["loss"] for record in plain.history_]
    assert losses == sorted(losses, reverse=True)
    assert losses[0] == pytest.approx(np.log(2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", LOSSES)
def test_no_loss_overflows(loss):
    X, y, _ = Oracle(4, 0).sample(50_000)
    assert HalfspaceClassifier("convex", loss=loss).fit(X, y).score(X, y) > 0.999
    X[-1] = -1e12 * y[-1] * Oracle(4).coef
    with pytest.warns(StreamhsWarning) as said:
        assert np.isfinite(HalfspaceClassifier("convex", loss=loss).fit(X, y).coef_).all()
    assert any("a few rows are far larger" in str(warning.message) for warning in said)
    assert {warning.category for warning in said} == {StreamhsWarning}


@pytest.mark.parametrize("optimizer", ["lbfgs", "gd"])
def test_max_passes_is_kept_and_named(optimizer):
    classifier = HalfspaceClassifier("convex", optimizer=optimizer, max_passes=2).fit(
        *skewed(100_000)
    )
    assert classifier.n_passes_ < 3
    assert classifier.stop_reason_ == "reached max_passes"


def test_wide_data_converges_with_the_cheaper_preconditioner():
    X, y, _ = Oracle(1100, 0.1, "margin").sample(1500)
    X += 2 * X[:, :1]
    ours = HalfspaceClassifier("convex", alpha=0.05).fit(X, y)
    theirs = LogisticRegression(C=1 / (0.05 * len(X)), tol=1e-8, max_iter=1000).fit(
        X.astype(float), y
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=5e-4)
