import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from served_models import ENCODE, KINDS, customers, learner, served

import streamhs
from streamhs.diagnostics.drift.full_pass import judged
from streamhs.diagnostics.drift.tally import Gauge

pytestmark = pytest.mark.filterwarnings("ignore:The fit stopped:streamhs.StreamhsWarning")
GROSSLY = "differ grossly from the training rows"


@pytest.fixture(scope="module")
def clf():
    table, labels, _ = customers(3000)
    return learner(encode=ENCODE | {"note": "text"}).fit(table, labels)


@pytest.fixture(scope="module")
def batch():
    return customers(1000, seed=1)[0]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "curved" not in kind])
def test_new_rows_of_the_same_kind_have_not_drifted(kind):
    result = streamhs.drift(*served(kind))
    assert (result.drifted, result.has_drifted, result.rows) == ([], False, 300)


def test_sound_batches_of_any_size_raise_no_alarm():
    def draw(n):
        normal = random.standard_normal((n, 3))
        skewed = np.exp(3 * normal[:, 0]), random.standard_cauchy(n), random.poisson(0.02, n)
        return np.column_stack([normal, *skewed, random.integers(3, size=n) / 10, np.full(n, 0.1)])

    random = np.random.default_rng(0)
    X = draw(2000).astype(np.float32)
    clf = learner().fit(X, X[:, 0] > X[:, 1])
    sizes = [1, 2, 10, *[100] * 40, 300, 1000, 100_000]
    assert not any(streamhs.drift(clf, draw(n)).has_drifted for n in sizes)


def test_a_billion_rows_with_a_slight_change_raise_no_alarm():
    X = np.random.default_rng(0).standard_normal((20_000, 4))
    model = learner().fit(X, X[:, 0] > 0)._model
    summary, shifted = model.summary, X + 0.1
    tally = Gauge.of_model(model).tally(shifted, summary)
    counts = np.bincount(shifted[:, 0] > 0)
    assert not judged(
        model, (tally._make(part * 50_000 for part in tally), counts * 50_000)
    ).has_drifted


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        (lambda t: t.assign(income=t["income"] / 1000), {"income": "scale"}),
        (lambda t: t.assign(refunds=t["refunds"] * 100), {"refunds": "scale"}),
        (lambda t: t.assign(age=t["age"] + 15), {"age": "shift"}),
        (lambda t: t.assign(age=t["income"], income=t["age"]), {"age": "scale", "income": "scale"}),
        (lambda t: t.assign(age=49), {"age": "constant"}),
        (lambda t: t.assign(refunds=0), {"refunds": "constant"}),
        (lambda t: t.assign(age=t["age"].mask(t.index % 10 == 0)), {"age": "missing"}),
        (lambda t: t.assign(plan=t["plan"].replace("trial", "free")), {"plan": "unseen"}),
        (lambda t: t.assign(plan="yearly"), {"plan": "terms"}),
        (lambda t: t.assign(note="mein Paket ist leider kaputt, help"), {"note": "unseen"}),
    ],
)
def test_a_change_is_named(clf, batch, change, kinds):
    result = streamhs.drift(clf, change(batch))
    assert {change.column: change.kind for change in result.changes} == kinds
    assert result.drifted == list(kinds) and result.has_drifted


def test_columns_are_ranked_by_their_effect_on_the_scores():
    X = np.random.default_rng(0).standard_normal((2000, 3))
    clf = learner().fit(X, X @ [0, 1, 3] > 0)
    result = streamhs.drift(clf, X + np.array([5, 1, 1]))
    assert result.drifted == ["x2", "x1", "x0"]
    effects = [change.effect for change in result.changes[:2]]
    assert effects == pytest.approx(clf.coef_[0, :0:-1] / clf.decision_function(X).std())
    assert result.predicted[0].has_moved
    assert {s.label: s.now for s in result.predicted}[True] == clf.predict(
        X + np.array([5, 1, 1])
    ).mean()


def test_standardised_columns_that_were_swapped_are_found_by_their_relations():
    X = np.random.default_rng(0).standard_normal((4000, 6))
    X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
    clf = learner().fit(X[:3000], X[:3000, 1] > 0)
    assert streamhs.drift(clf, X[3000:, [0, 4, 2, 3, 1, 5]]).drifted == ["x1", "x4"]


@pytest.mark.parametrize(("width", "first"), [(50, "x"), (11_000, "(all numbers)")])
def test_raw_counts_for_log_counts_are_noticed(width, first):
    counts = sparse.random_array((1600, width), density=10 / width, format="csr", random_state=0)
    counts.data = np.random.default_rng(0).geometric(0.3, counts.nnz).astype(float)
    clf = learner().fit(counts[:1000].log1p(), np.arange(1000) % 2)
    assert streamhs.drift(clf, counts[1000:].log1p()).drifted == []
    assert streamhs.drift(clf, counts[1000:]).drifted[0].startswith(first)
    with pytest.warns(streamhs.StreamhsWarning, match=GROSSLY):
        clf.predict(counts[1000:])


def test_arrays_vectors_and_curved_models():
    clf, X = served("array")
    assert (
        streamhs.drift(clf, np.where([0, 0, 1, 0, 0] * (X > 5), np.nan, X)).changes[0].kind
        == "missing"
    )
    gappy = pd.DataFrame(X).add_prefix("x").astype("Float64").mask(X > [99, 99, 5, 99, 99])
    assert streamhs.drift(clf, gappy).drifted == ["x2"]
    assert streamhs.drift(served("curved")[0], X * [1, 1, 9, 1, 1]).drifted == ["x2"]
    json.dumps([c.effect for c in streamhs.drift(clf, X * 1e200).changes], allow_nan=False)
    clf, X = served("vector")
    assert streamhs.drift(clf, X.assign(e=X["e"] * 10)).drifted == ["e"]


def test_a_rare_class_does_not_bias_the_summary():
    X = np.random.default_rng(0).standard_normal((100_000, 2)).astype(np.float32)
    model = learner().fit(X, X[:, 0] > 2.6)._model
    np.testing.assert_allclose(model.typical_row, 0, atol=0.03)


def test_partial_fit_keeps_a_summary():
    X, clf = served("array")[1], streamhs.HalfspaceClassifier()
    for rows in (X[:290], X[290:] + 9):
        clf.partial_fit(rows, rows[:, 0] > 2, classes=[False, True])
    assert streamhs.drift(clf, X * [1, 10, 1, 1, 1]).drifted == ["x1"]


def test_predict_warns_of_a_gross_change_in_many_rows(clf, batch):
    changed = batch.assign(income=batch["income"] / 1000)
    with pytest.warns(streamhs.StreamhsWarning, match=f"{GROSSLY} in 'income', so"):
        clf.predict(changed)
    with warnings.catch_warnings(action="error"):
        for rows in (batch, changed[:200], batch.assign(age=batch["age"] + 8)):
            clf.predict(rows)


def test_predict_samples_sorted_rows_evenly(tmp_path):
    X = np.sort(np.random.default_rng(0).standard_normal((300_000, 2)), axis=0).round(3)
    clf = learner(memory="32MB").fit(X, np.arange(len(X)) % 3 + X[:, 0] > 1)
    np.save(tmp_path / "sorted.npy", X)
    with warnings.catch_warnings(action="error"):
        clf.predict(X)
        clf.predict(tmp_path / "sorted.npy")


def test_the_commands_and_the_report_show_it(clf, batch, command):
    clf.save("model.json")
    batch.assign(age=batch["age"] * 12, y=clf.predict(batch)).to_csv("new.csv", index=False)
    record = json.loads(command("drift model.json new.csv --json")[1])
    assert (record["drifted"], record["changes"][0]["kind"]) == (["age"], "scale")
    assert "1. age" in command("drift model.json new.csv")[1]
    assert f"{GROSSLY} in 'age'" in command("predict model.json new.csv -o out.csv")[2]
    report = streamhs.report(clf, streamhs.source("new.csv", label="y"))
    assert "'age'" in report.next_steps[0]
    assert record["changes"][0]["description"][4:] in report.html()


def test_a_model_without_a_summary_gets_a_message(clf, batch):
    with pytest.raises(streamhs.InputError, match=r"has no summary.*Fit it again"):
        streamhs.drift(learner()._adopt(replace(clf._model, training={})), batch)


@pytest.mark.parametrize("field", ["cuts", "terms", "rows"])
def test_a_damaged_summary_is_named(clf, tmp_path, field):
    clf.save(path := Path(tmp_path, "model.json"))
    document = json.loads(path.read_text())
    document["training"]["summary"][field] = document["training"]["summary"]["term_shares"]
    path.write_text(json.dumps(document))
    with pytest.raises(streamhs.InputError, match=rf"is damaged .*training\.summary.*{field}"):
        streamhs.load(path)
