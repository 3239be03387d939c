"""Boundaries that are not flat, as users meet them."""

import json

import numpy as np
import pytest

import streamhs
from streamhs import HalfspaceClassifier


def test_smoke(tmp_path):
    g = np.random.default_rng(0)
    X = g.normal(size=(1500, 4))
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) > 0.8
    clf = HalfspaceClassifier(boundary="curved").fit(X, y)
    assert clf.score(X, y) > 0.95
    clf.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["format_version"] == 3
    again = streamhs.load(tmp_path / "m.json")
    assert again.decision_function(X[:5]) == pytest.approx(clf.decision_function(X)[:5])
    streamhs.audit(again, X, y)
    again.partial_fit(X, y)
    again.set_params(warm_start=True).fit(X, y)
