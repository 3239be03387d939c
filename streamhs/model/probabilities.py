"""From a score to the probability of a label, and to the probability that a label is a flip.

The true class is the second with probability σ(score / scale). On each side of the boundary, a
share of the labels, its floor, is then flipped.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from streamhs.support.types import Array

# tanh rounds to 1 within a few scales. A little of a slower curve keeps far rows in order.
SLOW_SHARE = 1e-3
# The edges of the bins that rows are counted in: distances from the boundary, over the median one.
DISTANCES = np.geomspace(1e-5, 1e2, 96)
# A pseudo-count for right and for wrong labels keeps a floor above 0, however few the rows.
PSEUDO_COUNT = 0.5


class Calibration(NamedTuple):
    """P(the label is the prediction) = ½ + (½ − floor)·tanh(|score| / 2·scale).

    With floors of 0 this is the logistic curve.
    """

    scale: float = 1.0
    negative_floor: float = 0.0
    positive_floor: float = 0.0

    def probability(self, scores: Array) -> Array:
        """The probability of the second class: rising in the score, and ½ at 0."""
        z = scores / (2 * self.scale)
        curve = (1 - SLOW_SHARE) * np.tanh(z) + SLOW_SHARE * z / (1 + np.abs(z))
        floor = np.where(scores > 0, self.positive_floor, self.negative_floor)
        return np.asarray(0.5 + (0.5 - floor) * curve)

    def flip_probability(self, margins: Array, codes: Array) -> Array:
        """A / (A + B), for rows with these labels and these values of m = y·score.

        A = ρ_(−y)·σ(−m / scale) and B = (1 − ρ_y)·σ(m / scale), where ρ are the floors.
        """
        floors = np.array(self[1:])
        odds = np.log(floors[::-1] / (1 - floors))[codes] - margins / self.scale
        return _sigmoid(odds)

    @classmethod
    def fit(cls, scores: Array, codes: Array, weights: Array) -> Self:
        """Maximum likelihood, on the rows binned by their distance from the boundary."""
        distances = np.abs(scores)
        unit = float(np.median(distances) or distances.max() or 1.0)
        bins = 2 * np.searchsorted(unit * DISTANCES, distances) + (scores > 0)
        total, second, moment = (
            np.bincount(bins, weights * factor, 2 * len(DISTANCES) + 2)
            for factor in (1.0, codes, scores)
        )
        used = total > 0
        counts = np.array([np.maximum(total - second, 0), second])[:, used]
        return cls.of_histogram(moment[used] / total[used], counts, unit, centred=True)

    @classmethod
    def of_histogram(cls, scores: Array, counts: Array, unit: float, centred: bool) -> Self:
        """Maximum likelihood, for (2, bins) counts by label. `unit` is a typical |score|.

        Unequal flips move the point where labels are even. If `centred`, it is held at score 0,
        as `probability` needs; otherwise 0 is where the true classes are even.
        """
        from scipy.optimize import minimize  # Slow to import, and predicting does not need it.

        n, side = float(counts.sum()), (scores > 0).astype(np.intp)
        right, wrong = (counts[label, np.arange(len(side))] for label in (side, 1 - side))
        # Pseudo-counts far out keep the floors above 0, and those close by do so for the scale.
        bins = _Bins(
            np.append(np.abs(scores) / unit, [1 / (1 + n), 1e9] * 2),
            np.append(side, [0, 0, 1, 1]),
            np.append(side if centred else 1 - side, [0, 0, 1, 1]),
            *(np.append(column, [PSEUDO_COUNT] * 4) for column in (right, wrong)),
        )
        ranges = np.log([[DISTANCES[0] / 10, DISTANCES[-1] * 10], *2 * [[0.01 / (1 + n), 0.5]]])
        start, options = bins.coarse_best(ranges), {"ftol": 1e-12}
        best = minimize(bins.cost, start, jac=True, bounds=ranges, options=options).x
        scale, *floors = np.minimum(np.exp(best), [np.inf, 0.5, 0.5]).tolist()
        return cls(scale * unit, *floors)


class _Bins(NamedTuple):
    """The negative log-likelihood of binned rows, in the logarithms of the scale and the floors."""

    distance: Array
    side: Array
    facing: Array
    """The side whose floor applies to the rows of the other true class."""
    right: Array
    wrong: Array

    def cost(self, logs: Array) -> tuple[float, Array]:
        z = self.distance / math.exp(logs[0])
        floor, other = np.exp(logs[1:])[self.side], np.exp(logs[1:])[self.facing]
        overlap = _sigmoid(-z)
        miss = floor * (1 - overlap) + (1 - other) * overlap
        slope = self.right / (1 - miss) - self.wrong / miss
        by_scale = slope @ ((1 - floor - other) * overlap * (1 - overlap) * z)
        by_floors = np.bincount(self.side, slope * (1 - overlap) * floor)
        by_floors -= np.bincount(self.facing, slope * overlap * other)
        return float(self._costs(miss).sum()), np.append(by_scale, by_floors)

    def coarse_best(self, ranges: Array) -> Array:
        """A start from a grid, as there are two minima: overlap with few flips, and the reverse."""
        scales, floors = np.linspace(ranges[:2, 0], ranges[:2, 1], 20).T
        floor, overlap = np.exp(floors)[:, None], _sigmoid(-self.distance / np.exp(scales)[:, None])
        by_side = self._costs(floor + (1 - 2 * floor) * overlap[:, None]) @ np.eye(2)[self.side]
        best = by_side.min(axis=1).sum(axis=1).argmin()
        return np.append(scales[best], floors[by_side[best].argmin(axis=0)])

    def _costs(self, miss: Array) -> Array:
        return np.asarray(-self.right * np.log1p(-miss) - self.wrong * np.log(miss))


def _sigmoid(z: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -z)))
