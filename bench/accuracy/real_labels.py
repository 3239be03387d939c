"""Error on reference labels after training on real wrong ones, against a tuned ridge."""

from collections.abc import Iterator

import numpy as np

import streamhs
from bench.accuracy.paired import standard_errors_above
from bench.data.labelled import labelled_sets
from bench.harness import Options, Record
from bench.rivals.logistic import fewest_mistakes

QUICK_ROWS = 5000


def run(options: Options) -> Iterator[Record]:
    for split in labelled_sets(options.data, wide=not options.quick):
        if options.quick and len(split.y) >= QUICK_ROWS:
            continue
        ours = streamhs.HalfspaceClassifier().fit(split.X, split.y).predict(split.X_test)
        wrong = ours != split.y_test
        rival_wrong = fewest_mistakes(split.X, split.y, split.X_test, split.y_test)
        yield {
            "set": split.name,
            "noisy": split.is_noisy,
            "classes": len(np.unique(split.y)),
            "error": wrong.mean(),
            "logistic_error": rival_wrong.mean(),
            "ratio": wrong.mean() / rival_wrong.mean(),
            "standard_errors_above_logistic": standard_errors_above(wrong, rival_wrong),
        }
