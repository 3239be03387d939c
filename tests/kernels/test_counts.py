import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamhs.kernels.counts import (
    COLUMN_BINS,
    COLUMN_REACH,
    bins_of,
    column_counts,
    signed_bin_sums,
)


@given(st.integers(0, 300), st.integers(0, 70), st.integers(0, 99))
def test_bins_match_searchsorted_even_on_the_edges(rows, n_edges, seed):
    random = np.random.default_rng(seed)
    edges = np.unique(random.integers(-40, 40, n_edges)).astype(float)
    values = random.integers(-100, 100, rows) / 2
    np.testing.assert_array_equal(bins_of(values, edges), np.searchsorted(edges, values))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
@given(rows=st.integers(1, 300), d=st.integers(1, 20), seed=st.integers(0, 99))
def test_sums_and_column_counts_match_numpy(dtype, rows, d, seed):
    random = np.random.default_rng(seed)
    X = random.uniform(0, 50, (rows, d)).astype(dtype)
    centre = random.uniform(20, 30, d).astype("float64" if dtype == "float64" else "float32")
    codes, bins = random.integers(0, 2, rows, np.uint8), random.integers(0, 5, rows, np.uint32)
    centred = X.astype(float) - centre
    expected = [((bins == k) * (2.0 * codes - 1)) @ centred for k in range(5)]
    np.testing.assert_allclose(signed_bin_sums(X, codes, centre, bins, 5), expected, atol=1e-3)

    columns = np.arange(0, d, 2)
    counts, moments = column_counts(X, columns, centre[columns], np.full(len(columns), 4.0))
    Z = centred[:, columns] / 4
    edges = np.linspace(-COLUMN_REACH, COLUMN_REACH, COLUMN_BINS + 1)
    histograms = [np.histogram(z.clip(-COLUMN_REACH, COLUMN_REACH), edges)[0] for z in Z.T]
    np.testing.assert_array_equal(counts, histograms)
    np.testing.assert_allclose(moments, [Z.sum(axis=0), (Z * Z).sum(axis=0)], atol=1e-9)
