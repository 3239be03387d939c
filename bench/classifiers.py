"""The rivals in accuracy. Each takes rows in memory with 0/1 labels, and returns its predictor."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import streamhs

Predictor = Callable[[NDArray], NDArray]
Learner = Callable[[NDArray, NDArray], Predictor]


def _standardised(learn: Learner) -> Learner:
    def fit(X: NDArray, y: NDArray) -> Predictor:
        scaler = StandardScaler()
        predict = learn(scaler.fit_transform(X.astype(float)), y)
        return lambda rows: predict(scaler.transform(rows.astype(float)))

    return fit


def _logistic_regression() -> LogisticRegression:
    # Newton's method reaches the optimum even where columns are nearly collinear.
    return LogisticRegression(solver="newton-cholesky", max_iter=200)


def logistic(X: NDArray, y: NDArray) -> Predictor:
    return _logistic_regression().fit(X, y).predict


def logistic_with_best_threshold(X: NDArray, y: NDArray) -> Predictor:
    score = _logistic_regression().fit(X, y).decision_function
    values, index = np.unique(score(X), return_inverse=True)
    cut = np.cumsum(np.bincount(index, 2 * y - 1)).argmin()
    threshold = values[cut : cut + 2].mean()
    return lambda rows: score(rows) > threshold


def linear_svm(X: NDArray, y: NDArray) -> Predictor:
    """The plain hinge, which resists wrong labels better than the default squared one."""
    return LinearSVC(loss="hinge", C=min(1.0, 1e6 / X.size), max_iter=2000).fit(X, y).predict


def clean_learning(X: NDArray, y: NDArray) -> Predictor:
    from cleanlab.classification import CleanLearning

    learner = CleanLearning(_logistic_regression(), seed=0, find_label_issues_kwargs={"n_jobs": 1})
    return learner.fit(X, y).predict


def sigmoid_loss(X: NDArray, y: NDArray) -> Predictor:
    """L-BFGS on Σ σ(−y·score) from the logistic fit, with its ridge chosen on held-out rows."""

    def fit(X: NDArray, y: NDArray, ridge: float, start: NDArray) -> NDArray:
        signs = 2.0 * y - 1

        def objective(v: NDArray) -> tuple[float, NDArray]:
            losses = expit(-signs * (X @ v[:-1] + v[-1]))
            slopes = -signs * losses * (1 - losses)
            gradient = np.append(slopes @ X + ridge * v[:-1], slopes.sum())
            return losses.sum() + ridge / 2 * v[:-1] @ v[:-1], gradient

        return minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x

    def start(X: NDArray, y: NDArray) -> NDArray:
        model = _logistic_regression().fit(X, y)
        return np.append(model.coef_, model.intercept_)

    X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.25, random_state=0)
    first = start(X_fit, y_fit)
    fits = {ridge: fit(X_fit, y_fit, ridge, first) for ridge in (10.0, 1.0, 1e-3)}
    ridge = min(fits, key=lambda r: np.mean((X_held @ fits[r][:-1] + fits[r][-1] > 0) != y_held))
    v = fit(X, y, ridge, start(X, y))
    return lambda rows: rows @ v[:-1] + v[-1] > 0


LEARNERS: dict[str, Learner] = {
    "streamhs": lambda X, y: streamhs.HalfspaceClassifier().fit(X, y).predict,
    "logistic": _standardised(logistic),
    "logistic, threshold refitted": _standardised(logistic_with_best_threshold),
    "linear SVM": _standardised(linear_svm),
    "CleanLearning": _standardised(clean_learning),
    "sigmoid loss": _standardised(sigmoid_loss),
}
