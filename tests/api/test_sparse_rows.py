"""What a user does with a model of sparse rows, beyond fitting it."""

import json
import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix
from sparse_rows import documents, write_store

import streamhs
from streamhs import HalfspaceClassifier


@pytest.mark.parametrize("classes", [2, 4])
def test_a_store_of_a_million_columns_is_fitted_evaluated_and_audited(classes, command, tmp_path):
    X, y, true = documents(6000, 2**20, classes, flipped=0.1)
    write_store(tmp_path / "s.zarr", X, y)
    assert command("fit s.zarr -o model.json")[0] == 0
    assert json.loads((tmp_path / "model.json").read_text())["coef"]["shape"][1] == 2**20
    model = streamhs.load(tmp_path / "model.json")
    np.testing.assert_array_equal(model.coef_, HalfspaceClassifier().fit(X, y).coef_)

    evaluation = streamhs.evaluate(model, tmp_path / "s.zarr")
    np.testing.assert_array_equal(evaluation.confusion, confusion_matrix(y, model.predict(X)))
    suspects = streamhs.audit(model, tmp_path / "s.zarr", top=100).rows
    assert np.mean(y[suspects] != true[suspects]) > 0.8


def test_memory_follows_the_values_among_sixteen_million_columns():
    X, y, true = documents(3000, 2**24, flipped=0.1)
    tracemalloc.start()
    try:
        model = HalfspaceClassifier().fit(X, y)
        assert streamhs.evaluate(model, X, true).error < 0.2
        assert len(streamhs.audit(model, X, y, top=10).rows) == 10
        assert tracemalloc.get_traced_memory()[1] < 1e9
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize("d", [40, 1100])
def test_the_certificate_is_that_of_the_same_rows_dense(d):
    X, y, _ = documents(800, d, flipped=0.1)
    model = HalfspaceClassifier("opgd", max_passes=3).fit(X, y)
    sparse, dense = (streamhs.certify(model, rows, y, epsilon=0.1) for rows in (X, X.toarray()))
    assert sparse.verdict == dense.verdict
    assert (sparse.feasible is None) == (d > 1024)
    assert sparse.normality.score_gap == pytest.approx(dense.normality.score_gap, abs=1e-3)
