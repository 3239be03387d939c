"""Logistic regression with a tuned ridge."""

from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from bench.tuning import cached, tuned

FOLDS = 5
# Folds take turns until this many rows have been held out.
HELD_OUT_ROWS = 12_000


@cached
def validated_predictions(X: Any, y: NDArray, X_test: Any) -> NDArray:
    """With the ridge that validates best. Dense columns are standardised."""
    if not issparse(X):
        scaler = StandardScaler()
        X = scaler.fit_transform(X.astype(np.result_type(X, np.float32)))
        X_test = scaler.transform(X_test)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(X, y)
    folds = list(islice(folds, -(-FOLDS * HELD_OUT_ROWS // len(y))))
    models = [LogisticRegression(max_iter=1000, warm_start=True) for _ in folds]

    def attempt(C: float) -> tuple[int, None]:
        mistakes = (
            model.set_params(C=C).fit(X[kept], y[kept]).predict(X[held]) != y[held]
            for model, (kept, held) in zip(models, folds, strict=True)
        )
        return sum(map(np.sum, mistakes)), None

    C, _ = tuned("logistic C", attempt, 1 if issparse(X) else 1 / X.shape[1], patience=2)
    return LogisticRegression(C=C, max_iter=1000).fit(X, y).predict(X_test)


@cached
def fewest_mistakes(X: Any, y: NDArray, X_test: Any, y_test: NDArray) -> NDArray:
    """Which test rows it gets wrong, with the ridge that those rows themselves favour."""
    if not np.ptp(y):  # Dawid-Skene may give every row one label.
        return y_test != y[0]
    if not issparse(X):
        centre = X.mean(axis=0, dtype=np.float32)
        length = np.linalg.norm(X - centre) / len(X) ** 0.5
        X, X_test = (X - centre) / length, (X_test - centre) / length
    model = LogisticRegression(max_iter=300, warm_start=True)

    def attempt(C: float) -> tuple[float, NDArray]:
        mistakes = model.set_params(C=C).fit(X, y).predict(X_test) != y_test
        return mistakes.mean(), mistakes

    return tuned("logistic C", attempt, 1, patience=2)[1]
