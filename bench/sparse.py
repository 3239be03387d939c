"""Time and error on a click log in memory, against liblinear, SGDClassifier and Vowpal Wabbit.

Errors are on the true labels of fresh rows, and each rival's settings are chosen with hindsight on
those same rows, untimed. The online rivals get whole epochs until they have had our time.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.svm import LinearSVC
from vowpalwabbit import Workspace

import streamhs
from bench.harness import Options, Record, best_seconds
from bench.sparse_rows import BATCH_ROWS, COLUMNS, Rows, rows_for, sample
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.opening import Request
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.solvers.sums import SumLoss

# liblinear is too slow to try each C on all the rows, so it is tuned on one row in this many.
TUNING_STRIDE = 16
# Its dual solvers are its fastest here, at its own tolerance and not scikit-learn's finer one.
LIBLINEAR = {
    "liblinear, logistic": (
        partial(LogisticRegression, solver="liblinear", dual=True, tol=0.1),
        (0.1, 0.3, 1),
    ),
    "liblinear, hinge": (partial(LinearSVC, loss="hinge", tol=0.5), (0.03, 0.1, 0.3)),
}
SGD = ["hinge 0.03", "hinge 0.1", "log_loss 0.05", "log_loss 0.1"]
# Half and twice its default rate do worse, and so does FTRL.
VOWPAL_WABBIT = ["hinge -l 0.5", "logistic -l 0.5"]


def run(options: Options) -> Iterator[Record]:
    train, test = sample(rows_for(options), 0), sample(2**19, 1)
    fit = partial(_fitted, streamhs.HalfspaceClassifier(), train)
    ours = min((_timed(fit, test) for _ in range(3)), key=lambda record: record["seconds"])
    ours = {"fitter": "streamhs", "settings": "defaults"} | ours
    yield _pass_beside_scipy(train)
    for record in chain([ours], _rivals(options, train, test, ours["seconds"])):
        yield {
            "rows": len(train.given),
            **record,
            "times_ours": record["seconds"] / ours["seconds"],
        }


def _pass_beside_scipy(rows: Rows) -> Record:
    """A pass for the logistic loss and its gradient, against only the two products in it."""
    coef, slopes = np.full(COLUMNS, 0.01, np.float32), np.ones(len(rows.given), np.float32)
    job = SumLoss(Linear(coef[None], np.zeros(1), np.zeros(0)), Loss.LOGISTIC)  # As a fit asks.
    with open_passes(Request(rows.X, rows.given), "1GB", None) as passes:
        passes = passes.coded(read_labels(passes).for_training(None))
        products = partial(rows.X.dot, coef), partial(rows.X.T.dot, slopes)
        ours, *theirs = best_seconds(partial(passes.run, job), *products)
    return {"pass_seconds": ours, "scipy_seconds": sum(theirs), "speed_up": sum(theirs) / ours}


def _rivals(options: Options, train: Rows, test: Rows, seconds: float) -> Iterator[Record]:
    few = Rows(*(part[::TUNING_STRIDE] for part in train))
    for name, (make, inverse_ridges) in LIBLINEAR.items():
        C = min(inverse_ridges, key=lambda C: _error(_fitted(make(C=C), few), test))
        record = _timed(partial(_fitted, make(C=C), train), test)
        yield {"fitter": name, "settings": f"C={C}"} | record

    yield _at_equal_time("SGDClassifier, averaged", partial(_sgd, train), SGD, seconds, test)
    with options.scratch() as folder:
        fit = partial(_VowpalWabbit, _cached(train, folder))
        yield _at_equal_time("Vowpal Wabbit", fit, VOWPAL_WABBIT, seconds, test)


def _timed(fit: Callable[[], Any], test: Rows) -> Record:
    started = time.perf_counter()
    model = fit()
    return {"seconds": time.perf_counter() - started, "error": _error(model, test)}


def _error(model: Any, test: Rows) -> float:
    return float(np.mean(model.predict(test.X) != test.true))


def _fitted(model: Any, rows: Rows) -> Any:
    return model.fit(rows.X, rows.given)


def _at_equal_time(
    name: str, fit: Callable[[str, int], Any], choices: list[str], seconds: float, test: Rows
) -> Record:
    def attempt(settings: str, epochs: int) -> Record:
        record = _timed(partial(fit, settings, epochs), test)
        return {"fitter": name, "settings": f"{settings}, epochs={epochs}"} | record

    records = [attempt(settings, 1) for settings in choices]
    if (epochs := math.ceil(seconds / min(record["seconds"] for record in records))) > 1:
        records += [attempt(settings, epochs) for settings in choices]
    return min(records, key=lambda record: record["error"])


def _sgd(rows: Rows, settings: str, epochs: int) -> Any:
    loss, step = settings.split()
    fixed = {"penalty": None, "learning_rate": "constant", "shuffle": False, "tol": None}
    model = SGDClassifier(loss, eta0=float(step), average=True, max_iter=epochs, **fixed)
    return _fitted(model, rows)


# Its constant feature lands beyond the columns only with a bit to spare.
_QUIET = ["--quiet", "-b", str(COLUMNS.bit_length())]


class _VowpalWabbit:
    def __init__(self, cache: Path, settings: str, epochs: int) -> None:
        arguments = f"--holdout_off --passes {epochs} --loss_function {settings}".split()
        self._model = Workspace(arg_list=[*_QUIET, *arguments, "--cache_file", str(cache)])
        self._model.run_parser()

    def predict(self, X: Any) -> Any:
        coef = np.array([self._model.get_weight(column) for column in range(COLUMNS)])
        return X @ coef + self._model.predict("|") > 0


def _cached(rows: Rows, folder: Path) -> Path:
    """Vowpal Wabbit's own binary form of the rows, made from text."""
    text, cache = folder / "rows.vw", folder / "rows.cache"
    with text.open("w") as file:
        for top in range(0, len(rows.given), BATCH_ROWS):
            X, y = rows.X[top : top + BATCH_ROWS], 2 * rows.given[top : top + BATCH_ROWS] - 1
            columns, counts, labels = (pc.cast(a, pa.string()) for a in (X.indices, X.data, y))
            pairs = pc.binary_join_element_wise(columns, counts, ":")
            features = pc.binary_join(pa.ListArray.from_arrays(X.indptr, pairs), " ")
            lines = pc.binary_join_element_wise(labels, " | ", features, "\n", "")
            file.writelines(lines.to_pylist())
    Workspace(arg_list=[*_QUIET, "--noop", "-d", str(text), "--cache_file", str(cache)]).finish()
    text.unlink()
    return cache
