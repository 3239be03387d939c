"""cleanlab at its best: out-of-fold probabilities from logistic regression with a tuned ridge."""

import hashlib
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

# These fits take far longer than ours, and do not change when streamhs does.
CACHE = Path(__file__).parent / "out" / "cleanlab"
INVERSE_RIDGES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2)
METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def suspicions(X: NDArray, y: NDArray) -> dict[str, NDArray]:
    """Each row's suspicion by each of cleanlab's methods. The first is its default."""
    chances = out_of_fold(X, y)
    return {method: -get_label_quality_scores(y, chances, method=method) for method in METHODS}


def out_of_fold(X: NDArray, y: NDArray) -> NDArray:
    """For labels from 0. The ridge is weakened until the held-out log loss rises."""
    saved = CACHE / f"{hashlib.sha256(X.tobytes() + y.tobytes()).hexdigest()[:16]}.npy"
    if saved.exists():
        return np.load(saved)
    Z = X.astype(np.float32) - X.mean(axis=0, dtype=np.float32)
    spread = Z.std(axis=0)
    # Embeddings, which come as float16, keep their geometry. A table's columns are standardised.
    Z /= spread.mean() if X.dtype == np.float16 else np.where(spread > 0, spread, 1)
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(Z, y))
    models = [LogisticRegression(max_iter=500, warm_start=True) for _ in folds]
    best, least = np.zeros(0), np.inf
    for C in INVERSE_RIDGES:
        chances = np.empty((len(y), y.max() + 1))
        for model, (train, held) in zip(models, folds, strict=True):
            model.set_params(C=C).fit(Z[train], y[train])
            chances[held] = model.predict_proba(Z[held].astype(np.float64))
        loss = -np.log(chances[np.arange(len(y)), y].clip(1e-15)).mean()
        if loss > least:
            break
        best, least = chances, loss
    CACHE.mkdir(parents=True, exist_ok=True)
    np.save(saved, best)
    return best
