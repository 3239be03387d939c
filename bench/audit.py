"""The share of the top suspects that are planted flips: streamhs against cleanlab.

Both see only the noisy labels, and name as many rows as were flipped. cleanlab gets out-of-fold
probabilities from logistic regression, whose ridge is tuned by cross-validation, and from
gradient boosting. `cleanlab` is its best model and ranking for each case, chosen with hindsight,
and the two other columns are each model with its best ranking.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

import streamhs
from bench.harness import Options, Record
from bench.real_data import NOISES, corrupt, real_sets

SYNTHETIC = (*product(("random", "far"), (0.01, 0.05)), ("pull", 0.01), ("one-sided", 0.01))
THRESHOLDS = (0.0, 1.0)
FEATURES = 32
INVERSE_RIDGES = (0.01, 1.0, 100.0)
SEED = 0


def run(options: Options) -> list[Record]:
    records = []
    for case, X, y, flipped in _cases(options):
        top = int(flipped.sum())
        suspects = streamhs.audit(streamhs.HalfspaceClassifier().fit(X, y), X, y, top=top).rows
        rivals = {
            f"cleanlab_{name}": max(flipped[order[:top]].mean() for order in _rankings(y, chances))
            for name, chances in _out_of_fold(X, y)
        }
        precisions = {"streamhs": flipped[suspects].mean(), "cleanlab": max(rivals.values())}
        records.append(case | {"rows": len(y), "flips": top} | precisions | rivals)
    return records


def _cases(options: Options) -> Iterator[tuple[Record, NDArray, NDArray, NDArray]]:
    rows = 50_000 if options.quick else 200_000
    for (noise, epsilon), threshold in product(SYNTHETIC, THRESHOLDS):
        X, y, flipped = streamhs.Oracle(FEATURES, epsilon, noise, threshold, SEED).sample(rows)
        case = {"data": "normal", "noise": noise, "epsilon": epsilon, "threshold": threshold}
        yield case, X, (y > 0).astype(int), flipped
    for name, X, y in real_sets(options.data, wide=False):
        for noise in (noise for noise in NOISES if noise != "none"):
            noisy = corrupt(X, y, noise, SEED)
            case = {"data": name, "noise": noise, "epsilon": np.mean(noisy != y), "threshold": None}
            yield case, X, noisy, noisy != y


def _out_of_fold(X: NDArray, y: NDArray) -> Iterator[tuple[str, NDArray]]:
    Z, folds = (
        StandardScaler().fit_transform(X),
        StratifiedKFold(5, shuffle=True, random_state=SEED),
    )

    def chances(model: object) -> NDArray:
        return cross_val_predict(model, Z, y, cv=folds, method="predict_proba").astype(float)

    by_ridge = (chances(LogisticRegression(C=C, max_iter=1000)) for C in INVERSE_RIDGES)
    yield "logistic", min(by_ridge, key=lambda fitted: log_loss(y, fitted))
    yield "boosting", chances(HistGradientBoostingClassifier(random_state=SEED))


def _rankings(y: NDArray, chances: NDArray) -> Iterator[NDArray]:
    """With two classes, cleanlab's three quality scores all give one order."""
    quality = get_label_quality_scores(y, chances)
    yield np.argsort(quality, kind="stable")
    adjusted = get_label_quality_scores(y, chances, adjust_pred_probs=True)
    yield np.argsort(adjusted, kind="stable")
    yield np.lexsort((quality, ~find_label_issues(y, chances, n_jobs=1)))
