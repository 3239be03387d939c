import json
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from served_models import GRAPHS, learner, served

import streamhs

pytestmark = pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")


def run(path, X):
    session = onnxruntime.InferenceSession(path)
    feed = {}
    for given in session.get_inputs():
        if isinstance(X, pd.DataFrame):
            cells = X[given.name.removesuffix("_")].tolist()
        else:
            cells = X.toarray() if hasattr(X, "toarray") else X
        dtype = object if given.type == "tensor(string)" else float
        feed[given.name] = np.array(cells, dtype).reshape(-1, given.shape[1])
    return session.run(["label", "probabilities"], feed)


@pytest.mark.parametrize("kind", GRAPHS)
def test_onnx_runtime_gives_what_the_classifier_gives(kind, tmp_path):
    clf, X = served(kind)
    streamhs.export(clf, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    labels, probabilities = run(path, X)
    np.testing.assert_allclose(probabilities, clf.predict_proba(X), atol=1e-6)
    assert labels.tolist() == clf.predict(X).tolist()
    assert run(path, X[:0])[1].shape == (0, len(clf.classes_))

    examples = json.loads((tmp_path / "model.onnx.examples.json").read_text())
    rows = pd.DataFrame(examples["rows"]) if isinstance(X, pd.DataFrame) else examples["rows"]
    np.testing.assert_allclose(run(path, rows)[1], examples["probabilities"], atol=1e-9)


def test_the_spellings_that_it_knows_are_stated(tmp_path):
    clf, X = served("table")
    with pytest.warns(streamhs.StreamhsWarning, match="cannot fold case.*'plan', 'city'"):
        streamhs.export(clf, path := tmp_path / "model.onnx")
    assert "cannot fold case" in onnx.load(path).doc_string
    X = X[:5].assign(plan=["MONTHLY", " yearly", "Trial", "unseen", ""], city="12.0")
    np.testing.assert_allclose(run(path, X)[1], clf.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("kind", ["array", "curved"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_number_fails_the_run(kind, value, tmp_path):
    clf, X = served(kind)
    streamhs.export(clf, path := tmp_path / "model.onnx")
    with pytest.raises(Exception, match="a number is missing or infinite"):
        run(path, np.where(X[3, 1] == X, value, X))


def test_a_column_may_have_any_name(tmp_path):
    X = pd.DataFrame(served("array")[1], columns=["label", "constant_0", "Concat_0", "é \n", "X"])
    clf = learner().fit(X, X["label"] > 2)
    with pytest.warns(streamhs.StreamhsWarning, match="The input for 'label' is 'label_'"):
        streamhs.export(clf, path := tmp_path / "model.onnx")
    assert run(path, X)[0].tolist() == clf.predict(X).tolist()


def test_what_no_graph_can_do_is_refused_and_nothing_is_written(tmp_path):
    long = pd.DataFrame({"name": ["a" * 101, "b"] * 20})
    for clf, cause in [
        (served("text")[0], "'note' is encoded as text"),
        (learner(encode={"name": "category"}).fit(long, [0, 1] * 20), "over 100 characters"),
    ]:
        with pytest.raises(streamhs.InputError, match=rf"{cause}.*ends in \.py"):
            streamhs.export(clf, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_without_the_package_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "streamhs.workflows.export.onnx_graph", raising=False)
    with pytest.raises(streamhs.InputError, match="onnx extra"):
        streamhs.export(served("array")[0], tmp_path / "model.onnx")
