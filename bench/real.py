"""Accuracy on public data, with its own labels and with an adversary's."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from sklearn.model_selection import StratifiedKFold

from bench.classifiers import LEARNERS
from bench.harness import Options, Record
from bench.real_data import NOISES, corrupt, real_sets

FOLDS = 5
# A set of this many values is tested on one fold only. That fold is large enough.
LARGE = 500_000
# The other rivals need many minutes for this many features.
WIDE, ON_WIDE_DATA = 500, ("streamhs", "logistic", "sigmoid loss")


def run(options: Options) -> Iterator[Record]:
    for name, X, original in real_sets(options.data, wide=not options.quick):
        for noise in NOISES:
            y = corrupt(X, original, noise, seed=0)
            folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(X, y)
            splits = list(islice(folds, 1 if options.quick or X.size > LARGE else FOLDS))
            tested = np.concatenate([test for _, test in splits])
            predictions = {
                learner: np.concatenate([learn(X[fit], y[fit])(X[test]) for fit, test in splits])
                for learner, learn in LEARNERS.items()
                if X.shape[1] < WIDE or learner in ON_WIDE_DATA
            }
            for learner, predicted in predictions.items():
                wrong = predicted != y[tested]
                excess = wrong.astype(int) - (predictions["logistic"] != y[tested])
                standard_error = excess.std() / np.sqrt(len(excess))
                yield {
                    "set": name,
                    "noise": noise,
                    "learner": learner,
                    "tested": len(tested),
                    "error": wrong.mean(),
                    "original_label_error": np.mean(predicted != original[tested]),
                    "standard_errors_above_logistic": excess.mean() / (standard_error or 1),
                }
