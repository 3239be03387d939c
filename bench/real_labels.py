"""Error on reference labels after training on real wrong ones, against a tuned ridge."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

import streamhs
from bench.harness import Options, Record
from bench.labelled import Split, labelled_sets

FOLDS = 5
# Folds take turns until this many rows have been held out.
HELD_OUT_ROWS = 12_000
# The ridge is lowered by steps of √10, until this many in a row have not beaten the best.
PATIENCE = 2
QUICK_ROWS = 5000


def run(options: Options) -> Iterator[Record]:
    for split in labelled_sets(options.data, wide=not options.quick):
        if not options.quick or len(split.y) < QUICK_ROWS:
            yield compared(split, tuned_logistic(split))


def compared(split: Split, rival: NDArray) -> Record:
    ours = streamhs.HalfspaceClassifier().fit(split.X, split.y).predict(split.X_test)
    wrong, rival_wrong = ours != split.y_test, rival != split.y_test
    excess = wrong.astype(int) - rival_wrong
    return {
        "set": split.name,
        "noisy": split.is_noisy,
        "classes": len(np.unique(split.y)),
        "error": wrong.mean(),
        "logistic_error": rival_wrong.mean(),
        "ratio": wrong.mean() / rival_wrong.mean(),
        "standard_errors_above_logistic": excess.mean() / (excess.std() or 1) * len(excess) ** 0.5,
    }


def tuned_logistic(split: Split) -> NDArray:
    """The test predictions of logistic regression, with the ridge that validates best."""
    X, y, X_test = split.X, split.y, split.X_test
    if not issparse(X):
        scaler = StandardScaler()
        X = scaler.fit_transform(X.astype(np.result_type(X, np.float32)))
        X_test = scaler.transform(X_test)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(X, y)
    folds = list(islice(folds, -(-FOLDS * HELD_OUT_ROWS // len(y))))
    models = [LogisticRegression(max_iter=1000, warm_start=True) for _ in folds]
    hits: dict[float, int] = {}
    for C in 10 ** np.arange(-0.5 if issparse(X) else -4, 4, 0.5):
        hits[C] = sum(
            np.sum(model.set_params(C=C).fit(X[kept], y[kept]).predict(X[held]) == y[held])
            for model, (kept, held) in zip(models, folds, strict=True)
        )
        if (best := max(hits, key=hits.get)) not in list(hits)[-PATIENCE:]:
            break
    return models[0].set_params(C=best).fit(X, y).predict(X_test)
