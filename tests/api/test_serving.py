import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.model_selection import TunedThresholdClassifierCV

import streamhs
from streamhs.workflows.serve import FEW_ROWS

ROWS = FEW_ROWS + 76
METHODS = ("predict", "predict_proba", "decision_function")


def learner(**options):
    return streamhs.HalfspaceClassifier("convex", alpha=1e-3, max_passes=5, **options)


@pytest.fixture(scope="module")
def served():
    """Fitted classifiers, each with its rows. Those are too many to be scored without a pass."""
    X, y, _ = streamhs.Oracle(6).sample(ROWS)
    many = np.array(list("abcde"))[X[:, :5].argmax(axis=1)]
    wide = sparse.random_array((ROWS, 5000), density=4e-4, format="csr", random_state=0)
    frame = pd.DataFrame(X).add_prefix("x")
    raw = frame.assign(
        city=many, note=[f"a {k} {k}é" if k % 3 else f"b {k % 7}" for k in range(ROWS)]
    )
    gappy = frame.mask(frame > 1)
    filling = learner().fit(streamhs.source(gappy, missing="mean"), y)
    vectors = pd.DataFrame({"e": list(X)})
    cases = {
        "array": (learner(), X, y),
        "float16": (learner(), X.astype(np.float16), y),
        "first label positive": (learner(positive=-1), X, y),
        "many classes": (learner(), X, many),
        "sparse": (learner(), wide, y),
        "sparse, many classes": (learner(), wide, many),
        "polars": (learner(), pl.from_pandas(frame), y),
        "vectors": (learner(), vectors, y),
        "encoded": (learner(encode={"city": "category", "note": "text"}), raw, y),
    }
    return {name: (clf.fit(X, y), X) for name, (clf, X, y) in cases.items()} | {
        "columns in another order": (learner().fit(frame, y), frame.iloc[:, ::-1]),
        "gaps": (filling, gappy),
        "list": (learner().fit(X, y), X.tolist()),
    }


@pytest.mark.parametrize("method", METHODS)
def test_a_few_rows_get_what_a_pass_gives_them(served, method):
    for name, (clf, X) in served.items():
        whole = getattr(clf, method)(X)
        for rows in (slice(0, 1), slice(3, 4), slice(5, 60)):
            few = getattr(clf, method)(X[rows])
            assert (few.dtype, few.shape) == (whole.dtype, whole[rows].shape), name
            if method == "predict":
                np.testing.assert_array_equal(few, whole[rows], name)
            else:
                np.testing.assert_allclose(few, whole[rows], 1e-12, 1e-12, err_msg=name)


def test_a_fresh_process_starts_no_thread_and_runs_no_pass_or_kernel(served, tmp_path):
    (tmp_path / "cases").write_bytes(pickle.dumps([(c, X[:3]) for c, X in served.values()]))
    script = f"""
import pickle, sys, threading
cases, entered = pickle.load(open(sys.argv[1], "rb")), set()
import streamhs.files.encode.features, streamhs.files.formats.frames
sys.setprofile(lambda frame, *_: entered.add(frame.f_globals.get("__name__") or ""))
for clf, X in cases:
    for method in {METHODS}:
        getattr(clf, method)(X)
sys.setprofile(None)
assert threading.active_count() == 1
print(*entered)
"""
    command = [sys.executable, "-c", script, tmp_path / "cases"]
    entered = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    assert "streamhs.workflows.serve" in entered
    heavy = ("numba", "zarr", "tempfile", "dask.threaded", "streamhs.engine")
    assert [module for module in entered if module.startswith(heavy)] == []


def test_many_threads_share_a_classifier(served):
    for name in ("array", "sparse, many classes", "encoded"):
        clf, X = pickle.loads(pickle.dumps(served[name]))
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(clf.predict_proba, [X[i : i + 1] for i in range(40)]))
        np.testing.assert_array_equal(np.vstack(answers), clf.predict_proba(X[:40]))


def test_a_bad_row_is_named_as_it_is_among_many(served):
    clf, X = served["array"]
    for value, fault in ((np.nan, "NaN"), (np.inf, "infinite")):
        with pytest.raises(streamhs.InputError, match=rf"X\[1, 2\] is {fault}"):
            clf.predict(np.where(X[:2] == X[1, 2], value, X[:2]))
    with pytest.raises(streamhs.InputError, match="has 5 features"):
        clf.predict(X[:1, :5])
    with pytest.raises(streamhs.InputError, match="masked"):
        clf.predict(np.ma.masked_equal(X[:1], X[0, 0]))
    clf, wide = served["sparse"]
    broken = wide[:9].copy()
    broken.indices[0] = 5000
    with pytest.raises(streamhs.InputError, match="has index 5000"):
        clf.predict(broken)


def test_coefficients_changed_in_place_are_served(served):
    clf, X = pickle.loads(pickle.dumps(served["first label positive"]))
    before = clf.predict(X[:9])
    clf.coef_ *= -1
    clf.intercept_ *= -1
    np.testing.assert_array_equal(clf.predict(X[:9]), -before)


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
def test_scikit_learn_tunes_a_threshold_for_a_rare_class():
    random = np.random.default_rng(0)
    y = random.random(8000) < 0.04
    X = random.standard_normal((8000, 3)) + 0.8 * y[:, None]
    clf = streamhs.HalfspaceClassifier()
    tuned = TunedThresholdClassifierCV(clf, scoring="f1", cv=2).fit(X[:3000], y[:3000])
    plain, moved = (f1_score(y[3000:], m.predict(X[3000:])) for m in (tuned.estimator_, tuned))
    assert moved > plain + 0.05
    result = streamhs.evaluate(
        tuned.estimator_, X[3000:], y[3000:], threshold=tuned.best_threshold_
    )
    assert result.f1 == pytest.approx(moved)
