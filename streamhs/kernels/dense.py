"""A Matrix that holds every value, row after row."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from streamhs.kernels.losses import loss_sums
from streamhs.kernels.matrix import Matrix, Slopes, finite
from streamhs.kernels.tiles import centred_rows, score_rows, weighted_sums
from streamhs.support.types import Array

# Up to this many scores, a loop for each beats centring a copy of the rows for BLAS.
LOOPED_SCORES = 16


class DenseMatrix(Matrix):
    def __init__(self, values: Array) -> None:
        self._values, self.dtype, self.nbytes = values, values.dtype, values.nbytes
        self.shape = len(values), values.shape[1]

    def scores(self, coef: Array, offset: Array, centre: Array) -> Array:
        if len(coef) <= LOOPED_SCORES:
            return finite(score_rows(self._values, centre, coef, offset))
        coef = coef.astype(centre.dtype, copy=False)
        scores = np.empty((len(coef), self.shape[0]), centre.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows, tile in self.tiles(len(coef)):
                np.matmul(coef, centred_rows(tile._values, centre).T, out=scores[:, rows])
            scores += offset.astype(centre.dtype)[:, None]
        return finite(scores)

    def weighted_sums(self, factors: Array, centre: Array) -> Array:
        return finite(weighted_sums(self._values, centre, factors))

    def loss_sums(
        self,
        codes: Array,
        weights: Array | None,
        loss: int,
        coef: Array,
        offset: Array,
        centre: Array,
        q: float = 0.0,
    ) -> tuple[float, Array, float, int]:
        total, gradient, errors, pulling = loss_sums(
            self._values, codes, weights, centre, coef[0], offset[0], loss, q
        )
        return finite(total), gradient[None], errors, pulling

    def gradient(self, slopes: Slopes, coef: Array, offset: Array, centre: Array) -> Array:
        # A column of ones lets the same two products add the offsets and sum their slopes.
        both = np.concatenate([coef, offset[:, None]], axis=1, dtype=centre.dtype)
        total, product = np.zeros(both.shape, coef.dtype), np.empty_like(both)
        for rows, tile in self.tiles(len(coef)):
            Z = centred_rows(tile._values, centre, with_ones=True)
            total += np.matmul(slopes(rows, both @ Z.T), Z, out=product)
        return total

    def take(self, index: Array) -> Self:
        return type(self)(self._values.take(index, axis=0))

    def cut(self, rows: slice) -> Self:
        return type(self)(self._values[rows])

    def followed_by(self, others: Sequence[Self]) -> Self:
        return type(self)(np.concatenate([part._values for part in (self, *others)]))

    def to_array(self) -> Array:
        return self._values
