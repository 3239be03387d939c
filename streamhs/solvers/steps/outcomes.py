"""How a model does on held-out rows, in a few numbers for each row."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from streamhs.data.block import Block
from streamhs.model.linear import Linear
from streamhs.model.softmax import Rankings, SoftmaxCalibration
from streamhs.solvers.result import Round
from streamhs.support.types import Array

# A mistake is softened over the rows nearest to a tie: this many for each mistake that is made.
SOFTENED_ROWS = 0.25
# The plainer of two models is kept unless the other leads it by this many standard errors.
CLEAR_LEAD = 1.0


@dataclass(frozen=True)
class Outcomes:
    predicted: Array
    margins: Array
    """The score of the row's label, less the best of the others."""
    shares: Array
    """The rows' weights, which add up to 1."""

    @classmethod
    def of(cls, fits: Iterable[tuple[Linear, Block]]) -> Self:
        """Of each model on its rows, one after another."""
        predicted, margins, parts = [], [], []
        for linear, block in fits:
            parts.append(block.weights)
            for rows, scores in linear.score_tiles(block.features):
                if len(scores) == 1:  # It is the second class's lead over the first.
                    scores = np.vstack([np.zeros_like(scores), scores])
                own = block.codes[rows], np.arange(scores.shape[1])
                predicted.append(scores.argmax(axis=0))
                margin, scores[own] = scores[own], -np.inf
                margins.append(margin - scores.max(axis=0))
        weights = np.concatenate(parts, dtype=float)
        return cls(np.concatenate(predicted), np.concatenate(margins), weights / weights.sum())

    @property
    def error(self) -> float:
        return float(self.shares @ (self.margins <= 0))

    @property
    def soft_error(self) -> float:
        """The error with near ties counted in part, which tells models apart on fewer rows."""
        return float(self.shares @ self._mistakes)

    def round(self, stage: str, step: float = 0.0) -> Round:
        n = len(self.margins)
        return Round(stage, n, self.error * n, step, loss=self.soft_error)

    def lead_over(self, other: "Outcomes") -> float:
        """By how many standard errors the soft error is below that of another on the same rows."""
        gains = other._mistakes - self._mistakes
        gain = float(self.shares @ gains)
        return gain / (math.sqrt(np.square(self.shares * (gains - gain)).sum()) + 1e-9)

    @cached_property
    def _mistakes(self) -> Array:
        width = np.quantile(np.abs(self.margins), SOFTENED_ROWS * np.mean(self.margins <= 0))
        return np.asarray(expit(-self.margins.astype(float) / max(float(width), 1e-30)))


def stage(q: float, ridge: float) -> str:
    """What `history_` calls a candidate."""
    return f"q={q:g}, ridge={ridge:.3g}"


def calibrate(fits: Iterable[tuple[Linear, Block]]) -> SoftmaxCalibration:
    """From models like the final one, each on rows that it was not fitted to."""
    tiles, parts = [], []
    for linear, block in fits:
        parts.append(block.weights)
        for rows, scores in linear.score_tiles(block.features):
            tiles.append(Rankings.of(scores, block.codes[rows]))
    weights = np.concatenate(parts, dtype=float)
    return SoftmaxCalibration.fit(Rankings.joined(tiles), weights / weights.mean())
