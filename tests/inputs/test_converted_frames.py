import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamhs

FRAMES = {
    "pandas arrays": lambda X: pd.DataFrame({"e": list(X[:, :4]), "y": X[:, 4]}),
    "pandas lists": lambda X: pd.DataFrame({"e": X[:, :4].tolist(), "y": X[:, 4]})[::-1][::-1],
    "polars array": lambda X: pl.DataFrame({"e": X[:, :4], "y": X[:, 4]}),
    "polars list": lambda X: pl.DataFrame({"e": X[:, :4].tolist(), "y": X[:, 4]}),
    "arrow": lambda X: pa.table({"e": list(X[:, :4]), "y": X[:, 4]}),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_column_of_vectors_gives_the_model_of_the_matrix(kind, table, classifier):
    X, y = table
    fitted = streamhs.HalfspaceClassifier("convex").fit(FRAMES[kind](X), y)
    np.testing.assert_array_equal(fitted.coef_, classifier.coef_)
    assert fitted.feature_names_in_.tolist() == ["e[0]", "e[1]", "e[2]", "e[3]", "y"]
    np.testing.assert_array_equal(fitted.predict(FRAMES[kind](X)), classifier.predict(X))


def test_a_frame_takes_the_options_of_a_file(table, classifier):
    frame = pd.DataFrame(table[0], columns=list("abcde")).assign(kind=table[1], id=7)
    frame = frame.reindex(range(601))
    data = streamhs.source(frame, label="kind", drop="id")
    with pytest.raises(streamhs.InputError, match=r"X, row 600, column 'a'.*source\(X, missing="):
        streamhs.HalfspaceClassifier("convex").fit(data)
    data = streamhs.source(frame, label="kind", drop="id", missing="drop")
    fitted = streamhs.HalfspaceClassifier("convex").fit(data)
    np.testing.assert_array_equal(fitted.coef_, classifier.coef_)
    assert fitted.score(data) == classifier.score(*table)
