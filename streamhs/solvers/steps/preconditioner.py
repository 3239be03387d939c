"""The coordinates that steps are taken in, and which of them share a step size."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from streamhs.model.linear import Linear
from streamhs.sampling.whitening import Whitening
from streamhs.support.types import Array


class Preconditioner(ABC):
    """All that a `Learner` knows of the features. A point has a row for each score."""

    penalties: Array
    """The curvature of a ridge of 1 along each column of a point. The last is the offset's, 0."""

    @abstractmethod
    def linear(self, point: Array) -> Linear: ...

    @abstractmethod
    def slope(self, gradient: Array) -> Array:
        """A gradient in (coef, offset) as one in the point. It may overwrite the gradient."""

    @abstractmethod
    def squares(self, values: Array) -> Array:
        """The squared length of each group of coordinates that share a step size."""


class Whitened(Preconditioner):
    """For dense rows. All directions are alike once whitened, so a class has one step size."""

    def __init__(self, frame: Whitening) -> None:
        real = frame.centre.dtype
        arrays = {name: getattr(frame, name).astype(real) for name in ("scale", "basis", "gains")}
        self._frame = replace(frame, **arrays)
        self.penalties = np.append(frame.gains**2, 0).astype(real)

    def linear(self, point: Array) -> Linear:
        return self._frame.linear(point)

    def point(self, linear: Linear) -> Array:
        return self._frame.point(linear).reshape(len(linear.coef), -1).astype(self.penalties.dtype)

    def slope(self, gradient: Array) -> Array:
        return np.hstack([self._frame.whitened(gradient[:, :-1]), gradient[:, -1:]])

    def squares(self, values: Array) -> Array:
        return np.asarray(np.einsum("kj,kj->k", values, values, dtype=float)[:, None])
