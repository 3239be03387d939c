"""Time and error of whole fits of two classes, in turns with an epoch of SGD and other rivals."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import streamhs
from bench.harness import Options, Record, alternating
from bench.rivals import dense
from bench.rivals.dense import Work
from bench.speed.cases import Planted, two_classes, with_default_label_codec
from bench.tuning import cached, tuned
from streamhs.data.synthetic.oracle import Examples

OURS, SGD, LOGISTIC = "streamhs", "SGDClassifier, one epoch", "LogisticRegression, in memory"
COMPRESSED, MAPPED = "streamhs, `y` in zarr's default codec", "SGDClassifier, on mapped files"
VOWPAL_WABBIT = "Vowpal Wabbit, one pass"
# These would need minutes on the large stores, and Vowpal Wabbit 13 GB of text.
SLOW = "glum, in memory", "dask-ml", VOWPAL_WABBIT
CASES = {
    "large far": (("far", 4), (COMPRESSED, MAPPED, LOGISTIC)),
    "large margin": (("margin", 4), (COMPRESSED, MAPPED)),
    "wide": (("far", 4, 768, "float16"), (MAPPED,)),
    "small far": (("far", 0.25), (MAPPED, LOGISTIC, *SLOW, "streamhs opgd", "streamhs convex")),
    "small margin": (("margin", 0.25), ()),
}


def run(options: Options) -> Iterator[Record]:
    for name, (shape, others) in CASES.items():
        # At the quick size, a large case is a small one again.
        if options.only in name and not (options.quick and name.startswith("large")):
            case = two_classes(options, *shape)
            store = case.store(options)
            makers = _makers(case, store)
            yield from _raced(case, {name: makers[name]() for name in (OURS, SGD, *others)})
    if options.only in "in memory":
        case = Planted(streamhs.Oracle(16, 0.05, "far", 1.0), 20_000)
        X, y, _ = case.oracle.sample(case.rows)
        rival = partial(LogisticRegression().fit, X, y)
        yield from _raced(case, {OURS: _ours(X, y), LOGISTIC: rival})


def prepare(options: Options) -> None:
    for shape, others in CASES.values():
        case = two_classes(options, *shape)
        makers = _makers(case, case.store(options))
        if VOWPAL_WABBIT in others:
            makers[VOWPAL_WABBIT]()


def _makers(case: Planted, store: Path) -> dict[str, Callable[[], Work]]:
    def stepped(rival: Callable[[Path, float], Work], name: str, start: float) -> float:
        return _best_step(repr(case), name, start, case=case, rival=partial(rival, store))

    sgd_step = stepped(partial(dense.sgd_epoch, is_mapped=True), "SGD step", 1e-4)
    vowpal = dense.vowpal_wabbit_pass
    return {
        OURS: lambda: _ours(store),
        COMPRESSED: lambda: _ours(with_default_label_codec(store)),
        "streamhs opgd": lambda: _ours(store, solver="opgd"),
        "streamhs convex": lambda: _ours(store, solver="convex"),
        SGD: lambda: dense.sgd_epoch(store, sgd_step),
        MAPPED: lambda: dense.sgd_epoch(store, sgd_step, is_mapped=True),
        LOGISTIC: lambda: dense.logistic_regression(store),
        "glum, in memory": lambda: dense.glum(store),
        "dask-ml": lambda: dense.dask_ml(store),
        VOWPAL_WABBIT: lambda: vowpal(store, stepped(vowpal, "Vowpal Wabbit step", 0.5)),
    }


def _ours(*data: Any, solver: str = "auto") -> Work:
    work = partial(streamhs.HalfspaceClassifier(solver).fit, *data)
    work()  # Loads the kernels, which `startup` measures, and fills the page cache for all.
    return work


@cached
def _best_step(
    key: str, name: str, start: float, *, case: Planted, rival: Callable[[float], Work]
) -> float:
    fresh = _fresh(case)
    return tuned(name, lambda step: (_error(rival(step)(), fresh), None), start)[0]


def _raced(case: Planted, works: dict[str, Work]) -> Iterator[Record]:
    models, fresh = {}, _fresh(case)
    times = alternating(*(lambda name=name: models.update({name: works[name]()}) for name in works))
    facts = {"gib": case.gib, "features": case.oracle.features, "dtype": case.dtype}
    facts |= {"noise": case.oracle.adversary, "planted_error": fresh.flipped.mean()}
    for name, own in zip(works, times, strict=True):
        yield facts | {
            "fitter": name,
            "seconds": np.median(own),
            "times_ours": np.median(own / times[0]),
            "turns": len(own),
            "passes": getattr(models[name], "n_passes_", None),
            "error": _error(models[name], fresh),
        }


def _fresh(case: Planted) -> Examples:
    return case.oracle.sample(min(2**26 // case.oracle.features, 10**6), draw=1)


def _error(model: Any, fresh: Examples) -> float:
    scores = fresh.X @ np.ravel(model.coef_).astype(np.float32) + np.ravel(model.intercept_)
    return float(np.mean((scores > 0) != (fresh.y > 0)))
