"""From a score to the probability of the observed label."""

from typing import NamedTuple, Self

import numpy as np

from streamhs.support.types import Array

# tanh rounds to 1 within a few scales. This much of a slow curve keeps far rows in order.
SLOW_SHARE = 1e-3
BINS_PER_SIDE = 64


class Calibration(NamedTuple):
    """P(label agrees with the prediction) = ½ + (½ − floor)·tanh(|score| / 2·scale).

    With floors of 0 this is the logistic curve. A floor is the share of labels that are wrong
    however far from the boundary their row lies.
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

    @classmethod
    def fit(cls, scores: Array, codes: Array, weights: Array) -> Self:
        """Maximum likelihood, on the rows binned by their distance from the boundary."""
        unit = float(np.median(np.abs(scores)) or np.abs(scores).max() or 1.0)
        scales = unit * np.geomspace(1e-4, 1e2, 121)
        right = (scores > 0) == codes
        (negative, low), (positive, high) = (
            _best_floors(np.abs(scores[side]), right[side], weights[side], scales, unit)
            for side in (scores <= 0, scores > 0)
        )
        best = np.argmax(low + high)
        return cls(float(scales[best]), float(negative[best]), float(positive[best]))


def _best_floors(
    distances: Array, right: Array, weights: Array, scales: Array, unit: float
) -> tuple[Array, Array]:
    """For each scale, the likeliest floor on one side of the boundary, and its log-likelihood."""
    bins = np.digitize(distances, unit * np.geomspace(1e-4, 1e1, BINS_PER_SIDE))
    total, hits, moment = (
        np.bincount(bins, weights * factor, BINS_PER_SIDE + 1) for factor in (1, right, distances)
    )
    used = total > 0
    hits, misses = hits[used], np.maximum(total - hits, 0)[used]
    curve = np.tanh(moment[used] / total[used] / (2 * scales[:, None]))
    # Half an imagined row of each kind, at a distance where it tells, keeps few rows from
    # proving a floor of 0 or a perfectly sharp boundary.
    imagined = np.tanh(np.array([unit / (1 + total.sum()), np.inf]) / (2 * scales[:, None]))
    curve = np.hstack([curve, imagined])
    hits, misses = np.append(hits, [0.5, 0.5]), np.append(misses, [0.5, 0.5])

    low, high = np.zeros((len(scales), 1)), np.full((len(scales), 1), 0.5)
    for _ in range(24):  # The log-likelihood is concave in the height, so bisect its slope.
        height = (low + high) / 2
        agree = 0.5 + height * curve
        rising = (curve * (hits / agree - misses / (1 - agree))).sum(axis=1, keepdims=True) > 0
        low, high = np.where(rising, height, low), np.where(rising, high, height)
    likelihood = (hits * np.log(agree) + misses * np.log1p(-agree)).sum(axis=1)
    return 0.5 - height[:, 0], likelihood
