"""Time and error on a click log in memory, against liblinear, SGDClassifier and Vowpal Wabbit.

Errors are on the true labels of fresh rows, and each rival's settings are chosen with hindsight on
those same rows, untimed.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.linear_model import SGDClassifier
from sklearn.svm import LinearSVC

import streamhs
from bench.harness import Options, Record
from bench.rivals import vowpal_wabbit
from bench.sparse_rows import BATCH_ROWS, COLUMNS, Rows, rows_for, sample
from bench.tuning import cached, tuned

# liblinear is too slow to try each C on all the rows, so it is tuned on one row in this many.
TUNING_STRIDE = 8
# With these, the online rivals have about as long as we take.
SGD_EPOCHS, VOWPAL_WABBIT_EPOCHS = 6, 2


def run(options: Options) -> Iterator[Record]:
    train, test, rivals = prepare(options)
    ours = partial(streamhs.HalfspaceClassifier().fit, train.X, train.given)
    ours()  # Loads the kernels.
    times = []
    for name, fit in ({"streamhs": ours} | rivals).items():
        started, model = time.perf_counter(), fit()
        times.append(time.perf_counter() - started)
        yield {
            "fitter": name,
            "rows": len(train.given),
            "seconds": times[-1],
            "times_ours": times[-1] / times[0],
            "passes": getattr(model, "n_passes_", None),
            "error": _error(model, test),
        }


def prepare(options: Options) -> tuple[Rows, Rows, dict[str, Callable[[], Any]]]:
    """Training rows, test rows, and each rival's fit at its best setting."""
    train, test, rivals = sample(rows_for(options), 0), sample(2**19, 1), {}
    n_rows, few = len(train.given), Rows(*(part[::TUNING_STRIDE] for part in train))
    vowpal = partial(_vowpal_wabbit, _converted(train, options.shared))
    for name, fit, start in (
        ("SGDClassifier, averaged, 1 epoch", partial(_sgd, train, 1), 0.03),
        (f"SGDClassifier, averaged, {SGD_EPOCHS} epochs", partial(_sgd, train, SGD_EPOCHS), 0.01),
        (f"Vowpal Wabbit, {VOWPAL_WABBIT_EPOCHS} epochs", vowpal, 0.5),
    ):
        rivals[name] = partial(fit, _best(f"{name}, step", n_rows, start, fit=fit, test=test))
    C = _best("liblinear C", n_rows, 0.03, fit=partial(_liblinear, few), test=test)
    return train, test, rivals | {"liblinear": partial(_liblinear, train, C)}


@cached
def _best(name: str, rows: int, start: float, *, fit: Callable[[float], Any], test: Rows) -> float:
    return tuned(name, lambda value: (_error(fit(value), test), None), start)[0]


def _error(model: Any, test: Rows) -> float:
    return float(np.mean(model.predict(test.X) != test.true))


def _liblinear(rows: Rows, C: float) -> Any:
    """Its dual solver for the hinge is its fastest here, at a loose tolerance."""
    return LinearSVC(loss="hinge", tol=0.5, C=C).fit(rows.X, rows.given)


def _sgd(rows: Rows, epochs: int, step: float) -> Any:
    fixed = {"penalty": None, "learning_rate": "constant", "shuffle": False, "tol": None}
    return SGDClassifier(eta0=step, average=True, max_iter=epochs, **fixed).fit(rows.X, rows.given)


def _vowpal_wabbit(cache: Path, step: float) -> Any:
    return vowpal_wabbit.Fitted(cache, COLUMNS, "hinge", step, VOWPAL_WABBIT_EPOCHS)


def _converted(rows: Rows, folder: Path) -> Path:
    def lines(top: int) -> pa.Array:
        X, y = rows.X[top : top + BATCH_ROWS], 2 * rows.given[top : top + BATCH_ROWS] - 1
        columns, counts, labels = (pc.cast(a, pa.string()) for a in (X.indices, X.data, y))
        pairs = pc.binary_join_element_wise(columns, counts, ":")
        features = pc.binary_join(pa.ListArray.from_arrays(X.indptr, pairs), " ")
        return pc.binary_join_element_wise(labels, " | ", features, "\n", "")

    cache = folder / f"sparse-{len(rows.given)}.cache"
    vowpal_wabbit.convert(map(lines, range(0, len(rows.given), BATCH_ROWS)), cache, COLUMNS)
    return cache
