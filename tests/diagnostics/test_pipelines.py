"""The diagnostics of a scikit-learn Pipeline that ends in the classifier."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamhs
from streamhs import HalfspaceClassifier, InputError, source

TEXTS = ["https://good.example/[film", "bad film\0", "dull " * 100] * 20
LABELS = ["praise", "blame", "boredom"] * 19 + ["blame", "blame", "boredom"]


def test_a_pipeline_is_judged_on_what_its_last_step_sees(table, tmp_path):
    X, y = table
    X = 100 * X + 7
    pipeline = make_pipeline(StandardScaler(), make_pipeline(HalfspaceClassifier("convex")))
    pipeline.fit(X, y)
    assert streamhs.evaluate(pipeline, X, y).error == pytest.approx(1 - pipeline.score(X, y))
    direct = streamhs.audit(pipeline[-1][-1], pipeline[0].transform(X), y)
    assert streamhs.audit(pipeline, X, y).to_arrow() == direct.to_arrow()
    assert streamhs.report(pipeline, X, y).findings.weights[0][0].startswith("x")
    with pytest.raises(InputError, match="cannot read"):
        streamhs.evaluate(pipeline, tmp_path / "rows.csv")
    with pytest.raises(InputError, match="not a StandardScaler"):
        streamhs.evaluate(pipeline[:1], X, y)


def test_documents_are_not_taken_for_paths(tmp_path):
    pipeline = make_pipeline(CountVectorizer(), HalfspaceClassifier("convex")).fit(TEXTS, LABELS)
    audit = streamhs.audit(pipeline, TEXTS, LABELS, top=1, out=tmp_path / "suspects.csv")
    assert (audit.rows[0], audit.suggested[0]) == (57, "praise")
    report = streamhs.report(pipeline, TEXTS, LABELS, out=tmp_path / "report.html")
    assert "dull" in dict(report.findings.weights)


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
def test_kept_columns_labels_and_corrections_go_round_the_steps(frame_of, tmp_path):
    ids = [None, *(f"{row:03}" for row in range(1, 60))]
    frame = frame_of({"id": ids, "text": TEXTS, "size": np.ones(60), "verdict": LABELS})
    steps = make_column_transformer((CountVectorizer(), "text"), (StandardScaler(), ["size"]))
    pipeline = make_pipeline(steps, HalfspaceClassifier("convex"))
    pipeline.fit(frame[["text", "size"]], LABELS)

    audit = streamhs.audit(pipeline, source(frame, label="verdict", keep=["id", "text"]), top=60)
    assert audit.rows[0] == 57
    assert audit.kept["id"].tolist() == [ids[row] or "" for row in audit.rows]
    assert audit.kept["text"][0] == TEXTS[57]

    (sheet := tmp_path / "sheet.csv").write_text("row,corrected\n57,praise\n")
    assert streamhs.evaluate(pipeline, source(frame, label="verdict", corrections=sheet)).error == 0
    with pytest.raises(InputError, match="no column 'name'"):
        streamhs.audit(pipeline, source(frame, keep="name"), LABELS)
