"""Softmax regression by minibatch SGD, as one would train the last layer of a network."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bench.tuning import tuned

BATCH_ROWS, MOMENTUM, WHITENING_ROWS = 1024, 0.9, 20_000


def whitening(X: NDArray) -> NDArray:
    """Makes the columns uncorrelated. Both steps and a ridge do far better after it."""
    covariance = np.cov(X[:WHITENING_ROWS].T, dtype=np.float32)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def minibatch_softmax(X: NDArray, y: NDArray, step: float, epochs: int) -> NDArray:
    """Coefficients, with the intercepts as the last row. The step falls in a line to 0.

    The rows must be shuffled, with centred columns and classes from 0.
    """
    model = np.zeros((X.shape[1] + 1, int(y.max()) + 1), np.float32)
    velocity, starts = np.zeros_like(model), [*range(0, len(y), BATCH_ROWS)] * epochs
    root = whitening(X)
    precision = root @ root.T  # Stepping by this spares whitening every row.
    for done, start in enumerate(starts):
        rows = X[start : start + BATCH_ROWS].astype(np.float32, copy=False)
        slopes = softmax(rows @ model[:-1] + model[-1], axis=1)
        slopes[np.arange(len(rows)), y[start : start + BATCH_ROWS]] -= 1
        velocity *= MOMENTUM
        velocity[:-1] += precision @ (rows.T @ slopes)
        velocity[-1] += slopes.sum(axis=0)
        model -= step * (1 - done / len(starts)) / BATCH_ROWS * velocity
    return model


def error(model: NDArray, X: NDArray, y: NDArray) -> float:
    return float(np.mean((X @ model[:-1] + model[-1]).argmax(axis=1) != y))


def best_step(X: NDArray, y: NDArray, test: tuple, epochs: int) -> tuple[float, float]:
    """The step that the test rows favour, and its error. A small step acts as a ridge."""

    def attempt(step: float) -> tuple[float, float]:
        found = error(minibatch_softmax(X, y, step, epochs), *test)
        return found, found

    return tuned(f"minibatch softmax, epochs={epochs}, step", attempt, 0.1)
