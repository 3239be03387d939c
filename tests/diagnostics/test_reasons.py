from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from served_models import KINDS, customers, learner, served

import streamhs
from streamhs.diagnostics.reasons.curved import mapped_effects
from streamhs.model.light.scores import light_scores


def effects_of(table):
    """A line for each row, and a column for each reason."""
    frame = table.to_pandas()
    reasons, effects = (frame.filter(like=word).to_numpy() for word in ("reason_", "effect_"))
    assert (np.diff(np.abs(effects), axis=1) <= 0).all()
    pairs = (zip(*row, strict=True) for row in zip(reasons, effects, strict=True))
    rows = [{name: effect for name, effect in row if isinstance(name, str)} for row in pairs]
    return pd.DataFrame(rows).fillna(0)


@pytest.mark.parametrize("options", [{}, {"positive": 0}])
def test_a_flat_models_effects_are_exact(options):
    X = pd.DataFrame(served("array")[1], columns=list("abcde"))
    clf = learner(**options).fit(X, (X["a"] + X["b"] > 4).astype(int))
    for rows in (X, X[:2]):
        table = streamhs.explain(clf, rows, top=5)
        exact = (rows - X.mean()) * clf.coef_[0]
        np.testing.assert_allclose(effects_of(table)[X.columns], exact, atol=1e-12)
        np.testing.assert_allclose(table["score"], clf.decision_function(rows))
    assert streamhs.explain(clf, X).column_names[-2:] == ["reason_3", "effect_3"]


def test_many_classes_are_explained_against_the_runner_up():
    clf, X = served("many")
    best, second = np.argsort(-clf.decision_function(X), axis=1).T[:2]
    exact = (clf.coef_[best] - clf.coef_[second]) * (X - clf._model.typical_row)
    found = effects_of(streamhs.explain(clf, X, top=5))
    np.testing.assert_allclose(found[[f"x{j}" for j in range(5)]], exact, atol=1e-12)


def test_a_category_is_one_reason_and_a_word_its_own():
    clf, X = served("text")
    found, training = effects_of(streamhs.explain(clf, X, top=30)), customers(900)[0][:600]
    assert {name for name in found if "=" not in name} == {*X} - {"note"}
    best, second = np.argsort(-clf.decision_function(X), axis=1).T[:2]
    lead = pd.DataFrame(clf.coef_[best] - clf.coef_[second], columns=clf.feature_names_in_)
    shares = training["plan"].value_counts(normalize=True)
    parts = (lead[f"plan={p}"] * ((X["plan"] == p).to_numpy() - s) for p, s in shares.items())
    np.testing.assert_allclose(found["plan"], sum(parts), atol=1e-12)
    assert ((found["note=broken"] != 0) == X["note"].str.contains("broken").to_numpy()).all()


def test_subwords_count_with_their_words():
    clf, X = served("subwords")
    X = X[:2].assign(note=["broken", "brokenness"])
    known, unknown = (
        row[row != 0].filter(like="note")
        for _, row in effects_of(streamhs.explain(clf, X, top=40)).iterrows()
    )
    assert known.index.tolist() == ["note=broken"]
    assert "note=~brok" in unknown


@pytest.mark.parametrize(("kind", "name"), [("vector", "e"), ("hashed", "note=(hashed)")])
def test_features_that_belong_together_are_one_reason(kind, name):
    found = effects_of(streamhs.explain(*served(kind), top=30))
    assert [reason for reason in found if reason.startswith("e") or "hashed" in reason] == [name]


@pytest.mark.parametrize("kind", KINDS)
def test_the_effects_add_up(kind):
    clf, X = served(kind)
    model, X = clf._model.in_label_order(), X[:40]
    typical = light_scores(model.coef, model.intercept, model.feature_map, model.typical_row[None])
    gains = clf.decision_function(X).reshape(40, -1) - typical.T
    expected = gains[:, 0]
    if len(clf.classes_) > 2:
        best, second = np.argsort(-clf.decision_function(X), axis=1).T[:2]
        expected = gains[range(40), best] - gains[range(40), second]
    found = effects_of(streamhs.explain(clf, X, top=40))
    np.testing.assert_allclose(found.sum(axis=1), expected, atol=1e-9)


def test_interactions_are_shared_as_stated():
    clf, X = served("curved")
    feature_map, typical = clf._model.feature_map, clf._model.typical_row
    first_product = sum(feature_map.group_sizes[:2])
    weights = np.eye(feature_map.n_features)[[first_product]]
    heights = feature_map.products.factors.apply(np.vstack([typical, X]))
    (a0, b0), (a, b) = heights[0, :2], heights[1:, :2].T
    shapley = np.column_stack([(a - a0) * (b + b0) / 2, (b - b0) * (a + a0) / 2])
    np.testing.assert_allclose(mapped_effects(feature_map, weights, X, typical)[:, :2], shapley)
    # A column that is as in the typical row gets no share of a bump.
    X = np.where(np.arange(5) == 3, typical, X)
    assert not mapped_effects(feature_map, clf.coef_, X, typical)[:, 3].any()


def test_the_command_writes_reasons_as_text_in_any_format(command):
    X = pd.DataFrame({"=cmd()": ["a", "b", None, "b"] * 100, "id": range(400)})
    X.assign(y=X["=cmd()"] == "a").to_csv("rows.csv", index=False)
    command("fit rows.csv -o model.json --label y --encode auto --keep id --solver convex")
    for name in ("out.csv", "out.parquet", "out.zarr"):
        assert command(f"predict model.json rows.csv -o {name} --explain 2 --keep id")[0] == 0
    header, first, *_ = Path("out.csv").read_text().splitlines()
    assert header == "row,prediction,score,probability,reason_1,effect_1,reason_2,effect_2,id"
    assert ',"\'=cmd()",' in first and first.endswith(',,0,"0"')
    assert set(pd.read_parquet("out.parquet")["reason_1"]) == {"=cmd()"}
    assert set(zarr.open_group("out.zarr", mode="r")["reason_2"][:]) == {""}
    assert (
        "explain=0 cannot be used" in command("predict model.json rows.csv -o o.csv --explain 0")[2]
    )


def test_a_model_without_a_summary_says_what_it_compares_with():
    clf, X = served("array")
    old = learner()._adopt(replace(clf._model, training={}))
    with pytest.warns(streamhs.StreamhsWarning, match="typical row is 0 throughout"):
        found = effects_of(streamhs.explain(old, X, top=5))
    np.testing.assert_allclose(found.sum(axis=1), X @ clf.coef_[0])
