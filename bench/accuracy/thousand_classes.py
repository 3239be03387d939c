"""Very many classes in a store of several times the budget, against softmax fits in memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

import streamhs
from bench.harness import Options, Record
from bench.processes import idle, measured, peak_above_idle_mb
from bench.rivals import softmax
from bench.tuning import cached, tuned
from streamhs.data.synthetic.oracle import write_examples

ORACLE = streamhs.Oracle(768, 0.2, "uniform", classes=1000, overlap=0.2, correlation=0.5)
# An oracle, its rows, and the budget in MB.
CASES = [(replace(ORACLE, features=128, classes=200), 50_000, 32), (ORACLE, 500_000, 256)]
TESTED_ROWS, EPOCHS = 20_000, 2


def run(options: Options) -> Iterator[Record]:
    for oracle, rows, megabytes in CASES[: 1 if options.quick else None]:
        test = _test_rows(oracle)
        case = {"classes": oracle.classes, "features": oracle.features, "rows": rows}
        yield case | _rivals(oracle, rows) | _ours(options, oracle, rows, megabytes * 10**6, test)


def _rivals(oracle: streamhs.Oracle, rows: int) -> Record:
    X, y = _test_rows(oracle)
    key, is_small = (repr(oracle), rows), oracle != ORACLE
    return {
        "least_error": np.mean((X @ oracle.coef.T).argmax(axis=1) != y),
        "minibatch_error": _minibatch_error(*key, EPOCHS, oracle=oracle),
        # On the large case, converging for each ridge would take hours.
        "softmax_error": _converged_error(*key, oracle=oracle) if is_small else None,
    }


def _test_rows(oracle: streamhs.Oracle) -> tuple:
    return replace(oracle, noise=0).sample(TESTED_ROWS, draw=1)[:2]


def _ours(options: Options, oracle: streamhs.Oracle, rows: int, memory: int, test: tuple) -> Record:
    with options.scratch() as folder:
        store, tiny, path = folder / "store.zarr", folder / "tiny.zarr", folder / "model.json"
        streamhs.generate(tiny, 300, 4, classes=3, dtype="float16")
        at_rest = idle("fit", tiny, "-o", path)
        write_examples(oracle, store, rows, dtype="float16", memory=memory)
        fit = measured("fit", store, "-o", path, "--memory", memory)
        model = streamhs.load(path)
    return {
        "error": 1 - model.score(*test),
        "passes": fit.result["passes"],
        "stop_reason": model.stop_reason_,
        "memory_mb": memory / 1e6,
        "peak_above_idle_mb": peak_above_idle_mb(fit, at_rest),
    }


@cached
def _minibatch_error(key: str, rows: int, epochs: int, *, oracle: streamhs.Oracle) -> float:
    return softmax.best_step(*oracle.sample(rows)[:2], _test_rows(oracle), epochs)[1]


@cached
def _converged_error(key: str, rows: int, *, oracle: streamhs.Oracle) -> float:
    """With the ridge that the test rows favour."""
    (X, y, _), (X_test, y_test) = oracle.sample(rows), _test_rows(oracle)
    root = softmax.whitening(X)
    X, test = X @ root, (X_test @ root, y_test)
    model = LogisticRegression(max_iter=300, warm_start=True)

    def attempt(C: float) -> tuple[float, float]:
        error = 1 - model.set_params(C=C).fit(X, y).score(*test)
        return error, error

    return tuned("softmax C", attempt, 1e-3)[1]
