"""What the two papers claim: how error and rounds grow with ε, N and d."""

from collections.abc import Iterator

import numpy as np

import streamhs
from bench.harness import Options, Record

METHODS = {
    "auto": {"solver": "auto"},
    "opgd": {"solver": "opgd"},
    "logistic": {"solver": "convex", "loss": "logistic"},
    "hinge": {"solver": "convex", "loss": "hinge"},
    "exponential": {"solver": "convex", "loss": "exponential"},
}
ADVERSARY, THRESHOLD = "far", 1.0


def run(options: Options) -> Iterator[Record]:
    most = 200_000 if options.quick else 2_000_000
    for epsilon in (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1):
        yield from _errors("epsilon", most, 16, epsilon, METHODS)
    solvers = {name: METHODS[name] for name in ("auto", "opgd", "logistic")}
    for rows in np.geomspace(1000, most, 8).astype(int).tolist():
        yield from _errors("rows", rows, 16, 0.02, solvers)
    for features in (4, 16, 64, 256, 1024)[: 4 if options.quick else 5]:
        yield from _errors("features", most // 20, features, 0.02, solvers)


def _errors(
    varied: str, rows: int, features: int, epsilon: float, methods: dict
) -> Iterator[Record]:
    oracle = streamhs.Oracle(features, epsilon, ADVERSARY, THRESHOLD, seed=7)
    X, y, _ = oracle.sample(rows)
    X_fresh, y_fresh, _ = oracle.sample(min(2**25 // features, 10**6), draw=1)
    for name, settings in methods.items():
        fitted = streamhs.HalfspaceClassifier(epsilon=epsilon, **settings).fit(X, y)
        case = {"varied": varied, "rows": rows, "features": features, "epsilon": epsilon}
        yield case | {
            "method": name,
            "error": 1 - fitted.score(X_fresh, y_fresh),
            "rounds": fitted.n_iter_,
        }
