import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

import streamhs

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": RNG.normal(size=400),
        "class": RNG.choice(["first", "second", None], 400),
        "note": [" ".join(RNG.choice([f"w{n}" for n in range(40)], 6)) for _ in range(400)],
    }
)
Y = (FRAME["class"] == "first").to_numpy() | FRAME["note"].str.contains(r"\bw1\b").to_numpy()


def learner(**options):
    return streamhs.HalfspaceClassifier("convex", alpha=1e-4, **options)


@pytest.fixture(scope="module")
def fitted():
    return learner(encode="auto").fit(FRAME, Y)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pd.DataFrame.convert_dtypes])
def test_every_frame_gives_the_same_model(fitted, convert):
    assert fitted.score(convert(FRAME), Y) == 1
    np.testing.assert_array_equal(clone(fitted).fit(convert(FRAME), Y).coef_, fitted.coef_)


def test_the_model_carries_the_encoding(fitted, tmp_path):
    names = fitted.feature_names_in_[np.argsort(-fitted.coef_[0])[:2]]
    assert set(names) == {"class=first", "note=w1"}
    fitted.save(tmp_path / "m.json")
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    assert json.loads((tmp_path / "m.json").read_text())["format_version"] == 2
    for copy in (streamhs.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fitted))):
        for data in (FRAME.iloc[:, ::-1], tmp_path / "t.csv"):
            np.testing.assert_allclose(
                copy.decision_function(data), fitted.decision_function(FRAME)
            )


def test_a_store_carries_it_and_one_from_other_rows_is_translated(fitted, tmp_path):
    for name, rows in (("all", 400), ("some", 300)):
        FRAME.assign(label=Y)[:rows].to_parquet(tmp_path / name)
        streamhs.ingest(tmp_path / name, tmp_path / f"{name}.zarr", encode="auto")
    streamhs.ingest(tmp_path / "all.zarr", tmp_path / "copy.zarr")
    from_store = learner().fit(tmp_path / "copy.zarr")
    np.testing.assert_array_equal(from_store.predict(FRAME), Y)
    assert fitted.score(tmp_path / "all.zarr") == 1
    # Each lacks some of the other's word pairs, and weighs the rest differently.
    from_some = learner().fit(tmp_path / "some.zarr")
    for model, store, rows in ((fitted, "some", 300), (from_some, "all", 400)):
        scores = model.decision_function(tmp_path / f"{store}.zarr")
        np.testing.assert_allclose(scores, model.decision_function(FRAME[:rows]), atol=1e-5)


def test_a_column_of_mixed_objects_and_a_categorical_of_numbers():
    frame = pd.DataFrame({"a": [1, "x", None, "z"], "b": pd.Categorical([5, 6, 5, 6])})
    names = learner(encode="auto").fit(frame, [0, 1, 0, 1]).feature_names_in_
    assert names.tolist() == ["a=1", "a=x", "a=z", "b=5", "b=6"]


def test_a_text_that_looks_like_a_vector_is_still_text(fitted):
    cited, plain = (FRAME[:1].assign(note=note) for note in ("[1, 2]", "1 2"))
    assert fitted.decision_function(cited) == fitted.decision_function(plain)


def test_auto_leaves_numbers_alone(table, classifier):
    fitted = streamhs.HalfspaceClassifier("convex", encode="auto").fit(*table)
    np.testing.assert_array_equal(fitted.coef_, classifier.coef_)


@pytest.mark.parametrize(
    ("field", "value"), [("n_hashed", 5), ("input_names", ["a"]), ("columns", [{"index": 0}])]
)
def test_a_damaged_encoder_is_named(fitted, tmp_path, field, value):
    fitted.save(path := tmp_path / "m.json")
    document = json.loads(path.read_text())
    document["schema"]["encoder"][field] = value
    path.write_text(json.dumps(document))
    with pytest.raises(streamhs.InputError, match=f"schema.encoder.{field}"):
        streamhs.load(path)
