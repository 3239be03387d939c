import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression
from sparse_rows import documents

import streamhs
from streamhs.data import sparse_reader
from streamhs.engine.open_passes import open_passes
from streamhs.inputs.opening import Request

ALPHA = 1e-3


def convex(**options):
    return streamhs.HalfspaceClassifier("convex", alpha=ALPHA, **options)


def lazy(X, rows, columns, kind=scipy.sparse.csr_array):
    def chunk(i, j):
        part = kind(X[i : i + rows, j : j + columns])
        return da.from_delayed(dask.delayed(part), part.shape, meta=kind((0, 0), dtype=X.dtype))

    n, d = X.shape
    bands = ([chunk(i, j) for j in range(0, d, columns)] for i in range(0, n, rows))
    return da.concatenate([da.concatenate(band, axis=1) for band in bands])


@pytest.fixture(scope="module")
def rows():
    return documents(1500, 3000, flipped=0.1)[:2]


@pytest.fixture(scope="module")
def reference(rows):
    return LogisticRegression(C=1 / (ALPHA * 1500), tol=1e-10).fit(rows[0].astype(float), rows[1])


def wide_indices(X):
    X = X.copy()
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


KINDS = {
    "untidy csr": lambda X: X,
    "int64 indices": wide_indices,
    **{name: getattr(scipy.sparse, name) for name in ("csc_matrix", "coo_array", "bsr_array")},
    "lil": lambda X: X.copy().tolil(),
    "dask": lambda X: lazy(X, 400, 3000),
    "dask cut both ways": lambda X: lazy(X, 700, 1100, scipy.sparse.csc_array),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_gives_scikit_learns_model(kind, rows, reference):
    X, y = KINDS[kind](rows[0].copy()), rows[1]
    fitted = convex().fit(X, y)
    np.testing.assert_allclose(fitted.coef_, reference.coef_, atol=2e-3)
    scores = rows[0] @ fitted.coef_[0] + fitted.intercept_
    np.testing.assert_allclose(np.asarray(fitted.decision_function(X)), scores, atol=1e-5)


def test_many_classes_give_scikit_learns_model():
    X, y, _ = documents(1500, 3000, classes=4, flipped=0.1)
    reference = LogisticRegression(C=1 / (ALPHA * 1500), solver="newton-cg", tol=1e-8)
    reference.fit(X.astype(float), y)
    ours = convex().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(ours, reference.predict_proba(X), atol=2e-3)


def test_the_users_matrix_is_left_as_it_was(rows):
    X = documents(1500, 3000)[0]
    before = X.indices.copy(), X.data.copy()
    convex().fit(X, rows[1])
    np.testing.assert_equal((X.indices, X.data), before)


def test_memory_follows_the_values_and_not_the_columns():
    X, y, _ = documents(2000, 2**24)
    tracemalloc.start()
    try:
        assert convex().fit(X, y).score(X, y) > 0.85
        assert tracemalloc.get_traced_memory()[1] < 1e9
    finally:
        tracemalloc.stop()


def test_many_spans_give_the_same_bits_on_any_threads_and_after_a_resume(tmp_path):
    X, y, _ = documents(90_000, 3000, flipped=0.1)
    options = {"memory": "32MB", "max_passes": 6}
    first = convex(n_jobs=1, checkpoint=tmp_path / "journal", **options).fit(X, y)
    resumed = convex(checkpoint=tmp_path / "journal", **options).fit(X, y)
    assert resumed.n_passes_ == 0 < first.n_passes_
    for other in (resumed, convex(n_jobs=3, **options).fit(X, y)):
        np.testing.assert_array_equal(other.coef_, first.coef_)


@pytest.mark.parametrize("scan_rows", [7, 2**17])
def test_spans_of_uneven_rows_hold_a_bounded_number_of_values(scan_rows, monkeypatch):
    monkeypatch.setattr(sparse_reader, "SCAN_ROWS", scan_rows)
    starts = np.append(0, np.repeat([0, 1, 30_000, 2, 200_000], [3000, 2000, 20, 500, 1]).cumsum())
    arrays = np.ones(starts[-1], "f4"), np.arange(starts[-1]) % 50_000, starts
    with open_passes(Request(scipy.sparse.csr_array(arrays)), "32MB", 1, labels=False) as passes:
        bounds = passes.plan.bounds
        assert np.diff(starts[bounds]).max() == 200_000
        assert bounds[-1] == 5521
        assert np.diff(bounds).min() > 0
        assert len(bounds) < 12


def test_a_row_that_cannot_fit_is_refused():
    X = scipy.sparse.csr_array((np.ones(10**6), np.arange(10**6), [0] + [10**6] * 9))
    with pytest.raises(streamhs.BudgetError, match="a row of 1000000 values"):
        convex(memory="32MB").fit(X, np.arange(9) % 2)


@pytest.mark.parametrize("kind", ["csr", "csc", "dask"])
@pytest.mark.parametrize(
    ("array", "place", "value", "message"),
    [
        ("indices", 50, 3000, "has index 3000"),
        ("indices", 50, -1, "has index -1"),
        ("indptr", 0, 1, r"indptr\[0\] is 1"),
        ("indptr", 700, 10**9, "indptr falls from 1000000000"),
        ("indptr", -1, 10**9, "indptr reaches 1000000000"),
    ],
)
def test_a_broken_matrix_gets_an_error(kind, array, place, value, message, rows):
    X = rows[0].tocsc() if kind == "csc" else rows[0].copy()
    getattr(X, array)[place] = value
    if kind == "dask":
        X = da.from_delayed(dask.delayed(X, name="broken"), X.shape, meta=rows[0][:0])
    with pytest.raises(streamhs.InputError, match=f"X is a broken sparse matrix: .*{message}"):
        convex().fit(X, rows[1])


def test_a_bad_value_and_too_many_columns_are_named(rows):
    X = rows[0].copy()
    X.data[X.indptr[40]] = np.inf
    with pytest.raises(streamhs.InputError, match=rf"X\[40, {X.indices[X.indptr[40]]}\] is inf"):
        convex().fit(X, rows[1])
    with pytest.raises(streamhs.InputError, match="the limit is 67108864"):
        convex().fit(scipy.sparse.csr_array((2, 2**40)), [0, 1])


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
def test_opgd_fills_in_the_zeros():
    X, y, _ = documents(400, 1100)
    opgd = streamhs.HalfspaceClassifier("opgd", max_passes=3)
    np.testing.assert_array_equal(opgd.fit(X, y).coef_, opgd.fit(X.toarray(), y).coef_)
