"""Who gets a wrong label: seven noise models for normal features.

Each decides row by row, from z = w*·x + t and v = u·x for a fixed unit u orthogonal to w*. Its
cut-off comes from the law of (z, v) and not from a sample, so chunks can be made independently,
and training and test sets share one distribution.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr, ndtri

from streamhs.data.synthetic import ADVERSARIES
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# Quantiles of z over which flip rates are averaged. The rate is then right to about 1e-5.
GRID = 2**17
# The `band` adversary works within the rows nearest the boundary: this many times its budget.
BAND_BUDGETS = 8


@dataclass(frozen=True)
class Noise:
    adversary: str
    rate: float
    threshold: float

    def __post_init__(self) -> None:
        if self.adversary not in ADVERSARIES:
            raise InputError(
                f"adversary={self.adversary!r} is unknown. Choose from {', '.join(ADVERSARIES)}."
            )
        if not abs(self.threshold) <= 4:
            raise InputError(f"threshold={self.threshold} leaves one class. Keep it within ±4.")

    def flips(self, z: Array, v: Array, uniform: Array) -> Array:
        """Which rows get the wrong label. `uniform` is a fresh draw from [0, 1) for each."""
        if self.adversary == "random" or self.rate == 0:
            return uniform < self.rate
        if self.adversary == "margin":
            return np.asarray(uniform < expit(-np.abs(z) / self._margin_scale))
        return np.asarray(-np.where(z > 0, v, -v) > self._bar(z, self._cutoff))

    def _bar(self, z: Array, cutoff: float) -> Array:
        """A row is flipped when −y·v, which is standard normal given z, exceeds this."""
        if self.adversary == "far":
            return cutoff - np.abs(z)
        if self.adversary == "wedge":
            return cutoff * np.abs(z)
        exposed = np.ones(len(z), bool)
        if self.adversary == "one-sided":
            exposed = (z > 0) == (self.threshold >= 0)
        elif self.adversary == "band" and BAND_BUDGETS * self.rate < 1:
            exposed = np.abs(z) <= self._band_reach
        return np.where(exposed, cutoff, np.inf)

    @cached_property
    def _cutoff(self) -> float:
        low, high = (0, 1e7) if self.adversary == "wedge" else (-40, 40)
        return self._solve(lambda z, cutoff: ndtr(-self._bar(z, cutoff)), low, high)

    @cached_property
    def _margin_scale(self) -> float:
        return self._solve(lambda z, scale: expit(-np.abs(z) / scale), 1e-9, 1e9)

    @cached_property
    def _band_reach(self) -> float:
        t, share = self.threshold, BAND_BUDGETS * self.rate
        return float(brentq(lambda reach: ndtr(reach - t) - ndtr(-reach - t) - share, 0, 50))

    def _solve(self, chance: Callable[[Array, float], Any], low: float, high: float) -> float:
        """The parameter at which a row's chance of a flip averages to the rate."""
        z = ndtri((np.arange(GRID) + 0.5) / GRID) + self.threshold
        try:
            return float(brentq(lambda p: chance(z, p).mean() - self.rate, low, high, rtol=1e-8))
        except ValueError:
            raise InputError(
                f"noise={self.rate} is too small for adversary={self.adversary!r}. Use 0 or more "
                "than 0.00001."
            ) from None
