"""Rows like a click log's: a few counts in a million columns, and some labels flipped at random."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from bench.harness import Options

COLUMNS, DRAWS_PER_ROW, FLIPPED = 2**20, 40, 0.1
ROW_BYTES = 8 * DRAWS_PER_ROW
BATCH_ROWS = 250_000


class Rows(NamedTuple):
    X: Any
    given: NDArray
    true: NDArray


def rows_for(options: Options) -> int:
    if options.gib:
        return options.size(options.gib) // ROW_BYTES
    return 250_000 if options.quick else 4_000_000


def sample(n_rows: int, draw: int) -> Rows:
    """Columns follow Zipf's law, in a random order. Every draw has one planted model."""
    fixed, random = np.random.default_rng(0), np.random.default_rng([1, draw])
    columns, planted = fixed.permutation(COLUMNS).astype(np.int32), fixed.standard_normal(COLUMNS)
    threshold = np.median(_counts(100_000, columns, fixed) @ planted)
    sizes = np.diff([*range(0, n_rows, BATCH_ROWS), n_rows])
    X = vstack([_counts(size, columns, random) for size in sizes], "csr")
    true = (X @ planted.astype(np.float32) > threshold).astype(np.int8)
    return Rows(X, true ^ (random.random(n_rows) < FLIPPED), true)


def _counts(n_rows: int, columns: NDArray, random: np.random.Generator) -> Any:
    ranks = np.exp(random.random((n_rows, DRAWS_PER_ROW)) * np.log(COLUMNS + 1)).astype(np.int32)
    indices = np.sort(columns[ranks - 1]).ravel()
    starts = np.arange(n_rows + 1, dtype=np.int32) * DRAWS_PER_ROW
    X = csr_array((np.ones(len(indices), np.float32), indices, starts), (n_rows, COLUMNS))
    X.has_sorted_indices = True
    X.sum_duplicates()
    return X
