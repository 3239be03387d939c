"""A model in service: the time to predict one row, and what the check for drift adds to many."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import streamhs
from bench.harness import Options, Record, compared
from bench.stores import rows_in

ROWS = 2000


def run(options: Options) -> Iterator[Record]:
    yield from _latencies(calls=5 if options.quick else 50)
    yield from _drift_checks(options.size(1))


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
        times = compared(*actions)
        times |= {key: times[key] / calls for key in ("seconds", "against_seconds")}
        yield {"case": f"`predict`, one row: {case}", "against": "scikit-learn"} | times


def _cases() -> Iterator[tuple[str, Any, Any]]:
    for d, k in ((16, 2), (768, 100)):
        X, y, _ = streamhs.Oracle(d, classes=k).sample(ROWS)
        yield f"array, {d} features, {k} classes", X, y
    random, (X, y, _) = np.random.default_rng(0), streamhs.Oracle(64).sample(ROWS)
    yield "pandas, 64 columns", pd.DataFrame(X).add_prefix("x"), y
    entries = np.repeat(np.arange(ROWS), 40), random.integers(2**20, size=40 * ROWS)
    yield "CSR, 2²⁰ columns", sparse.csr_array((np.ones(40 * ROWS), entries), (ROWS, 2**20)), y
    texts = [" ".join(f"w{n}" for n in random.zipf(1.3, 30)) for _ in range(ROWS)]
    columns = {"size": X[:, 0], "city": random.choice(list("ABCDE"), ROWS), "text": texts}
    yield "pandas, with a category and a text", pd.DataFrame(columns), y


def _drift_checks(n_bytes: int) -> Iterator[Record]:
    for features, classes in ((16, 2), (768, 2), (64, 10)):
        X, y, _ = streamhs.Oracle(features, classes=classes).sample(rows_in(n_bytes, features))
        clf = streamhs.HalfspaceClassifier().fit(X[:5000], y[:5000])
        blind = streamhs.HalfspaceClassifier()._adopt(replace(clf._model, training={}))
        case = f"`predict`, {len(X):,} × {features}, {classes} classes"
        times = compared(partial(clf.predict, X), partial(blind.predict, X))
        yield {"case": case, "against": "the same, without its check for drift"} | times
