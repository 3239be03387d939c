"""partial_fit on long streams against SGDClassifier's, and on real sets against fit."""

import pickle
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.linear_model import SGDClassifier

import streamhs
from bench.harness import Options, Record, seconds
from bench.labelled import Split, labelled_sets
from bench.real_data import real_sets
from streamhs.support.gaussian import disagreement

FEATURES, NOISE, THRESHOLD = 32, 0.05, 0.5
BATCH_ROWS = 10_000
# A batch's time is the median of this many.
TIMED = 10
# The rival's best, with hindsight, is reported.
SGD_SETTINGS = [
    {"loss": loss, "average": True, "learning_rate": "constant", "eta0": rate}
    for loss in ("hinge", "log_loss")
    for rate in (1e-3, 1e-2, 1e-1)
]
REAL_BATCHES = 20
# The sets of this many values take minutes.
LARGEST = 4_000_000


def run(options: Options) -> Iterator[Record]:
    for adversary in ("far", "random"):
        yield from _planted(adversary, (2, 4) if options.quick else (40, 400))
    for split in _real_splits(options):
        if split.X.size <= (30_000 if options.quick else LARGEST):
            yield against_fit(split)


def _planted(adversary: str, lengths: tuple[int, int]) -> Iterator[Record]:
    oracle = streamhs.Oracle(FEATURES, NOISE, adversary, THRESHOLD)
    models = [streamhs.HalfspaceClassifier(), *(SGDClassifier(**s) for s in SGD_SETTINGS)]
    times = []
    for number in range(1, lengths[-1] + 1):
        X, y, _ = oracle.sample(BATCH_ROWS, draw=number)
        times.append([seconds(partial(model.partial_fit, X, y, [-1, 1])) for model in models])
        if number not in lengths:
            continue
        gaps = [disagreement(m.coef_[0], m.intercept_[0], oracle.coef, THRESHOLD) for m in models]
        for name, index in (("streamhs", 0), ("SGDClassifier", 1 + np.argmin(gaps[1:]))):
            yield {
                "noise": adversary,
                "batches": number,
                "learner": name,
                "disagreement_over_noise": gaps[index] / NOISE,
                "batch_ms": 1000 * np.median(times[-TIMED:], axis=0)[index],
                "state_mb": len(pickle.dumps(models[index])) / 1e6,
            }


def _real_splits(options: Options) -> Iterator[Split]:
    for name, X, y in real_sets(options.data, wide=False):
        training, test = np.split(np.random.default_rng(0).permutation(len(y)), [2 * len(y) // 3])
        yield Split(f"{name}, two classes", False, X[training], y[training], X[test], y[test])
    yield from labelled_sets(options.data, wide=False)


def against_fit(split: Split) -> Record:
    order, model = (
        np.random.default_rng(0).permutation(len(split.y)),
        streamhs.HalfspaceClassifier(),
    )
    for rows in np.array_split(order, REAL_BATCHES):
        model.partial_fit(split.X[rows], split.y[rows], np.unique(split.y))
    whole = streamhs.HalfspaceClassifier().fit(split.X, split.y)
    error, fit_error = (1 - m.score(split.X_test, split.y_test) for m in (model, whole))
    errors = {"error": error, "fit_error": fit_error, "ratio": error / fit_error}
    return {"set": split.name, "rows": len(order)} | errors
