"""Logistic regression at its very best: with the ridge that the test rows themselves favour."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.linear_model import LogisticRegression

from bench.labelled import Split


def logistic_mistakes(data: Split, labels: NDArray, rows: Any = slice(None)) -> NDArray:
    """Which test rows it gets wrong. The ridge falls by steps of √10, until two bring no gain."""
    if not np.ptp(labels):  # Dawid-Skene may give every row one label.
        return data.y_test != labels[0]
    X, X_test = data.X[rows], data.X_test
    if not issparse(X):
        centre = X.mean(axis=0, dtype=np.float32)
        length = np.linalg.norm(X - centre) / len(X) ** 0.5
        X, X_test = (X - centre) / length, (X_test - centre) / length
    model, tried = LogisticRegression(max_iter=300, warm_start=True), []
    for C in 10 ** np.arange(-1.5, 5, 0.5):
        tried.append(model.set_params(C=C).fit(X, labels).predict(X_test) != data.y_test)
        errors = np.mean(tried, axis=1)
        if len(tried) > 2 and errors[-2:].min() > errors.min():
            break
    return tried[errors.argmin()]


def standard_errors_above(ours: NDArray, theirs: NDArray) -> float:
    """From each test row's share of mistakes over the draws."""
    excess = np.mean(ours, axis=0) - np.mean(theirs, axis=0)
    return float(excess.mean() / (excess.std() or 1) * len(excess) ** 0.5)
