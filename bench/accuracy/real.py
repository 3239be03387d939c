"""Accuracy on public data, with its own labels and with an adversary's."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

import streamhs
from bench.accuracy.paired import standard_errors_above
from bench.data.real import NOISES, corrupt, real_sets
from bench.harness import Options, Record
from bench.rivals.two_classes import RIVALS, predictions

FOLDS = 5
# A set of this many values is tested on one fold only. That fold is large enough.
LARGE = 500_000
# The other rivals need many minutes for this many features.
WIDE, ON_WIDE_DATA = 500, ("logistic", "sigmoid loss")


def run(options: Options) -> Iterator[Record]:
    for name, X, original in real_sets(options.data, wide=not options.quick):
        for noise in NOISES:
            y = corrupt(X, original, noise, seed=0)
            folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(X, y)
            splits = list(islice(folds, 1 if options.quick or X.size > LARGE else FOLDS))
            tested = np.concatenate([test for _, test in splits])
            mistakes = {}
            for learner in (*(RIVALS if X.shape[1] < WIDE else ON_WIDE_DATA), "streamhs"):
                found = np.concatenate([predicted(learner, X[a], y[a], X[b]) for a, b in splits])
                mistakes[learner] = found != y[tested]
                excess = standard_errors_above(mistakes[learner], mistakes["logistic"])
                yield {
                    "set": name,
                    "noise": noise,
                    "learner": learner,
                    "tested": len(tested),
                    "error": mistakes[learner].mean(),
                    "original_label_error": np.mean(found != original[tested]),
                    "standard_errors_above_logistic": excess,
                }


def predicted(learner: str, X: NDArray, y: NDArray, X_test: NDArray) -> NDArray:
    if learner == "streamhs":
        return streamhs.HalfspaceClassifier().fit(X, y).predict(X_test)
    return predictions(learner, X, y, X_test)
