"""Updates follow the data: new classes, categories, words and columns, and a rule that changes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hard_problems import blobs, flipped
from scipy.sparse import csr_array
from sklearn.metrics import log_loss
from sparse_rows import documents

import streamhs
from streamhs import HalfspaceClassifier, InputError, StreamhsWarning

# This budget keeps a few thousand rows, so that a short stream outgrows its pilot.
SMALL = "32MB"


def fed(model, X, y, size=5000, classes=None):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], classes)
    return model


def tickets(n, seed, teams):
    """Each team has words and a product of its own."""
    random = np.random.default_rng(seed)
    team = random.choice(teams, n)
    text = [f"help w{random.integers(3000)} with {t}{random.integers(5)} please" for t in team]
    product = np.where(random.random(n) < 0.5, np.char.add(team, " kit"), "other")
    return pd.DataFrame({"text": text, "product": product, "age": random.random(n)}), team


@pytest.mark.parametrize("first_rows", [300, 20_000])
@pytest.mark.parametrize(
    "encode", [{"text": "text", "product": "category"}, {"product": "category"}]
)
def test_a_stream_takes_on_new_classes_categories_and_words(encode, first_rows):
    def batch(*arguments):
        table, teams = tickets(*arguments)
        return table[[*encode, "age"]], teams

    model = HalfspaceClassifier(encode=encode)
    model.partial_fit(*batch(first_rows, 0, ["bills", "post"]), classes=["bills", "post"])
    width, teams = model.coef_.shape[1], ["bills", "login", "post"]
    with pytest.warns(StreamhsWarning, match="new classes: 'login'"):
        model.partial_fit(*batch(2000, 1, teams))
    model = pickle.loads(pickle.dumps(model)).partial_fit(*batch(2000, 2, teams))
    X, y = batch(600, 3, teams)
    is_telling = (X["product"] != "other") | ("text" in encode)
    assert model.classes_.tolist() == teams
    assert model.coef_.shape[1] > width
    assert model.score(X[is_telling], y[is_telling]) > 0.97


@pytest.mark.parametrize("teams", [["bills", "post"], ["bills", "login", "post"]])
def test_a_warm_start_on_an_appended_store_takes_them_on_too(teams, tmp_path):
    store, model = tmp_path / "s.zarr", HalfspaceClassifier(warm_start=True)
    for day, known in enumerate([["bills", "post"], teams]):
        table, team = tickets(600, day, known)
        table["text"] = table["text"].str.replace("post", "mail" if day else "post")
        table.assign(label=team).to_csv(tmp_path / "day.csv", index=False)
        encode = {"text": "text", "product": "category"}
        streamhs.ingest(tmp_path / "day.csv", store, encode=encode, append=day > 0)
        model.fit(store)
    assert model.classes_.tolist() == teams
    assert model.score(table.assign(product="other"), team) > 0.97


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
def test_a_saved_model_takes_on_a_class_without_its_rows(layout):
    X, y = blobs(np.random.default_rng(0), 16_000, 4, 8, 1.5)
    early = np.flatnonzero(y[:8000] < 3)
    model = HalfspaceClassifier().fit(layout(X[early]), y[early])
    fed(model, layout(X[8000:12_000]), y[8000:12_000], 2000, range(4))
    whole = HalfspaceClassifier().fit(X[:12_000], y[:12_000])
    assert model.score(X[12_000:], y[12_000:]) > whole.score(X[12_000:], y[12_000:]) - 0.02


@pytest.mark.parametrize(("classes", "width", "unit"), [(4, 6, 1e-3), (40, 80, 1e3)])
def test_scales_follow_a_column_that_starts_late(classes, width, unit):
    X, y = blobs(np.random.default_rng(0), 45_000, classes, width, 2 / width**0.5)
    X[:, 0] += y % 2
    late = X.astype("f4") * np.where(np.arange(width) == 0, np.float32(unit), 1)
    late[:20_000, 0] = 0
    errors = [
        1
        - fed(
            HalfspaceClassifier(memory=SMALL), Z[:40_000], y[:40_000], 10_000, range(classes)
        ).score(Z[40_000:], y[40_000:])
        for Z in (late, X.astype("f4"))
    ]
    assert errors[0] < 1.08 * errors[1]


@pytest.mark.parametrize("kind", ["two", "many", "sparse"])
def test_a_half_life_follows_a_rule_that_changes(kind):
    if kind == "sparse":
        X, _, y = documents(44_000, 8192, words=4)
    else:
        X, y = blobs(np.random.default_rng(0), 44_000, 2 if kind == "two" else 3, 6, 1.2)
    classes, changed = np.unique(y), (y + (np.arange(len(y)) >= 24_000)) % (y.max() + 1)
    errors = {}
    for half_life in (None, 3000):
        model = HalfspaceClassifier(half_life=half_life)
        fed(model, X[:42_000], changed[:42_000], 3000, classes)
        errors[half_life] = 1 - model.score(X[42_000:], changed[42_000:])
    fresh = HalfspaceClassifier().fit(X[36_000:42_000], changed[36_000:42_000])
    assert errors[3000] < 1 - fresh.score(X[42_000:], changed[42_000:]) + 0.02 < errors[None]


def test_half_life_is_checked_and_is_for_streams():
    X, y = blobs(np.random.default_rng(0), 200, 2, 3, 2)
    with pytest.raises(InputError, match="half_life=0"):
        HalfspaceClassifier(half_life=0).partial_fit(X, y, [0, 1])
    with pytest.warns(StreamhsWarning, match="half_life has no effect on fit"):
        HalfspaceClassifier(half_life=10).fit(X, y)


def test_probabilities_hold_after_a_stream_sorted_by_class():
    X, y = blobs(np.random.default_rng(0), 45_000, 4, 8, 0.8)
    order = np.argsort(y[:40_000], kind="stable")
    stream = fed(HalfspaceClassifier(), X[order], y[order], classes=range(4))
    models = stream, HalfspaceClassifier().fit(X[:5000], y[:5000])
    losses = [log_loss(y[40_000:], model.predict_proba(X[40_000:])) for model in models]
    assert losses[0] < 1.03 * losses[1]


@pytest.mark.parametrize(("classes", "share"), [(2, 0.05), (4, 0.05), (4, 0.2)])
def test_probabilities_are_calibrated_again_after_corrections(classes, share):
    random = np.random.default_rng(0)
    X, y = blobs(random, 9000, classes, 8, 0.6)
    warm = HalfspaceClassifier(warm_start=True).fit(X[:6000], flipped(random, y, share)[:6000])
    models = warm.fit(X[:6000], y[:6000]), HalfspaceClassifier().fit(X[:6000], y[:6000])
    losses = [log_loss(y[6000:], model.predict_proba(X[6000:])) for model in models]
    assert losses[0] < 1.02 * losses[1]


def test_class_weight_may_name_an_absent_class_and_tells_spellings_apart():
    X, y = blobs(np.random.default_rng(0), 900, 3, 3, 0.3)
    costs = {"a": 1, "A": 30, "b": 1, "absent": 2}
    model = HalfspaceClassifier("convex", class_weight=costs).fit(X, np.array(["a", "A", "b"])[y])
    assert np.mean(model.predict(X) == "A") > 0.95
    with pytest.raises(InputError, match="class_weight names"):
        model.set_params(class_weight={"absent": 2}).fit(X, y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_amount_that_a_refusal_names_is_that_of_the_whole_fit(method):
    X, y = csr_array((np.ones(200), np.arange(200), np.arange(201)), (200, 2**24)), np.arange(200)
    arguments = (X, y % 100) if method == "fit" else (X, 0 * y, range(100))
    with pytest.raises(streamhs.BudgetError, match=r"--memory 26\.9GB"):
        getattr(HalfspaceClassifier(memory="256MB"), method)(*arguments)
