import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sparse_rows import documents

import streamhs
from streamhs import HalfspaceClassifier, InputError, Oracle, StreamhsWarning

ORACLES = {
    "two": Oracle(32, 0.05, "far", 0.5),
    "many": Oracle(32, 0.1, "far", classes=4, overlap=0.1),
}


def data(kind, rows):
    """Rows with wrong labels, and others with true ones."""
    if oracle := ORACLES.get(kind):
        return oracle.sample(rows)[:2], replace(oracle, noise=0).sample(30_000, draw=1)[:2]
    classes = 2 if kind == "two sparse" else 4
    fresh = documents(30_000, 4096, classes, seed=1)
    return documents(rows, 4096, classes, flipped=0.1)[:2], fresh[::2]


def stages(model):
    return {record["stage"] for record in model.history_}


def frame_and_labels(classes, rows=600):
    X, y, _ = Oracle(3, 0.05, "random", classes=classes).sample(rows)
    return pd.DataFrame(X, columns=list("uvw")), np.array(["a", "b", "c"])[np.maximum(y, 0)]


@pytest.mark.parametrize("rows", [5500, 88_000])
@pytest.mark.parametrize("kind", ["two", "many", "two sparse", "many sparse"])
def test_a_tenth_more_rows_are_fitted_as_well_without_a_search(kind, rows, tmp_path):
    ((X, y), fresh), old = data(kind, rows), rows * 10 // 11
    HalfspaceClassifier(memory="32MB").fit(X[:old], y[:old]).save(tmp_path / "model.json")
    earlier = streamhs.load(tmp_path / "model.json")
    warm = streamhs.load(tmp_path / "model.json").set_params(warm_start=True).fit(X, y)
    cold = HalfspaceClassifier(memory="32MB").fit(X, y)
    assert stages(warm) == {"warm start"}
    assert warm.validation_ is None
    assert not np.array_equal(warm.coef_, earlier.coef_)
    assert warm.n_passes_ <= cold.n_passes_ + 0.01
    assert 1 - warm.score(*fresh) < 1.04 * (1 - cold.score(*fresh)) + 0.002
    sureness = [model.predict_proba(fresh[0]).max(axis=1).mean() for model in (warm, cold)]
    assert sureness[0] == pytest.approx(sureness[1], abs=0.05)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda X, y: (X, y), "chosen on 300 rows, and there are now 900"),
        (lambda X, y: (-X[:330], y[:330]), "errs on"),
    ],
)
def test_other_data_gets_a_new_search(change, reason, caplog):
    X, y = frame_and_labels(2, 900)
    model = HalfspaceClassifier(warm_start=True).fit(X[:300], y[:300])
    with caplog.at_level(logging.INFO, "streamhs"):
        model.fit(*change(X, y))
    assert reason in caplog.text
    assert np.array_equal(model.coef_, HalfspaceClassifier().fit(*change(X, y)).coef_)


@pytest.mark.parametrize("classes", [2, 3])
def test_convex_reaches_the_same_minimum_from_a_better_start(classes):
    X, y, _ = Oracle(16, 0.1, "random", classes=classes).sample(110_000)
    warm, cold = (HalfspaceClassifier("convex", memory="32MB", warm_start=True) for _ in range(2))
    warm.fit(X[:100_000], y[:100_000]).fit(X, y)
    assert np.allclose(warm.coef_, cold.fit(X, y).coef_, atol=1e-3)
    assert warm.history_[0]["loss"] < cold.history_[0]["loss"]
    # Whether a last pass finds anything to gain depends on the CPU's rounding.
    assert round(warm.n_passes_ - cold.n_passes_) <= 1


@pytest.mark.parametrize("classes", [2, 3])
def test_features_and_classes_are_matched_by_name(classes):
    X, y = frame_and_labels(classes)
    model = HalfspaceClassifier(warm_start=True).fit(X, y)
    for batch, message in [
        ((X.rename(columns={"v": "z"}), y), "the model lacks 'z', and the data lacks 'v'"),
        ((X.assign(extra=1.0), y), "the model lacks 'extra'"),
        ((X.to_numpy()[:, :2], y), "has 2 features, and the model to start from has 3"),
        ((X, np.where(y == "b", "new", y)), "the model lacks 'new', and the data lacks 'b'"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit(*batch)
    before = model.predict(X)
    model.fit(X[["w", "u", "v"]], np.where(y == "b", "B", y))  # "B" sorts before "a".
    assert stages(model) == {"warm start"}
    assert np.mean(np.char.lower(model.predict(X)) == before) > 0.98


def test_the_command_starts_from_a_model_with_its_encoding(command):
    X, y = frame_and_labels(3, 660)
    table = X.assign(shop=np.where(X["u"] > 0, "north", "south"), label=y)
    table[:600].to_csv("old.csv", index=False)
    table.to_csv("all.csv", index=False)
    assert command("fit old.csv -o model.json --encode auto")[0] == 0
    status, out, err = command("fit all.csv -o model.json --encode auto --warm-start model.json")
    assert (status, "Training error" in out) == (0, True), err
    assert stages(streamhs.load("model.json")) == {"warm start"}

    record = json.loads(Path("model.json").read_text())
    record["training"]["recipe"]["tunings"][0]["ridge"] = -1
    Path("model.json").write_text(json.dumps(record))
    assert (
        "recipe.tunings[0].ridge" in command("fit all.csv -o new.json --warm-start model.json")[2]
    )


def test_a_model_without_a_recipe_and_a_solver_without_a_start():
    X, y = frame_and_labels(2)
    model = HalfspaceClassifier("convex", warm_start=True).fit(X, y)
    assert "search" in stages(model.set_params(solver="auto").fit(X, y))
    with pytest.warns(StreamhsWarning, match="warm start has no effect"):
        model.set_params(solver="opgd").fit(X, y)
