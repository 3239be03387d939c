"""cleanlab at its best: out-of-fold probabilities from a tuned model, and all of its rankings."""

from typing import Any

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from bench.tuning import cached, tuned

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def rankings(y: NDArray, chances: NDArray) -> list[NDArray]:
    """The rows, most suspect first, by each of cleanlab's methods. The first is its default."""
    qualities = [
        get_label_quality_scores(y, chances, method=method, adjust_pred_probs=is_adjusted)
        for method in ("self_confidence", "normalized_margin")
        for is_adjusted in (False, True)
    ]
    qualities.append(get_label_quality_scores(y, chances, method="confidence_weighted_entropy"))
    orders = [np.argsort(quality, kind="stable") for quality in qualities]
    return [*orders, np.lexsort((qualities[0], ~accused(y, chances)))]


def accused(y: NDArray, chances: NDArray) -> NDArray:
    """Whether cleanlab calls each label an issue."""
    return find_label_issues(y, chances, n_jobs=1)


@cached
def logistic_chances(X: Any, y: NDArray) -> NDArray:
    """For labels from 0. The ridge has the least held-out log loss."""
    if not sparse.issparse(X):
        is_embedding = X.dtype == np.float16
        X = X.astype(np.float32) - X.mean(axis=0, dtype=np.float32)
        spread = X.std(axis=0)
        # Embeddings keep their geometry. A table's columns are standardised.
        X /= spread.mean() if is_embedding else np.where(spread > 0, spread, 1)
    folds = list(FOLDS.split(X, y))
    models = [LogisticRegression(max_iter=500, warm_start=True) for _ in folds]

    def attempt(C: float) -> tuple[float, NDArray]:
        chances = np.empty((len(y), y.max() + 1))
        for model, (train, held) in zip(models, folds, strict=True):
            model.set_params(C=C).fit(X[train], y[train])
            chances[held] = model.predict_proba(X[held].astype(np.float64))
        return -np.log(chances[np.arange(len(y)), y].clip(1e-15)).mean(), chances

    return tuned("cleanlab's logistic C", attempt, 1 if sparse.issparse(X) else 1 / X.shape[1])[1]


@cached
def boosted_chances(X: NDArray, y: NDArray) -> NDArray:
    model = HistGradientBoostingClassifier(random_state=0)
    return cross_val_predict(model, X, y, cv=FOLDS, method="predict_proba").astype(float)
