"""Accuracy on normal features under every adversary, where the best halfspace is known."""

from collections.abc import Iterator
from itertools import count, product

import numpy as np
from numpy.typing import NDArray

import streamhs
from bench.accuracy.real import predicted
from bench.harness import Options, Record
from bench.rivals.two_classes import RIVALS
from streamhs.data.synthetic import ADVERSARIES
from streamhs.support.gaussian import disagreement

FEATURES = 32
CONDITION = 1e3
GRIDS = {
    "opgd": ((0.01, 0.05), (-1.5, 0, 1), ("plain",)),
    "auto": ((0.01, 0.05, 0.1), (-1, 0, 1), ("plain", "mixed and sorted")),
}


def run(options: Options) -> Iterator[Record]:
    rows, seeds = 100_000 if options.quick else 500_000, count(1000)
    for solver, grid in GRIDS.items():
        cases = list(product(ADVERSARIES, *grid))
        for adversary, epsilon, threshold, form in cases[:: 5 if options.quick else 1]:
            oracle = streamhs.Oracle(FEATURES, epsilon, adversary, threshold, next(seeds))
            yield _ours(solver, oracle, rows, form)

    for adversary in ADVERSARIES:  # The rivals are slower, so they get one case and fewer rows.
        oracle = streamhs.Oracle(FEATURES, 0.05, adversary, 1.0, next(seeds))
        (X, y, _), (X_fresh, y_fresh, flipped) = oracle.sample(rows // 5), oracle.sample(rows, 1)
        for name in ("streamhs", *RIVALS):
            error = np.mean(predicted(name, X, (y > 0).astype(int), X_fresh) != (y_fresh > 0))
            case = {"learner": name, "adversary": adversary, "rows": len(X)}
            yield case | {"error_over_planted": error / flipped.mean()}


def _ours(solver: str, oracle: streamhs.Oracle, rows: int, form: str) -> Record:
    X, y, _ = oracle.sample(rows)
    mixing, shift = np.eye(FEATURES), np.zeros(FEATURES)
    if form != "plain":
        mixing, shift = _affine_map(oracle.seed)
        order = np.argsort(y, kind="stable")
        X, y = (X[order] @ mixing + shift).astype(np.float32), y[order]
    fitted = streamhs.HalfspaceClassifier(solver).fit(X, y)
    w, t = mixing @ fitted.coef_[0], fitted.intercept_[0] + shift @ fitted.coef_[0]

    X_fresh, y_fresh, flipped = oracle.sample(rows, draw=1)
    error = np.mean((X_fresh @ w + t > 0) != (y_fresh > 0))
    return {
        "solver": solver,
        "adversary": oracle.adversary,
        "epsilon": oracle.noise,
        "threshold": oracle.threshold,
        "form": form,
        "rows": rows,
        "error_over_epsilon": error / oracle.noise,
        "error_over_planted": error / flipped.mean(),
        "disagreement_over_epsilon": disagreement(w, t, oracle.coef, oracle.threshold)
        / oracle.noise,
    }


def _affine_map(seed: int) -> tuple[NDArray, NDArray]:
    """Correlates the features, then gives each column its own scale and a far mean."""
    random = np.random.default_rng(seed)
    left, right = np.linalg.qr(random.standard_normal((2, FEATURES, FEATURES)))[0]
    mixing = left * np.geomspace(1, 1 / CONDITION, FEATURES) @ right
    mixing *= 10 ** random.uniform(-3, 3, FEATURES)
    return mixing, 5 * random.standard_normal(FEATURES) * np.linalg.norm(mixing, axis=0)
