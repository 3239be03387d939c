"""Small fitted models of every kind, with new rows for each, to be put into service."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

import streamhs
from streamhs.model.encoder import Encoder
from streamhs.model.feature_map import Bumps, FeatureMap, Products, Ramps
from streamhs.support.events import silenced

ENCODE = {"plan": "category", "city": "category"}
PLANS, CITIES = ["Monthly", "yearly", "trial"], ["Oslo", "São Paulo", "東京", "12", "=1+1"]
WORDS = [
    "refund",
    "late",
    "parcel",
    "thanks",
    "broken",
    "café",
    "東京",
    "👍",
    "my",
    "the",
    "is",
    "very",
    "please",
    "help",
    "order",
]
GRAPHS = (
    *("array", "many", "reversed", "one against rest", "sparse", "vector", "table"),
    *("table of many", "categories alone", "curved", "curved table", "learned curves"),
)
KINDS = (*GRAPHS, "text", "subwords", "hashed", "wide")


def customers(n, seed=0):
    """A table of numbers, categories and text, and its labels of two and of three classes."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.integers(18, 80, n).astype(float),
            "plan": random.choice(PLANS, n, p=[0.6, 0.3, 0.1]),
            "income": random.lognormal(10, 0.5, n).round(),
            "city": random.choice(CITIES, n),
            "refunds": random.poisson(0.15, n) * 12.5,
            "note": [" ".join(random.choice(WORDS, 6)) for _ in range(n)],
        }
    )
    risk = (table["age"] - 50) / 15 + (table["plan"] == "Monthly") + table["refunds"] / 10
    risk += np.log(table["income"]) - 10.5 + table["note"].str.contains("broken")
    risk += random.normal(0, 0.3, n)
    three = np.array(["low", "some", "high"])[np.digitize(risk, [-0.3, 0.9])]
    return table, np.where(risk > 0.3, "yes", "no"), three


def learner(**options):
    return streamhs.HalfspaceClassifier("convex", alpha=1e-3, max_passes=8, **options)


@cache
@silenced()
def served(kind):
    """A classifier, and rows that it was not fitted to."""
    table, two, three = customers(900)
    X, n = np.random.default_rng(1).normal(2, 3, (900, 5)), 600
    signs, codes = np.where(X[:, 0] > X[:, 1], 1, -1), X[:, :4].argmax(axis=1)
    plain = table.drop(columns="note").assign(age=table["age"].mask(table.index % 9 == 0))
    times = pd.date_range("2024-01-01", periods=900, freq="7h")[np.argsort(X[:, 4])]
    dated = table[["age", "note"]].assign(at=times)
    vectors = table[["age"]].assign(size=X[:, 4], e=list(X))
    if kind.startswith("curved"):
        clf, rows = served("table of many" if kind == "curved table" else "array")
        return _curved(clf), rows
    if kind == "learned curves":
        return learner(encode=ENCODE, boundary="curved").fit(
            table[:n].drop(columns="note"), two[:n]
        ), table[n:].drop(columns="note")
    if kind == "hashed":
        clf, rows = served("text")
        return _hashing(clf), rows.assign(note=rows["note"] + " unseen wörd")
    if kind in ("sparse", "wide"):
        width = 40 if kind == "sparse" else 11_000
        X = sparse.random_array((900, width), density=8 / width, format="csr", random_state=0)
    options, X, y = {
        "many": ({}, X, codes),
        "reversed": ({"positive": -1}, X, signs),
        "one against rest": ({"positive": 2}, X, codes),
        "vector": ({}, vectors, signs > 0),
        "table": ({"encode": ENCODE}, plain, two),
        "table of many": ({"encode": ENCODE}, plain, three),
        "categories alone": ({"encode": ENCODE}, plain[["plan", "city"]], two),
        "subwords": ({"encode": {"note": "subwords", "at": "date"}}, dated, two),
        "text": ({"encode": ENCODE | {"note": "text"}}, table, three),
    }.get(kind, ({}, X, signs))
    training = streamhs.source(X[:n], missing="mean") if X is plain else X[:n]
    return learner(**options).fit(training, y[:n]), X[n:]


def _with_model(clf, **changes):
    return learner()._adopt(replace(clf._model, **changes))


def _curved(clf):
    """With a made-up map that has every group of features, on numbers and on categories."""
    model, random = clf._model, np.random.default_rng(2)
    d, n_numbers = model.schema.n_features, model.schema.n_numbers
    means, spreads = model.summary.moments[:, :n_numbers]

    def ramps(columns):
        ends = [
            random.normal(means[j], spreads[j], 2) if j < n_numbers else (0, 1) for j in columns
        ]
        return Ramps.of([(j, *pair) for j, pair in zip(columns, ends, strict=True)])

    read = [0, 1, 2, d - 2, d - 1]
    products = Products(ramps(read), np.array([[0, 1, -1], [0, 3, 2], [4, 1, -1]]))
    shapes = (5, 3), (4, 3)
    bumps = Bumps(ramps(read), *(random.normal(size=s) / 2 for s in shapes), np.full(4, 0.7))
    feature_map = FeatureMap(d, ramps(range(n_numbers)), ramps([0, 0, 2]), products, bumps)
    coef = random.normal(size=(len(model.coef), feature_map.n_features))
    return _with_model(clf, feature_map=feature_map, coef=coef, intercept=-coef.sum(axis=1) / 3)


def _hashing(clf):
    """As if its text had had more terms than get a feature each. Many share one here."""
    model, old = clf._model, clf._model.schema.encoder
    columns = [replace(column, is_hashed=column.is_weighted) for column in old.columns]
    schema = model.schema.encoded_by(Encoder(old.n_inputs, old.input_names, columns, 3))
    coef = np.hstack([model.coef, np.random.default_rng(3).normal(size=(len(model.coef), 3))])
    return _with_model(clf, schema=schema, coef=coef)
