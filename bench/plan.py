"""Fits the constants of `streamhs plan` to runs of the real solvers, and prints them.

For each solver, d, ε and distribution, the rows grow until the error on fresh rows is within ε/2
of what a very large sample gives. A line is fitted through the hardest distribution of each d and
ε, and then raised until it covers all but a share δ of the runs.
"""

import math
import sys
from itertools import product

import numpy as np
from numpy.typing import NDArray

import streamhs
from bench.harness import Options, Record
from streamhs.data.synthetic.oracle import Examples
from streamhs.diagnostics.records import DELTA
from streamhs.diagnostics.theory.needs import EXCESS, FITTED_EPSILONS, FITTED_FEATURES, LAWS, Law

DISTRIBUTIONS = (("random", 0.0), ("margin", 0.0), ("pull", 0.0), ("far", 1.0), ("one-sided", 1.0))
GROWTH = 1.5
FRESH_ROWS = 50_000
# The large sample has this many rows for each d/ε, and is streamed so that its passes count.
LARGE_FACTOR, SMALLEST_LARGE = 50, 200_000
STREAMING_MEMORY = "32MB"


def run(options: Options) -> list[Record]:
    points = 2 if options.quick else 3
    widths = np.geomspace(*FITTED_FEATURES, points).round().astype(int).tolist()
    epsilons = np.geomspace(*FITTED_EPSILONS, 3).round(3).tolist()
    runs = []
    for seed, (d, epsilon, (noise, t)) in enumerate(product(widths, epsilons, DISTRIBUTIONS)):
        oracle = streamhs.Oracle(d, epsilon, noise, t, seed)
        large = oracle.sample(max(round(LARGE_FACTOR * d / epsilon), SMALLEST_LARGE))
        fresh = oracle.sample(FRESH_ROWS, draw=1)
        case = {"features": d, "epsilon": epsilon, "noise": noise, "threshold": t}
        for solver in LAWS:
            measured = _measure(solver, epsilon, large, fresh)
            runs.append({"kind": "run", "solver": solver} | case | measured)

    laws = {solver: _fit([r for r in runs if r["solver"] == solver]) for solver in LAWS}
    table = "".join(f'    "{solver}": {law!r},\n' for solver, law in laws.items())
    print(f"For streamhs/diagnostics/theory/needs.py:\nLAWS = {{\n{table}}}", file=sys.stderr)
    return runs + [
        {"kind": "law", "solver": solver, "factor": law.factor, "power": law.power}
        for solver, law in laws.items()
    ]


def _measure(solver: str, epsilon: float, large: Examples, fresh: Examples) -> Record:
    clf = streamhs.HalfspaceClassifier(solver, epsilon=epsilon)
    streamed = streamhs.HalfspaceClassifier(solver, epsilon=epsilon, memory=STREAMING_MEMORY)
    limit = 1 - streamed.fit(large.X, large.y).score(fresh.X, fresh.y)

    def suffices(n: int) -> bool:
        if len(np.unique(large.y[:n])) < 2:
            return False
        error = 1 - clf.fit(large.X[:n], large.y[:n]).score(fresh.X, fresh.y)
        return error <= limit + EXCESS * epsilon

    # Two sizes in a row must do, so that one lucky sample does not end the climb.
    d = large.X.shape[1]
    enough = size = max(round(d / epsilon / 4), 16)
    while size <= enough * GROWTH + 1 and enough < len(large.y):
        following = math.ceil(size * GROWTH)
        enough, size = enough if suffices(size) else following, following
    return {
        "rows": enough,
        "planned_rows": streamhs.plan(d, epsilon, solver=solver).rows,
        "limit_over_epsilon": limit / epsilon,
        "rounds": streamed.n_iter_,
        "passes": streamed.n_passes_,
    }


def _fit(runs: list[Record]) -> Law:
    d, epsilon, rows, rounds, passes = (
        np.array([run[name] for run in runs], float)
        for name in ("features", "epsilon", "rows", "rounds", "passes")
    )
    x, heights = np.log(1 / epsilon), np.log(rows / (d + math.log(1 / DELTA)))
    hardest = [heights[(d == d[k]) & (x == x[k])].max() for k in range(len(runs))]
    power = _line(x, np.array(hardest))[1]
    factor = math.exp(np.quantile(heights - power * x, 1 - DELTA, method="higher"))
    return Law(float(f"{factor:.3g}"), power, _line(x, rounds), _line(x, passes))


def _line(x: NDArray, y: NDArray) -> tuple[float, float]:
    """A line that does not fall: carried to a small ε, one that did would promise too much."""
    slope = max(float(np.polyfit(x, y, 1)[0]), 0.0)
    return round(float(np.mean(y - slope * x)), 2), round(slope, 2)
