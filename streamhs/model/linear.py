"""A linear model with k scores. Two classes share one score, which is positive for the second."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from streamhs.support.types import Array

if TYPE_CHECKING:
    from streamhs.kernels.matrix import Matrix


class Linear(NamedTuple):
    """The scores coef·(x − centre) + offset."""

    coef: Array
    """(k, d)"""
    offset: Array
    """(k,)"""
    centre: Array
    """(d,), in the precision that the kernels are to work in."""

    @property
    def intercept(self) -> Array:
        moved = np.flatnonzero(self.centre)
        shifts = [math.fsum(row[moved] * self.centre[moved]) for row in self.coef]
        return np.asarray(self.offset - shifts)

    @property
    def key(self) -> tuple[Any, ...]:
        """Its part of a journal's key. Format 1 has a lone offset as a plain number."""
        return self.coef, *self.offset.tolist(), self.centre

    def scaled(self, factor: float) -> Self:
        return self._replace(coef=self.coef * factor, offset=self.offset * factor)

    def in_float64(self) -> Self:
        return self._replace(coef=self.coef.astype(float), offset=self.offset.astype(float))

    def scores(self, features: "Matrix") -> Array:
        """Of shape (k, n)."""
        return features.scores(*self)

    def score_tiles(self, features: "Matrix") -> Iterator[tuple[slice, Array]]:
        """The scores of a few rows at a time, for when k × n numbers would be too many."""
        if len(self.coef) == 1:
            yield slice(0, features.shape[0]), self.scores(features)
            return
        linear = self._replace(coef=self.coef.astype(self.centre.dtype, copy=False))
        for rows, tile in features.tiles(len(self.coef)):
            yield rows, linear.scores(tile)

    def converted(self, convert: Callable[[Array], Array], features: "Matrix") -> Array:
        """`convert` of each tile's scores, which gives an entry or a line for each row."""
        return np.concatenate([convert(scores) for _, scores in self.score_tiles(features)])


def predicted_codes(scores: Array) -> Array:
    """The class that each column of (k, n) scores predicts."""
    return np.asarray((scores[0] > 0).view(np.uint8) if len(scores) == 1 else scores.argmax(axis=0))
