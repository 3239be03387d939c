"""A Matrix that holds every value, row after row."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from streamhs.kernels.losses import loss_sums
from streamhs.kernels.matrix import Matrix, finite
from streamhs.kernels.tiles import score_rows, weighted_sums
from streamhs.support.types import Array


class DenseMatrix(Matrix):
    def __init__(self, values: Array) -> None:
        self._values, self.dtype, self.nbytes = values, values.dtype, values.nbytes
        self.shape = len(values), values.shape[1]

    def scores(self, coef: Array, offset: Array, centre: Array) -> Array:
        return finite(score_rows(self._values, centre, coef, offset))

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
    ) -> tuple[float, Array, float, int]:
        total, gradient, errors, pulling = loss_sums(
            self._values, codes, weights, centre, coef[0], offset[0], loss
        )
        return finite(total), gradient[None], errors, pulling

    def take(self, index: Array) -> Self:
        return type(self)(self._values.take(index, axis=0))

    def cut(self, rows: slice) -> Self:
        return type(self)(self._values[rows])

    def followed_by(self, others: Sequence[Self]) -> Self:
        return type(self)(np.concatenate([part._values for part in (self, *others)]))

    def to_array(self) -> Array:
        return self._values
