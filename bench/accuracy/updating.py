"""Models that are updated: `partial_fit` on streams and on real sets, and warm starts."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import SGDClassifier

import streamhs
from bench.data.labelled import Split, labelled_sets
from bench.data.real import real_sets
from bench.harness import Options, Record
from bench.tuning import cached, tuned

FEATURES, NOISE, THRESHOLD = 32, 0.05, 0.5
PLANTED_BATCHES, PLANTED_BATCH_ROWS, FRESH_ROWS = 40, 10_000, 200_000
BATCH_ROWS, BATCHES_BEFORE, BATCHES_AFTER, STREAM_FEATURES = 5000, 12, 6, 20
REAL_BATCHES = 20
# The sets of more values take minutes.
LARGEST, QUICK_LARGEST = 4_000_000, 30_000

Batch = tuple[NDArray, NDArray]


def run(options: Options) -> Iterator[Record]:
    yield from (_planted(adversary) for adversary in ("far", "random"))
    yield from (_after_a_change(classes) for classes in (2, 5))
    for split in _real_splits(options):
        if split.X.size <= (QUICK_LARGEST if options.quick else LARGEST):
            yield _against_one_fit(split)


def _planted(adversary: str) -> Record:
    oracle = streamhs.Oracle(FEATURES, NOISE, adversary, THRESHOLD)
    batches = [oracle.sample(PLANTED_BATCH_ROWS, 1 + k)[:2] for k in range(PLANTED_BATCHES)]
    X, y, flipped = oracle.sample(FRESH_ROWS)
    return _streamed(f"5% `{adversary}` noise", batches, (X, np.where(flipped, -y, y)))


def _after_a_change(classes: int) -> Record:
    random = np.random.default_rng(classes)
    before, after = random.standard_normal((2, STREAM_FEATURES, classes))

    def batch(rule: NDArray, rows: int = BATCH_ROWS) -> Batch:
        X = random.standard_normal((rows, STREAM_FEATURES))
        return X, (X @ rule + random.gumbel(size=(rows, classes))).argmax(axis=1)

    batches = list(map(batch, [before] * BATCHES_BEFORE + [after] * BATCHES_AFTER))
    name = f"A rule that changes, {classes} classes"
    return _streamed(name, batches, batch(after, FRESH_ROWS), half_life=BATCH_ROWS)


def _streamed(name: str, batches: list[Batch], fresh: Batch, **settings: Any) -> Record:
    error = _error(streamhs.HalfspaceClassifier(**settings), batches, fresh)
    return {"stream": name, **settings, "error": error, "sgd_error": _sgd_error(batches, fresh)}


@cached
def _sgd_error(batches: list[Batch], fresh: Batch) -> float:
    """The least in hindsight, over two losses, averaging or none, and the constant step."""

    def least(loss: str, average: bool) -> float:
        def attempt(step: float) -> tuple[float, float]:
            settings = {"learning_rate": "constant", "eta0": step, "random_state": 0}
            error = _error(SGDClassifier(loss, average=average, **settings), batches, fresh)
            return error, error

        return tuned("SGD step", attempt, 3e-3)[1]

    return min(least(*choice) for choice in product(("hinge", "log_loss"), (False, True)))


def _error(model: Any, batches: list[Batch], fresh: Batch) -> float:
    classes = np.unique(np.concatenate([y for _, y in batches]))
    for X, y in batches:
        model.partial_fit(X, y, classes=classes)
    return 1 - model.score(*fresh)


def _real_splits(options: Options) -> Iterator[Split]:
    for name, X, y in real_sets(options.data, wide=False):
        training, test = np.split(np.random.default_rng(0).permutation(len(y)), [2 * len(y) // 3])
        yield Split(f"{name}, two classes", False, X[training], y[training], X[test], y[test])
    yield from labelled_sets(options.data, wide=False)


def _against_one_fit(split: Split) -> Record:
    X, y, test = split.X, split.y, (split.X_test, split.y_test)
    order = np.random.default_rng(0).permutation(len(y))
    batches = [(X[rows], y[rows]) for rows in np.array_split(order, REAL_BATCHES)]
    earlier = np.sort(order[: len(y) * 10 // 11])
    warm = streamhs.HalfspaceClassifier(warm_start=True).fit(X[earlier], y[earlier])
    return {
        "set": split.name,
        "rows": len(y),
        "fit_error": 1 - streamhs.HalfspaceClassifier().fit(X, y).score(*test),
        "partial_fit_error": _error(streamhs.HalfspaceClassifier(), batches, test),
        "warm_start_error": 1 - warm.fit(X, y).score(*test),
    }
