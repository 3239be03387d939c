import numpy as np
import pytest

from streamhs.kernels.csr import CsrMatrix, places_of
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.losses import Loss
from streamhs.kernels.matrix import NotFiniteError


def untidy(d):
    """Rows with unsorted and repeated indices, some of them empty, and the same as a table."""
    random = np.random.default_rng(d)
    lengths = random.choice([0, 1, 7, 30], 60)
    indices = random.integers(d, size=lengths.sum()).astype(np.int32)
    values, table = random.standard_normal(len(indices)), np.zeros((60, d))
    np.add.at(table, (np.repeat(np.arange(60), lengths), indices), values)
    return CsrMatrix(np.append(0, lengths.cumsum()), indices, values, d), table


@pytest.mark.parametrize("d", [9, 2000])
@pytest.mark.parametrize("k", [1, 5])
def test_products_match_numpy(d, k):
    (X, table), random = untidy(d), np.random.default_rng(0)
    coef, offset, centre = (random.standard_normal(shape) for shape in ((k, d), k, d))
    scores = coef @ (table - centre).T + offset[:, None]
    np.testing.assert_allclose(X.scores(coef, offset, centre), scores)
    np.testing.assert_allclose(X.weighted_sums(scores, centre), scores @ (table - centre))


@pytest.mark.parametrize("loss", Loss)
def test_losses_match_the_dense_kernel(loss):
    (X, table), random = untidy(9), np.random.default_rng(0)
    codes, weights = random.integers(2, size=60, dtype=np.uint8), random.random(60, np.float32)
    arguments = codes, weights, loss, random.random((1, 9)), np.ones(1), random.random(9)
    dense = DenseMatrix(table).loss_sums(*arguments)
    for ours, theirs in zip(X.loss_sums(*arguments), dense, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_rows_and_columns_are_chosen_as_in_numpy():
    X, table = untidy(9)
    index = np.array([59, 3, 3, 0])
    for ours, theirs in [
        (X.take(index), table[index]),
        (X.take(index[:0]), table[:0]),
        (X.cut(slice(7, 100)).cut(slice(2, 9)), table[9:16]),
        (X.cut(slice(None, None, 7)), table[::7]),
        (X.cut(slice(5, 9)).followed_by([X]), np.vstack([table[5:9], table])),
        (X.renumbered(places_of(np.array([8, 2]), 9), 2), table[:, [8, 2]]),
        (CsrMatrix(*X.stored()), table),
    ]:
        np.testing.assert_allclose(ours.to_array(), theirs)
    with pytest.raises(IndexError):
        X.take(np.array([60]))


def test_repeated_indices_add_up_before_they_are_squared():
    X, table = untidy(9)
    moments = X.column_moments(np.full(60, 1 / 60))
    np.testing.assert_allclose(moments, [table.mean(axis=0), table.var(axis=0)])
    np.testing.assert_allclose(X.squared_lengths(), np.square(table).sum(axis=1))


def test_a_bad_value_is_found():
    X = CsrMatrix(np.array([0, 0, 1, 2]), np.array([4, 7], np.int32), np.array([1, np.nan]), 9)
    with pytest.raises(NotFiniteError):
        X.scores(np.zeros((1, 9)), np.zeros(1), np.zeros(9))
    assert X.worst_value()[:2] == (2, 7)
