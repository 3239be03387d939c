"""LightGBM at its best: stopped early, with the size of its trees chosen on held-out rows."""

import math
import time
from functools import cache
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from bench.tuning import cached, tuned

HELD_OUT, PATIENCE, MOST_ROUNDS = 0.2, 30, 2000


@cached
def tuned_predictions(X: Any, y: NDArray, X_test: Any) -> NDArray:
    """The best setting is fitted again to all the rows, for as many rounds as it took."""
    order = np.random.default_rng(0).permutation(len(y))
    held, rest = np.split(order, [round(HELD_OUT * len(y))])
    parts = [(getattr(X, "iloc", X)[rows], y[rows]) for rows in (rest, held)]

    @cache
    def attempt(leaves: float, rows: float) -> tuple[float, Any]:
        settings = {"num_leaves": int(leaves), "min_child_samples": int(rows), "n_jobs": 1}
        model = stopped_early(*parts, **settings)
        return min(model.best_score_["valid_0"].values()), model

    leaves, _ = tuned("LightGBM leaves", lambda n: attempt(n, 20), 8, factor=4, lowest=2)
    _, best = tuned("LightGBM leaf rows", lambda n: attempt(leaves, n), 20, factor=4, lowest=1)
    return best.set_params(n_estimators=best.best_iteration_).fit(X, y).predict(X_test)


def stopped_early(
    training: tuple, held_out: tuple, deadline: float = math.inf, **settings: Any
) -> Any:
    """It also stops once `time.perf_counter()` passes the deadline."""

    def on_time(state: Any) -> None:
        if time.perf_counter() > deadline:
            raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

    model = lightgbm.LGBMClassifier(n_estimators=MOST_ROUNDS, verbose=-1, **settings)
    callbacks = [lightgbm.early_stopping(PATIENCE, verbose=False), on_time]
    return model.fit(*training, eval_set=[held_out], callbacks=callbacks)
