"""Choosing among halfspaces by their mistakes on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Summing
from streamhs.model.linear import Linear
from streamhs.solvers.result import Validation
from streamhs.solvers.sums import HeldOut
from streamhs.support.gaussian import error_interval
from streamhs.support.types import Array

# A later candidate has a narrower band, and so more variance. It must win by this many standard
# errors of the difference.
CAUTION = 0.5


class Mistakes(NamedTuple):
    """Sums over held-out rows, for k candidates."""

    rows: int
    class_weight: Array
    """The weight of each class."""
    squared_weight: float
    errors: Array
    """(k,) the weight that each candidate gets wrong."""
    shared: Array
    """(k, k) the squared weight that both of a pair get wrong."""

    @classmethod
    def of(cls, scores: Array | Sequence[Array], codes: Array, weights: Array) -> Self:
        weights = weights.astype(np.float64)
        wrong = ((np.asarray(scores) > 0) != codes) * weights
        by_class = np.bincount(codes, weights, 2).astype(np.float64)
        squared = float(np.square(weights).sum())
        shared = np.einsum("in,jn->ij", wrong, wrong)  # No BLAS: workers do not limit its threads.
        return cls(len(codes), by_class, squared, wrong.sum(axis=1), shared)

    def among(self, candidates: list[int]) -> Self:
        shared = self.shared[np.ix_(candidates, candidates)]
        return self._replace(errors=self.errors[candidates], shared=shared)

    def deviation(self, a: int, b: int) -> float:
        """The standard error of the difference between two candidates' errors."""
        return float(max(self.shared[a, a] + self.shared[b, b] - 2 * self.shared[a, b], 0) ** 0.5)

    def choose(self, caution: float = CAUTION) -> int:
        """The first candidate that is about as good as the best."""
        best = int(self.errors.argmin())
        excess = self.errors - self.errors[best]
        return next(k for k in range(best + 1) if excess[k] <= caution * self.deviation(k, best))

    def plausibility(self) -> Array:
        """For each candidate, from 1 down to 0: how well it could be the best but for chance."""
        best = int(self.errors.argmin())
        deviations = np.array([self.deviation(k, best) for k in range(len(self.errors))])
        lag = (self.errors - self.errors[best]) / np.maximum(deviations, 1e-12)
        return np.asarray(np.exp(-(lag**2) / 2))

    def last_is_clearly_worse(self) -> bool:
        best = int(self.errors.argmin())
        return bool(self.errors[-1] - self.errors[best] > 2 * self.deviation(-1, best))

    def validation(self, method: str, chosen: int, logistic: int) -> Validation:
        total = float(self.class_weight.sum())
        error = min(float(self.errors[chosen]) / total, 1.0)
        interval = error_interval(error, total**2 / self.squared_weight)
        baselines = float(self.errors[logistic]) / total, float(self.class_weight.min()) / total
        return Validation(method, self.rows, error, interval, *baselines)


@dataclass(frozen=True)
class Judge(Summing[Mistakes]):
    """The mistakes of each of several scores on the held-out rows of the whole data."""

    linear: Linear
    held_out: HeldOut
    sums = Mistakes

    @property
    def key(self) -> tuple[Any, ...]:
        return "Judge", self.linear.key, self.held_out

    def map(self, block: Block) -> Mistakes:
        rows = block.take(self.held_out.mask(block))
        return Mistakes.of(self.linear.scores(rows.features), rows.codes, rows.weights)
