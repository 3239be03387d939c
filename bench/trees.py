"""LightGBM at its best: stopped early, with the size of its trees chosen on held-out rows."""

import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import lightgbm
import numpy as np
from numpy.typing import NDArray

# These fits do not change when streamhs does.
CACHE = joblib.Memory(Path(tempfile.gettempdir()) / "streamhs-bench-lightgbm", verbose=0)
# From stumps, which are the smallest trees, to larger ones than any of these tables needs.
LEAVES, LEAF_ROWS = (2, 8, 32, 128, 512), (5, 20)
HELD_OUT, PATIENCE, MOST_ROUNDS = 0.2, 30, 2000


@CACHE.cache
def tuned_predictions(X: Any, y: NDArray, X_test: Any) -> NDArray:
    """The best setting is fitted again to all the rows, for as many rounds as it took."""
    order = np.random.default_rng(0).permutation(len(y))
    held, rest = np.split(order, [round(HELD_OUT * len(y))])
    parts = [(getattr(X, "iloc", X)[rows], y[rows]) for rows in (rest, held)]
    tried = [
        stopped_early(*parts, num_leaves=leaves, min_child_samples=rows, n_jobs=1)
        for leaves, rows in product(LEAVES, LEAF_ROWS)
    ]
    best = min(tried, key=lambda model: min(model.best_score_["valid_0"].values()))
    return best.set_params(n_estimators=best.best_iteration_).fit(X, y).predict(X_test)


def stopped_early(training: tuple, held_out: tuple, **settings: Any) -> Any:
    model = lightgbm.LGBMClassifier(n_estimators=MOST_ROUNDS, verbose=-1, **settings)
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    return model.fit(*training, eval_set=[held_out], callbacks=[stop])
