"""From a score to the probability of a label.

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
# Floors are two more numbers to fit, so they must add this much log-likelihood (Akaike's rule).
FLOORS_EARN = 2.0
# Stands in for a floor of 0, whose logarithm could not be taken.
NO_FLOOR = 1e-9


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

    def probabilities(self, scores: Array) -> Array:
        """The (2, n) probabilities of both classes, from (1, n) scores."""
        second = self.probability(scores[0])
        return np.stack([1 - second, second])

    @classmethod
    def fit(cls, scores: Array, codes: Array, weights: Array, has_floors: bool = True) -> Self:
        """Maximum likelihood, on the rows binned by their distance from the boundary."""
        distances = np.abs(scores)
        unit = float(np.median(distances) or distances.max() or 1.0)
        bins, n = _Bins.of(scores / unit, codes, weights), float(weights.sum())
        scales = np.log([DISTANCES[0] / 10, DISTANCES[-1] * 10])
        cost, fitted = bins.minimum(scales, np.log([NO_FLOOR, NO_FLOOR]))
        if has_floors:
            floored = bins.with_far_rows().minimum(scales, np.log([0.01 / (1 + n), 0.499]))[1]
            if bins.cost(np.log(floored))[0] < cost - FLOORS_EARN:
                return cls(float(floored[0]) * unit, *floored[1:].tolist())
        return cls(float(fitted[0]) * unit)


class _Bins(NamedTuple):
    """The negative log-likelihood of binned rows, in the logarithms of the scale and the floors."""

    distance: Array
    side: Array
    right: Array
    wrong: Array

    @classmethod
    def of(cls, scores: Array, codes: Array, weights: Array) -> Self:
        bins = 2 * np.searchsorted(DISTANCES, np.abs(scores)) + (scores > 0)
        total, wrong, moment = (
            np.bincount(bins, weights * factor)
            for factor in (1.0, (scores > 0) != codes, np.abs(scores))
        )
        used = np.flatnonzero(total > 0)
        right = np.maximum(total - wrong, 0)
        found = cls(moment[used] / total[used], used % 2, right[used], wrong[used])
        # Mixed labels close by keep the scale above 0 where the classes are separable.
        return found._with_rows_at(1 / (1 + total.sum()))

    def with_far_rows(self) -> Self:
        return self._with_rows_at(1e9)

    def cost(self, logs: Array) -> tuple[float, Array]:
        z = self.distance / math.exp(logs[0])
        floor, overlap = np.exp(logs[1:])[self.side], _sigmoid(-z)
        miss = floor + (1 - 2 * floor) * overlap
        slope = self.right / (1 - miss) - self.wrong / miss
        by_scale = slope @ ((1 - 2 * floor) * overlap * (1 - overlap) * z)
        by_floors = np.bincount(self.side, slope * (1 - 2 * overlap) * floor)
        return float(self._costs(miss).sum()), np.append(by_scale, by_floors)

    def minimum(self, scale_range: Array, floor_range: Array) -> tuple[float, Array]:
        """The least cost within these ranges of logarithms, and the scale and floors there."""
        from scipy.optimize import minimize  # Slow to import, and predicting does not need it.

        # Start from a grid, as there are two minima: overlap with few flips, and the reverse.
        scales, floors = (np.unique(np.linspace(a, b, 20)) for a, b in (scale_range, floor_range))
        floor, overlap = np.exp(floors)[:, None], _sigmoid(-self.distance / np.exp(scales)[:, None])
        by_side = self._costs(floor + (1 - 2 * floor) * overlap[:, None]) @ np.eye(2)[self.side]
        best = by_side.min(axis=1).sum(axis=1).argmin()
        start = np.append(scales[best], floors[by_side[best].argmin(axis=0)])
        bounds = [scale_range, floor_range, floor_range]
        found = minimize(self.cost, start, jac=True, bounds=bounds, options={"ftol": 1e-10})
        return float(found.fun), np.exp(found.x)

    def _with_rows_at(self, distance: float) -> Self:
        return type(self)(
            np.append(self.distance, [distance] * 2),
            np.append(self.side, [0, 1]),
            np.append(self.right, [PSEUDO_COUNT] * 2),
            np.append(self.wrong, [PSEUDO_COUNT] * 2),
        )

    def _costs(self, miss: Array) -> Array:
        return np.asarray(-self.right * np.log1p(-miss) - self.wrong * np.log(miss))


def _sigmoid(z: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -z)))
