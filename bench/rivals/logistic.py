"""Logistic regression at its very best: with the ridge that the test rows themselves favour."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.linear_model import LogisticRegression

from bench.tuning import cached, tuned

# Fewer dense columns are a table's, and are standardised. Embeddings keep their geometry.
EMBEDDING_FEATURES = 200


@cached
def fewest_mistakes(X: Any, y: NDArray, X_test: Any, y_test: NDArray) -> NDArray:
    """Which test rows it gets wrong."""
    if len(np.unique(y)) == 1:  # Dawid-Skene may give every row one label.
        return y_test != y[0]
    is_dense, d = not issparse(X), X.shape[1]
    if is_dense:
        centre = X.mean(axis=0, dtype=np.result_type(X, np.float32))
        spread = (X - centre).std(axis=0)
        scale = spread.mean() if d >= EMBEDDING_FEATURES else np.where(spread > 0, spread, 1)
        X, X_test = (X - centre) / scale, (X_test - centre) / scale
    # On sparse rows the gradient is so small that a warm start would count as converged at once.
    model = LogisticRegression(max_iter=300, warm_start=is_dense)

    def attempt(C: float) -> tuple[float, NDArray]:
        mistakes = model.set_params(C=C).fit(X, y).predict(X_test) != y_test
        return mistakes.mean(), mistakes

    return tuned("logistic C", attempt, 1 / d if is_dense else 1, patience=2)[1]
