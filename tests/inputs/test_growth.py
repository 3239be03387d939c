"""What a warm start and partial_fit read: a model's features, and the data's new terms."""

import logging

import numpy as np
import pandas as pd
import pytest

import streamhs
from streamhs.api.estimator import model_of
from streamhs.inputs.opening import Request, opened

MONDAY = pd.DataFrame(
    {"x": [1, 2, 3, 4], "town": ["Oslo", "Rome"] * 2, "note": ["b c", "c"] * 2, "y": [0, 1] * 2}
)
TUESDAY = pd.DataFrame({"note": ["a b", "c"], "town": ["Lima", "ROME"], "x": [5, 6], "y": [0, 1]})
ENCODE = {"town": "category", "note": "text"}


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize("kind", ["frame", "file", "store", "appended"])
def test_new_terms_get_features_and_old_ones_are_found_again(kind, tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamhs")
    MONDAY.to_csv(tmp_path / "0.csv", index=False)
    streamhs.ingest(tmp_path / "0.csv", tmp_path / "appended", encode=ENCODE)
    old = model_of(streamhs.HalfspaceClassifier("convex").fit(tmp_path / "appended")).schema
    tuesday = TUESDAY.assign(browser=["edge", "safari"])
    tuesday.to_csv(tmp_path / "file", index=False)
    if kind in ("store", "appended"):
        encode = ENCODE | {"browser": "category"}
        streamhs.ingest(tmp_path / "file", tmp_path / kind, encode=encode, append=True)
    with opened(
        Request(tuesday if kind == "frame" else tmp_path / kind, grows=True), 10**8, old
    ) as new:
        names, rows = new.schema.feature_names, new.features.read(new.n_rows - 2, new.n_rows)
        places = new.schema.align(old)
    assert "'browser'" in caplog.text.partition("eft out")[2]
    assert [names[j] for j in np.flatnonzero(places >= 0)] == old.feature_names
    assert [names[j] for j in np.flatnonzero(places < 0)] == ["town=Lima", "note=a", "note=a b"]
    assert [names[j] for j in rows[1].nonzero()[0]] == ["x", "town=Rome", "note=c"]
    idf = dict(zip(old.encoder.columns[1].terms, old.encoder.columns[1].idf, strict=False))
    weights = np.array([old.encoder.columns[1].idf[-1]] * 2 + [idf["b"]])
    np.testing.assert_allclose(rows[0, 4:7], weights / np.linalg.norm(weights), 1e-6)


def test_an_unknown_label_does_not_read_as_a_count(table):
    X, y = table
    clf = streamhs.HalfspaceClassifier("convex").fit(X, y + (X[:, 0] > 1))
    with pytest.raises(
        streamhs.InputError, match=r"is the label 7, .* the labels 0, 1, 2\. .* 8 as a label"
    ):
        streamhs.evaluate(clf, X[:3], [0, 7, 8])
