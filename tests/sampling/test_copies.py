import numpy as np
import pytest
from scipy import sparse

from streamhs.data.row_hashes import row_hashes
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.dense import DenseMatrix
from streamhs.sampling.copies import Repeats


def matrix(values, is_sparse):
    values = np.asarray(values, np.float32)
    return CsrMatrix.of(sparse.csr_array(values)) if is_sparse else DenseMatrix(values)


def categories(random, rows, sizes):
    """One-hot columns, whose later categories are rarer."""
    shares = [1 / np.arange(1, size + 1) for size in sizes]
    return np.hstack([np.eye(len(p))[random.choice(len(p), rows, p=p / p.sum())] for p in shares])


def normal(random, rows):
    return random.standard_normal((rows, 6))


def with_drawn(random, rows, among, count):
    return np.vstack([rows, rows[random.integers(among, size=count)]])


COPIES = {
    "one row twice": lambda r: with_drawn(r, normal(r, 500), 1, 1),
    "a file twice": lambda r: np.tile(normal(r, 500), (2, 1)),
    "a row for each vote": lambda r: np.repeat(normal(r, 100), r.integers(3, 50, 100), axis=0),
    "ten rows oversampled": lambda r: with_drawn(r, normal(r, 1000), 10, 1000),
    "many categories twice": lambda r: np.tile(categories(r, 2000, [6] * 6), (2, 1)),
    "one number twice": lambda r: np.tile(normal(r, 500)[:, :1], (2, 1)),
}
CHANCE = {
    "one category": lambda r: categories(r, 1000, [10]),
    "one category of many values": lambda r: categories(r, 3000, [300]),
    "three categories": lambda r: categories(r, 5000, [3, 4, 5]),
    "many categories": lambda r: categories(r, 4000, [6] * 6),
    "ratings": lambda r: r.integers(1, 6, (2000, 4)),
    "ratings that agree": lambda r: np.round(
        r.normal(size=(3000, 1)) + r.normal(0, 0.5, (3000, 6))
    ),
    "one count": lambda r: r.poisson(20, (1000, 1)),
    "two switches": lambda r: r.integers(2, size=(200, 2)),
    "blank rows": lambda r: np.where(r.random((1000, 1)) < 0.3, 0.0, normal(r, 1000)),
    "a default row": lambda r: np.where(r.random((1000, 1)) < 0.2, 1.0, normal(r, 1000)),
    "no repeats": lambda r: normal(r, 1000),
}


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("name", [*COPIES, *CHANCE])
def test_copies_are_told_from_rows_that_repeat_by_chance(name, is_sparse):
    for seed in range(3):
        rows = (COPIES | CHANCE)[name](np.random.default_rng(seed))
        assert Repeats.of(matrix(rows, is_sparse)).are_copies == (name in COPIES)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "sparse"])
def test_only_equal_rows_share_a_hash(dtype):
    values = np.random.default_rng(0).integers(-1, 2, (5000, 7))
    features = matrix(values, True) if dtype == "sparse" else DenseMatrix(values.astype(dtype))
    pairs = np.column_stack([row_hashes(features), values])
    counts = [len(np.unique(part, axis=0)) for part in (pairs, pairs[:, 0], values)]
    assert counts[0] == counts[1] == counts[2]
