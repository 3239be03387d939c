"""Seeded problems on which a solver can stop short, and scikit-learn's converged fit to each."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight

from streamhs import HalfspaceClassifier

MEMORY = "32MB"
FEW_ROWS, FRESH_ROWS = 3000, 20_000
ROUTES = ("small", "out of core", "warm", "partial_fit")


class Problem(NamedTuple):
    numbers: np.ndarray
    true: np.ndarray
    given: Any = None
    """The labels to train on, if some are wrong."""
    categories: Any = None
    """Sparse columns, which follow the numbers."""
    weights: Any = None
    is_balanced: bool = False
    is_sorted: bool = False


def blobs(random, n, classes, width, spread, shares=None):
    y = random.choice(classes, n, p=shares)
    centres = spread * random.standard_normal((classes, width))
    return centres[y] + random.standard_normal((n, width)), y


def hashed(random, n, width, per_row=4):
    ids = ((random.zipf(1.3, per_row * n) - 1) % width).astype("i4")
    starts = np.arange(0, per_row * n + 1, per_row, dtype="i4")
    return sp.csr_array((np.ones(per_row * n, "f4"), ids, starts), (n, width))


def flipped(random, y, share):
    classes = y.max() + 1
    others = (y + random.integers(1, classes, len(y))) % classes
    return np.where(random.random(len(y)) < share, others, y)


def ordered(random, n, classes, width):
    X = random.standard_normal((n, width))
    score = X.sum(axis=1) / width**0.5
    cuts = np.quantile(score, np.arange(1, classes) / classes)
    return Problem(X, np.searchsorted(cuts, score + 0.03 * random.standard_normal(n)))


def skewed(random, n, classes):
    X, y = blobs(random, n, classes, 16, 0.6)
    return Problem(np.exp(1.8 * X), y)


def correlated(random, n, classes, width=0):
    """A price and a cost that 40% of the rows have. Only their small difference matters."""
    has, cost, margin = random.random(n) < 0.4, random.normal(100, 20, n), random.normal(0, 2, n)
    other = random.standard_normal(n)
    score = 2 * margin * has + other + 0.3 * random.logistic(size=n)
    y = np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score)
    X = np.column_stack([cost * has, (cost + margin) * has, other])
    return Problem(X, y, categories=hashed(random, n, width) if width else None)


def rare(random, n, is_balanced):
    X, y = blobs(random, n, 5, 12, 0.7, [0.6, 0.3, 0.07, 0.02, 0.01])
    return Problem(X, y, is_balanced=is_balanced)


def clicks(random, n, width, is_balanced):
    categories = hashed(random, n, width, 10)
    score = categories @ random.normal(0, 0.5, width)
    y = random.random(n) < expit(score - score.mean() - 4.5)
    X = random.standard_normal((n, 1))
    return Problem(X, y.astype(int), categories=categories, is_balanced=is_balanced)


def words(random, n, classes, width):
    categories = hashed(random, n, width, 10)
    scores = categories @ random.standard_normal((width, classes))
    y = (scores - scores.mean(axis=0) + random.gumbel(size=scores.shape) / 2).argmax(axis=1)
    X = random.standard_normal((n, 1))
    return Problem(X, y, flipped(random, y, 0.1), categories)


def wrong_labels(random, n, classes, width, **options):
    X, y = blobs(random, n, classes, width, 2.2 / width**0.5)
    return Problem(X, y, flipped(random, y, 0.2), **options)


def uneven_weights(random, n, classes):
    """Light rows have random labels."""
    X, y = blobs(random, n, classes, 10, 0.6)
    is_light = random.random(n) < 0.6
    given = np.where(is_light, random.integers(classes, size=n), y)
    return Problem(X, y, given, weights=random.lognormal(size=n) * np.where(is_light, 0.02, 1))


def bundled(random, n, name, jitter):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    rows = random.integers(len(y), size=n)
    return Problem(
        X[rows] + jitter * X.std(axis=0) * random.standard_normal(X[rows].shape), y[rows]
    )


PROBLEMS = {
    "ordered classes": (ordered, 12, 10),
    "ordered classes, wide": (ordered, 12, 120),
    "skewed, two classes": (skewed, 2),
    "skewed, many classes": (skewed, 6),
    "correlated, sparse": (correlated, 2, 2000),
    "correlated, sparse, wide, many classes": (correlated, 3, 8000),
    "rare classes": (rare, False),
    "rare classes, balanced": (rare, True),
    "rare clicks, balanced": (clicks, 20_000, True),
    "words, two classes": (words, 2, 20_000),
    "words, many classes": (words, 3, 1100),
    "wrong labels, two classes": (wrong_labels, 2, 16),
    "sorted, many classes": (lambda r, n: wrong_labels(r, n, 5, 16, is_sorted=True),),
    "sorted, many classes, wide": (lambda r, n: wrong_labels(r, n, 16, 100, is_sorted=True),),
    "uneven weights": (uneven_weights, 4),
    "breast cancer": (bundled, "breast_cancer", 0.3),
    "digits": (bundled, "digits", 0.5),
}


def many_rows(name):
    """More than MEMORY holds, and more than a stream keeps."""
    make, *arguments = PROBLEMS[name]
    problem = make(np.random.default_rng(0), 100, *arguments)
    if problem.numbers.shape[1] >= 64:
        return 30_000
    return 60_000 if problem.categories is not None and problem.categories.nnz > 500 else 80_000


class Trial:
    """A problem's training rows and fresh ones."""

    def __init__(self, name, rows, seed=0):
        make, *arguments = PROBLEMS[name]
        self.problem = problem = make(np.random.default_rng(seed), rows + FRESH_ROWS, *arguments)
        self.given = problem.true if problem.given is None else problem.given
        self.training = np.arange(rows)
        if problem.is_sorted:
            self.training = np.argsort(self.given[:rows], kind="stable")
        self.fresh, self.X = slice(rows, None), self._beside_categories(problem.numbers)
        self.classes, self.costs = np.unique(self.given), None
        if problem.is_balanced:
            costs = compute_class_weight("balanced", classes=self.classes, y=self.given[:rows])
            self.costs = dict(zip(self.classes.tolist(), costs, strict=True))

    def fitted(self, route):
        if route == "partial_fit":
            model = HalfspaceClassifier(memory=MEMORY, class_weight=self.costs)
            for rows in np.array_split(self.training, 6):
                model.partial_fit(self.X[rows], self.given[rows], self.classes, self._weights(rows))
            return model
        if route == "warm":
            return self._fit(copy(self._cold).set_params(warm_start=True), self.X, self.training)
        return self._cold

    @cached_property
    def _cold(self):
        """It leaves a few of many rows for a warm start to add."""
        rows = self.training[(self.training % 20 > 0) | (len(self.training) <= FEW_ROWS)]
        return self._fit(HalfspaceClassifier(memory=MEMORY, class_weight=self.costs), self.X, rows)

    def error(self, model, X=None):
        """On the true labels of fresh rows."""
        true, predicted = self.problem.true[self.fresh], self._predicted(model, X)
        if self.costs:
            return 1 - balanced_accuracy_score(true, predicted)
        return float(np.mean(predicted != true))

    @cached_property
    def rival(self):
        """The error of a converged fit, with the ridge chosen in hindsight; and that of
        scikit-learn's default on the given labels, which is what `logistic_error` is about.
        """
        X = self._beside_categories(StandardScaler().fit_transform(self.problem.numbers))
        errors = {}
        solver = "newton-cg" if sp.issparse(X) or X.shape[1] > 40 else "newton-cholesky"
        model = LogisticRegression(solver=solver, class_weight=self.costs, warm_start=True)
        for C in (0.01, 0.1, 1):
            errors[C] = self.error(self._fit(model.set_params(C=C), X, self.training), X)
        is_wrong = self._predicted(model, X) != self.given[self.fresh]
        weights = self._weights(self.fresh)
        if self.costs:
            weights = np.array(list(self.costs.values()))[self.given[self.fresh]]
        return min(errors.values()), float(np.average(is_wrong, weights=weights))

    def _predicted(self, model, X):
        return model.predict((self.X if X is None else X)[self.fresh])

    def _fit(self, model, X, rows):
        return model.fit(X[rows], self.given[rows], sample_weight=self._weights(rows))

    def _weights(self, rows):
        return None if self.problem.weights is None else self.problem.weights[rows]

    def _beside_categories(self, numbers):
        numbers, categories = numbers.astype("f4"), self.problem.categories
        return numbers if categories is None else sp.hstack([numbers, categories], "csr")
