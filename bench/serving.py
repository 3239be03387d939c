"""A model in service: the time to predict one row, and the exactness of the streamed areas."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import streamhs
from bench.harness import Options, Record, best_seconds

ROWS = 2000


def run(options: Options) -> Iterator[Record]:
    yield from _latencies(calls=20 if options.quick else 200)
    yield from _areas(rows=100_000 if options.quick else 2_000_000)


def _latencies(calls: int) -> Iterator[Record]:
    def repeat(predict: Any, row: Any) -> None:
        for _ in range(calls):
            predict(row)

    for case, X, y in _cases():
        # The time to predict does not depend on how well a model was fitted.
        ours = streamhs.HalfspaceClassifier("convex", alpha=1e-3, max_passes=2, encode="auto")
        rival = LogisticRegression(max_iter=2)
        if "text" in getattr(X, "columns", ()):
            terms = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), "text"
            cities = OneHotEncoder(handle_unknown="ignore"), ["city"]
            encoder = make_column_transformer(terms, cities, remainder="passthrough")
            rival = make_pipeline(encoder, rival)
        actions = (partial(repeat, model.fit(X, y).predict, X[:1]) for model in (ours, rival))
        time, rival_time = (1e6 * total / calls for total in best_seconds(*actions, repeats=9))
        yield {"case": case, "us": time, "logistic_us": rival_time, "ratio": time / rival_time}


def _cases() -> Iterator[tuple[str, Any, Any]]:
    for d, k in ((16, 2), (768, 2), (768, 100)):
        X, y, _ = streamhs.Oracle(d, classes=k).sample(ROWS)
        yield f"array, {d} features, {k} classes", X, y
    random, (X, y, _) = np.random.default_rng(0), streamhs.Oracle(64).sample(ROWS)
    yield "pandas, 64 columns", pd.DataFrame(X).add_prefix("x"), y
    entries = np.repeat(np.arange(ROWS), 40), random.integers(2**20, size=40 * ROWS)
    yield "CSR, 2²⁰ columns", sparse.csr_array((np.ones(40 * ROWS), entries), (ROWS, 2**20)), y
    texts = [" ".join(f"w{n}" for n in random.zipf(1.3, 30)) for _ in range(ROWS)]
    columns = {"size": X[:, 0], "city": random.choice(list("ABCDE"), ROWS), "text": texts}
    yield "pandas, with a category and a text", pd.DataFrame(columns), y


def _areas(rows: int) -> Iterator[Record]:
    random = np.random.default_rng(0)
    for share in (0.3, 0.01, 0.001):
        y = random.random(rows) < share
        x = random.standard_normal(rows) + 2.5 * y
        for order, picked in (("shuffled", slice(None)), ("sorted", np.argsort(x))):
            X, labels = x[picked, None], y[picked]
            classifier = streamhs.HalfspaceClassifier("convex", memory="32MB").fit(X, labels)
            result = streamhs.evaluate(classifier, X, labels)
            scores = classifier.decision_function(X)
            precision = average_precision_score(labels, scores)
            yield {
                "rows": rows,
                "share": share,
                "order": order,
                "auc_gap": abs(result.auc - roc_auc_score(labels, scores)),
                "average_precision_gap": abs(result.average_precision - precision),
            }
