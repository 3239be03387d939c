"""Rivals on two classes in memory. Each takes 0/1 labels, and returns its predictor."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from bench.tuning import cached, tuned

Predictor = Callable[[NDArray], NDArray]


@cached
def predictions(rival: str, X: NDArray, y: NDArray, X_test: NDArray) -> NDArray:
    scaler, dtype = StandardScaler(), np.float32 if X.itemsize == 1 else np.float64
    predict = RIVALS[rival](scaler.fit_transform(X.astype(dtype)), y)
    return predict(scaler.transform(X_test.astype(dtype)))


def _validated(name: str, fit: Callable[..., Predictor], X: NDArray, y: NDArray, C: float) -> float:
    """The inverse ridge with the fewest mistakes on a held-out quarter."""
    X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.25, random_state=0)
    return tuned(name, lambda C: (np.sum(fit(X_fit, y_fit, C)(X_held) != y_held), None), C, 10)[0]


@cached
def _tuned_logistic(X: NDArray, y: NDArray) -> LogisticRegression:
    """Fitted to all the rows. Newton's method converges even where columns are nearly collinear."""
    model = LogisticRegression(solver="newton-cholesky", max_iter=200, warm_start=True)
    C = _validated("logistic C", lambda X, y, C: model.set_params(C=C).fit(X, y).predict, X, y, 1)
    return model.set_params(C=C).fit(X, y)


def logistic(X: NDArray, y: NDArray) -> Predictor:
    return _tuned_logistic(X, y).predict


def linear_svm(X: NDArray, y: NDArray) -> Predictor:
    """The plain hinge, which resists wrong labels better than the default squared one."""

    def fit(X: NDArray, y: NDArray, C: float) -> Predictor:
        return LinearSVC(loss="hinge", C=C, tol=0.01).fit(X, y).predict

    return fit(X, y, _validated("SVM C", fit, X, y, 1e3 / len(y)))


def clean_learning(X: NDArray, y: NDArray) -> Predictor:
    from cleanlab.classification import CleanLearning

    learner = CleanLearning(
        clone(_tuned_logistic(X, y)), seed=0, find_label_issues_kwargs={"n_jobs": 1}
    )
    return learner.fit(X, y).predict


def sigmoid_loss(X: NDArray, y: NDArray) -> Predictor:
    """L-BFGS on Σ σ(−y·score) with a ridge, from the logistic fit."""
    logistic = _tuned_logistic(X, y)
    start = np.append(logistic.coef_, logistic.intercept_).astype(float)

    def fit(X: NDArray, y: NDArray, C: float) -> Predictor:
        signs, ridge = 2.0 * y - 1, 1 / C

        def objective(v: NDArray) -> tuple[float, NDArray]:
            losses = expit(-signs * (X @ v[:-1].astype(X.dtype) + v[-1]))
            slopes = -signs * losses * (1 - losses)
            gradient = np.append(slopes.astype(X.dtype) @ X + ridge * v[:-1], slopes.sum())
            return losses.sum() + ridge / 2 * v[:-1] @ v[:-1], gradient

        v = minimize(objective, start, (), "L-BFGS-B", True, options={"maxiter": 200}).x
        return lambda rows: rows @ v[:-1] + v[-1] > 0

    return fit(X, y, _validated("sigmoid loss C", fit, X, y, 1))


RIVALS = {
    "logistic": logistic,
    "linear SVM": linear_svm,
    "CleanLearning": clean_learning,
    "sigmoid loss": sigmoid_loss,
}
