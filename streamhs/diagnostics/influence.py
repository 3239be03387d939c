"""Which features move a model's scores most, without holding much for each of a million."""

from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.csr import CsrMatrix, variances
from streamhs.kernels.neighbours import summed_parts
from streamhs.support.types import Array

MOST_FEATURES = 256
COLUMNS_AT_ONCE = 2**15


class Heaviest(NamedTuple):
    """Up to MOST_FEATURES features, the heaviest first."""

    columns: Array
    effects: Array
    """The change in the score for one standard deviation. Of many scores, their own spread."""
    means: Array
    spreads: Array

    @classmethod
    def of(cls, coef: Array, sample: Block) -> Self:
        means, variance = _moments(sample)
        best = cls(np.zeros(0, int), *np.zeros((3, 0)))
        for first in range(0, len(means), COLUMNS_AT_ONCE):
            part = slice(first, first + COLUMNS_AT_ONCE)
            spreads = np.sqrt(variance[part])
            sizes = coef[0, part] if len(coef) == 1 else coef[:, part].std(axis=0)
            found = first + np.arange(len(spreads)), sizes * spreads, means[part], spreads
            both = cls(*map(np.append, best, found))
            order = np.argsort(-np.abs(both.effects), kind="stable")[:MOST_FEATURES]
            best = cls(*(values[order] for values in both))
        return best


def _moments(sample: Block) -> tuple[Array, Array]:
    """Each column's mean and variance."""
    X, shares = sample.features, sample.weights / sample.weights.sum(dtype=float)
    if not isinstance(X, CsrMatrix):
        return X.column_moments(shares)
    means, squares = np.zeros((2, X.shape[1]))
    with np.errstate(over="ignore", invalid="ignore"):
        for rows, part in summed_parts(X):
            weighted = shares[rows][part.row_of_entry] * part.values
            np.add.at(means, part.indices, weighted)
            np.add.at(squares, part.indices, weighted * part.values)
    for first in range(0, len(means), COLUMNS_AT_ONCE):
        columns = slice(first, first + COLUMNS_AT_ONCE)
        squares[columns] = variances(means[columns], squares[columns])
    return means, squares
