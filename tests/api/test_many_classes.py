import json

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.linear_model import LogisticRegression

import streamhs
from streamhs import HalfspaceClassifier
from streamhs.model.classes import MAX_CLASSES
from streamhs.support.errors import BudgetError, InputError


def blobs(k, n, d, seed=0):
    random = np.random.default_rng(seed)
    codes = random.permutation(n) % k
    X = random.standard_normal((k, d))[codes] * 2 / d**0.5 + random.standard_normal((n, d))
    return X * np.geomspace(0.1, 10, d) + 3, codes


@pytest.mark.parametrize(("k", "d", "n"), [(3, 5, 3000), (20, 24, 3000), (4, 6, 60_000)])
def test_convex_is_multinomial_logistic_regression(k, d, n):
    X, y = blobs(k, n, d)
    weights = np.random.default_rng(1).integers(0, 3, len(y))
    ours = HalfspaceClassifier("convex", alpha=0.01).fit(X, y, weights)
    rival = LogisticRegression(C=100 / weights.sum(), solver="newton-cholesky", tol=1e-10)
    rival.fit(X, y, weights)
    assert ours.stop_reason_ == "converged"
    assert np.allclose(ours.coef_, rival.coef_, atol=1e-3)
    assert np.allclose(ours.decision_function(X), rival.decision_function(X), atol=1e-3)
    assert np.allclose(ours.predict_proba(X), rival.predict_proba(X), atol=1e-3)
    assert ours.score(X, y) == pytest.approx(rival.score(X, y), abs=1e-3)


@pytest.mark.parametrize("optimizer", ["lbfgs", "gd"])
def test_a_norm_bound_holds_for_all_the_classes_together(optimizer):
    model = HalfspaceClassifier("convex", norm_bound=0.1, optimizer=optimizer)
    assert np.linalg.norm(model.fit(*blobs(3, 300, 4)).coef_) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("options", [{"solver": "opgd"}, {"solver": "convex", "loss": "hinge"}])
def test_two_class_methods_say_so(options):
    with pytest.raises(InputError, match="is for two classes, and the labels have 3"):
        HalfspaceClassifier(**options).fit(*blobs(3, 30, 2))


@pytest.mark.parametrize("names", [[f"c{i}" for i in range(300)], [-5, 7, 2**40], list("aAbc")])
@pytest.mark.filterwarnings("ignore")
def test_labels_survive_a_file_a_store_and_a_saved_model(tmp_path, names):
    X, codes = blobs(len(names), 900, 3)
    X, y = X.astype("f4"), np.array(names)[codes]
    pd.DataFrame(X, columns=list("uvw")).assign(label=y).to_parquet(tmp_path / "rows.parquet")
    streamhs.ingest(tmp_path / "rows.parquet", tmp_path / "first.zarr")
    streamhs.ingest(tmp_path / "first.zarr", tmp_path / "rows.zarr")
    assert zarr.open_group(tmp_path / "rows.zarr", mode="r").attrs["format_version"] == 2

    model = HalfspaceClassifier("convex", alpha=0.1).fit(X, y)
    HalfspaceClassifier("convex", alpha=0.1).fit(tmp_path / "rows.zarr").save(tmp_path / "m.json")
    loaded = streamhs.load(tmp_path / "m.json")
    assert loaded.classes_.tolist() == sorted(names)
    assert np.array_equal(loaded.coef_, model.coef_)
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.score(tmp_path / "rows.parquet") == np.mean(model.predict(X) == y)


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("coef", lambda coef: coef | {"base64": "AAAA" + coef["base64"][4:]}),
        ("coef", lambda coef: coef | {"shape": [4, 3]}),
        ("coef", lambda coef: coef | {"dtype": "O"}),
        ("intercept", lambda values: values[1:]),
        ("classes", lambda classes: [0, 1, 1]),
        ("calibration", lambda fields: fields | {"floor": 2}),
    ],
)
def test_a_damaged_model_names_the_field(tmp_path, field, damage):
    HalfspaceClassifier("convex").fit(*blobs(3, 90, 4)).save(path := tmp_path / "model.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {field: damage(record[field])}))
    with pytest.raises(InputError, match=f"damaged.*`{field}"):
        streamhs.load(path)


@pytest.mark.filterwarnings("ignore")
def test_too_many_classes_are_refused_with_the_limit_or_the_need():
    with pytest.raises(InputError, match="more than 30,000 labels"):
        HalfspaceClassifier().fit(*blobs(MAX_CLASSES + 1, MAX_CLASSES + 1, 1))
    with pytest.raises(BudgetError, match=r"2,000 classes.*needs.*memory is 32"):
        HalfspaceClassifier(memory="32MB").fit(*blobs(2000, 4000, 400))
