"""TF-IDF of real text: the default fit against logistic regression with a tuned ridge.

Both train on each column of labels that a set has, and are tested on the reference labels. The
rival walks its ridges with warm starts, which is the fastest way that scikit-learn has to tune.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from threadpoolctl import threadpool_limits

import streamhs
from bench.harness import Options, Record, seconds

SETS = ("sentiment_polarity", "trec_weak", "noisyag_news", "banking77")
TERMS = {"words": {}, "words and pairs": {"ngram_range": (1, 2), "min_df": 2}}
INVERSE_RIDGES = [0.1, 0.3, 1, 3, 10, 30, 100]


def run(options: Options) -> Iterator[Record]:
    warmed = set()
    for case, train, test in cases(options.data, SETS[: 1 if options.quick else None]):
        ours, rival = streamhs.HalfspaceClassifier(), tuned_logistic()
        if (is_binary := len(set(train[1])) == 2) not in warmed:
            warmed.add(is_binary)
            for model in (ours, rival):  # Loads our kernels, and starts its workers.
                model.fit(*train)
        times = {"seconds": seconds(partial(ours.fit, *train))}
        with threadpool_limits(1):  # BLAS threads only slow down L-BFGS on vectors.
            times["rival_seconds"] = seconds(partial(rival.fit, *train))
        error, rivals = 1 - ours.score(*test), 1 - rival.score(*test)
        yield case | {"error": error, "rival_error": rivals, "ratio": error / rivals} | times


def tuned_logistic() -> Any:
    return LogisticRegressionCV(
        Cs=INVERSE_RIDGES, cv=3, scoring="accuracy", max_iter=1000, n_jobs=-1
    )


def cases(data: Path, names: tuple[str, ...]) -> Iterator[tuple[Record, tuple, tuple]]:
    for name in names:
        path = data / "labelled" / name / "table.csv.gz"
        if not path.exists():
            print(f"skipped {name}: {path} is absent")
            continue
        table = pd.read_csv(path, keep_default_na=False, dtype=str)
        train, test = (table[table["split"] == split] for split in ("train", "test"))
        for terms, choices in TERMS.items():
            tfidf = TfidfVectorizer(sublinear_tf=True, **choices)
            X, X_test = tfidf.fit_transform(train["text"]), tfidf.transform(test["text"])
            for labels in table.columns.intersection(["gold", "noisy"]):
                case = {"set": name, "terms": terms, "labels": labels, "features": X.shape[1]}
                yield case, (X, np.array(train[labels], str)), (X_test, np.array(test["gold"], str))
