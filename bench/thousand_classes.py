"""Very many classes in a store of several times the budget, against a tuned softmax in memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import streamhs
from bench.harness import Options, Record
from bench.processes import measured
from streamhs.data.synthetic.oracle import write_examples

ORACLE = streamhs.Oracle(768, 0.2, "uniform", classes=1000, overlap=0.2, correlation=0.5)
# An oracle, its rows, and the budget in MB.
CASES = [(replace(ORACLE, features=128, classes=200), 50_000, 32), (ORACLE, 500_000, 256)]
TESTED_ROWS = 20_000
# The rival makes this many products of the rows and the coefficients, at about this many a second.
RIVAL_PRODUCTS, MULTIPLICATIONS_PER_SECOND = 400, 3e10


def run(options: Options) -> Iterator[Record]:
    for oracle, rows, megabytes in CASES[: 1 if options.quick else None]:
        test = replace(oracle, noise=0).sample(TESTED_ROWS, draw=1)[:2]
        case = {"classes": oracle.classes, "features": oracle.features, "rows": rows}
        least = np.mean((test[0] @ oracle.coef.T).argmax(axis=1) != test[1])
        work = RIVAL_PRODUCTS * rows * oracle.features * oracle.classes
        can_wait = work / MULTIPLICATIONS_PER_SECOND <= options.time_cap
        rival = _tuned_softmax(oracle, rows, test) if can_wait else None
        errors = {"least_error": least, "softmax_error": rival}
        yield case | errors | _ours(options, oracle, rows, megabytes * 10**6, test)


def _ours(options: Options, oracle: streamhs.Oracle, rows: int, memory: int, test: tuple) -> Record:
    with options.scratch() as folder:
        store, tiny, path = folder / "store.zarr", folder / "tiny.zarr", folder / "model.json"
        streamhs.generate(tiny, 300, 4, classes=3, dtype="float16")
        idle = min(measured("fit", tiny, "-o", path).peak_bytes for _ in range(2))
        write_examples(oracle, store, rows, dtype="float16", memory=memory)
        _, peak, result = measured("fit", store, "-o", path, "--memory", memory)
        model = streamhs.load(path)
    return {
        "error": 1 - model.score(*test),
        "passes": result["passes"],
        "stop_reason": model.stop_reason_,
        "memory_mb": memory / 1e6,
        "peak_above_idle_mb": (peak - idle) / 1e6,
    }


def _tuned_softmax(oracle: streamhs.Oracle, rows: int, test: tuple) -> float:
    """The least error in hindsight, over ridges that fall until one is worse than the last."""
    X, y, _ = oracle.sample(rows)
    scaler, model = StandardScaler(copy=False), LogisticRegression(max_iter=300, warm_start=True)
    X, X_test, least = scaler.fit_transform(X), scaler.transform(test[0].copy()), 1.0
    for C in 10 ** np.arange(-4, 3, 0.5):
        if (error := 1 - model.set_params(C=C).fit(X, y).score(X_test, test[1])) > least:
            break
        least = error
    return least
