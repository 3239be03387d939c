"""The coordinates in which a solver works.

The rows are never rewritten. A solver holds a point, with one (u, t) for each score. The frame
turns it into coefficients for the stored features, and their gradient back.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.model.linear import Linear
from streamhs.support.types import Array


@dataclass(frozen=True)
class Frame(ABC):
    """Each coordinate of u has variance 1, and they are as uncorrelated as can be afforded."""

    centre: Array
    """In the precision that the kernels work in."""
    scale: Array
    """Each column's unit. The ridge is on the coefficients in these units."""
    basis: Array
    """Principal axes, in those units."""
    gains: Array
    """One over the spread along each coordinate, so a ridge's curvature there is its square."""

    @property
    def is_full(self) -> bool:
        """Whether all the coordinates are uncorrelated."""
        return False

    @property
    @abstractmethod
    def inverse_scale(self) -> Array:
        """One over each column's standard deviation."""

    @property
    @abstractmethod
    def squared_length(self) -> float:
        """Of a typical row, in the columns' units. Useful ridges are multiples of it."""

    @property
    @abstractmethod
    def usual_sizes(self) -> Array:
        """About how far each column's values lie from its centre."""

    @abstractmethod
    def linear(self, point: Array) -> Linear:
        """The scores u·z + t of a point, where z is a row in these coordinates."""

    @abstractmethod
    def point(self, linear: Linear) -> Array:
        """The reverse of `linear`."""

    @abstractmethod
    def whitened(self, centred: Array) -> Array:
        """Rows x − centre in these coordinates. A gradient in coef transforms alike."""

    @abstractmethod
    def squared_norms(self, units: Array) -> Array:
        """‖units·(coef in the columns' units)‖² for a unit step along each coordinate of u."""

    def widened(self, rows: Block) -> Self:
        """The same coordinates, with a scale from `rows` for the columns that seemed constant."""
        return self

    def origin(self, n_scores: int = 1) -> Array:
        return np.zeros(n_scores * (len(self.gains) + 1), self.gains.dtype)

    def slope(self, gradient: Array) -> Array:
        """A (k, d + 1) gradient in (coef, offset) as one in (u, t)."""
        parts = self.whitened(gradient[:, :-1]), gradient[:, -1:]
        return np.concatenate(parts, axis=1, dtype=self.gains.dtype)

    def in_float32(self) -> Self:
        """For large models, whose points then take half the memory and the time."""
        if not 1e-15 < self.scale.min() <= self.scale.max() < 1e15:
            return self
        arrays = {name: getattr(self, name).astype("f4") for name in ("scale", "basis", "gains")}
        return replace(self, **arrays)

    def _with_offsets(self, u: Array, linear: Linear) -> Array:
        offsets = linear.offset + linear.coef @ (self.centre.astype(float) - linear.centre)
        return np.concatenate([u, offsets[:, None]], axis=1, dtype=self.gains.dtype).ravel()
