"""The rows and columns that a feature map is learned from."""

from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.data.density import DENSE_SHARE
from streamhs.kernels.csr import CsrMatrix, places_of
from streamhs.model.schema import Schema
from streamhs.sampling.held_out import choosing_folds
from streamhs.support.types import Array

# A sparse row gains an entry for each column that the map reads.
MOST_SPARSE_COLUMNS = 256
# A category of a sparse table can take part if it has this share of the rows.
COMMON_SHARE = 0.01
# Folds take a turn until this many rows have been held out.
ENOUGH_HELD_OUT = 5000


class Sample(NamedTuple):
    """Shuffled rows, so that any run of them stands for all."""

    X: Array
    """(n, d), dense and in the type that it is stored in."""
    codes: Array
    weights: Array
    """Their mean is 1."""
    n_classes: int
    seed: int
    folds: list[Array]
    """Masks of the rows that are held out in turn. Groups, times and copies stay together."""

    @classmethod
    def of(cls, rows: Block, columns: Array, seed: int) -> Self:
        """The classes that are present are numbered afresh."""
        features = rows.features
        if isinstance(features, CsrMatrix):
            places = places_of(columns, features.shape[1])
            X = features.renumbered(places, len(columns)).to_array()
        else:
            X = features.to_array()[:, columns]
        weights = rows.weights.astype(float)
        classes, codes = np.unique(rows.codes, return_inverse=True)
        folds = choosing_folds(rows, seed, all_of_them=True)
        folds = folds[: -(-ENOUGH_HELD_OUT // max(int(folds[0].sum()), 1))]
        X = np.ascontiguousarray(X)
        return cls(X, codes, weights / weights.mean(), len(classes), seed, folds)

    @property
    def n_rows(self) -> int:
        return len(self.codes)

    @property
    def n_columns(self) -> int:
        return int(self.X.shape[1])

    def column(self, index: int) -> Array:
        return self.X[:, index].astype(np.float64)


def usable_columns(rows: Block, schema: Schema, most: int) -> Array:
    """The columns that a map may read: numbers and categories, but no words or other rare ones."""
    features = rows.features
    is_term = schema.is_term_weight
    if not isinstance(features, CsrMatrix):
        return np.flatnonzero(~is_term)[:most]
    shares = np.bincount(features.indices, minlength=features.shape[1]) / rows.n_rows
    shares[is_term] = 0
    columns = np.flatnonzero(shares >= (COMMON_SHARE if schema.encoder else DENSE_SHARE))
    return np.sort(
        columns[np.argsort(-shares[columns], kind="stable")[: min(most, MOST_SPARSE_COLUMNS)]]
    )
