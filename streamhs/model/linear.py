"""A linear model with k scores. Two classes share one score, which is positive for the second."""

import math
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
        return np.asarray(self.offset - [math.fsum(row) for row in self.coef * self.centre])

    @property
    def key(self) -> tuple[Any, ...]:
        """Its part of a journal's key. Format 1 has a lone offset as a plain number."""
        return self.coef, *self.offset.tolist(), self.centre

    def scaled(self, factor: float) -> Self:
        return self._replace(coef=self.coef * factor, offset=self.offset * factor)

    def scores(self, features: "Matrix") -> Array:
        """Of shape (k, n)."""
        return features.scores(*self)


def predicted_codes(scores: Array) -> Array:
    """The class that each column of (k, n) scores predicts."""
    return np.asarray((scores[0] > 0).view(np.uint8) if len(scores) == 1 else scores.argmax(axis=0))
