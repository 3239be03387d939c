"""A vocabulary that overflows into a million hashed features must not overrun `memory`."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import streamhs
from streamhs.data.block import Block
from streamhs.diagnostics.influence import Heaviest
from streamhs.files.encode import learning
from streamhs.kernels.csr import CsrMatrix

pytestmark = pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("text"), np.random.default_rng(0).zipf(1.1, (200, 3600))
    texts = [" ".join(f"w{word}" for word in row + i % 2) for i, row in enumerate(words % 10**5)]
    pd.DataFrame({"text": texts, "label": np.arange(200) % 2}).to_csv(folder / "t.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MAX_TERMS", "_LEAST_TERMS_EACH"):
            patch.setattr(learning, name, 1000)
        streamhs.ingest(folder / "t.csv", folder / "t.zarr", encode={"text": "text"}, memory="64MB")
    clf = streamhs.HalfspaceClassifier("convex", max_passes=2).fit(folder / "t.zarr")
    assert clf.n_features_in_ > 10**6
    return clf, folder / "t.zarr"


@pytest.mark.parametrize("diagnostic", [streamhs.audit, streamhs.report])
def test_the_budget_that_a_refusal_names_is_enough(diagnostic, fitted):
    clf, store = fitted
    with pytest.raises(streamhs.BudgetError, match="vocabulary") as refusal:
        diagnostic(clf.set_params(memory="40MB"), store)
    megabytes = float(re.search(r"--memory ([\d.]+)MB", str(refusal.value))[1])
    diagnostic(clf.set_params(memory=f"{megabytes}MB"), store)  # This loads the kernels.
    tracemalloc.start()
    diagnostic(clf, store)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + 2 * clf.coef_.nbytes < megabytes * 1e6


@pytest.mark.parametrize("n_scores", [1, 3])
def test_the_heaviest_sparse_features_are_those_of_the_dense_rows(n_scores):
    random = np.random.default_rng(0)
    X = scipy.sparse.csr_array(
        random.normal(size=(30, 70_000)) * (random.random((30, 70_000)) < 0.1)
    )
    coef, spreads = random.normal(size=(n_scores, 70_000)), X.toarray().std(axis=0)
    effects = (coef[0] if n_scores == 1 else coef.std(axis=0)) * spreads
    found = Heaviest.of(coef, Block(CsrMatrix.of(X), np.zeros(30, np.uint8), None, range(30)))
    np.testing.assert_array_equal(found.columns, np.argsort(-np.abs(effects))[:256])
    np.testing.assert_allclose(found.effects, effects[found.columns])
