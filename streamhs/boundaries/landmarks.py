"""Places Gaussian bumps, which can bend a boundary in every direction at once."""

from typing import NamedTuple, Self

import numpy as np

from streamhs.boundaries.curves import Knots, pieces_of, quantile_knots, ranges_of
from streamhs.boundaries.sample import Sample
from streamhs.boundaries.trial import MOMENT_ROWS, QuickFit, Trial
from streamhs.model.feature_map import Bumps, Ramps
from streamhs.support.types import Array

# Distances are measured along at most this many principal axes.
MOST_AXES = 64
# A column's ranks are approximated by this many ramps.
RANK_PIECES = 6
# k-means makes this many rounds, over this many rows for each landmark.
ROUNDS = 4
ROWS_PER_LANDMARK = 16
# A bump's width follows the distance to this many other landmarks.
NEIGHBOURS = 4
# Rows are projected and assigned this many at a time.
BATCH = 256


class Space(NamedTuple):
    """Where distances are measured: rows lie at ramps(x) @ projection."""

    ramps: Ramps
    projection: Array

    @classmethod
    def of(cls, sample: Sample, ranges: Knots, indicators: Ramps, ranks: bool) -> Self:
        """An axis for each column. Mixing in a number's `ranks` evens out a skewed column."""
        pieces = pieces_of(quantile_knots(sample, ranges, RANK_PIECES if ranks else 1))
        ramps = Ramps.of([*ranges_of(ranges).listed(), *indicators.listed(), *pieces.listed()])
        owners = ramps.columns[:, None] == np.arange(sample.n_columns)
        is_piece = np.arange(ramps.size)[:, None] >= ramps.size - pieces.size

        def standardised(projection: Array) -> Array:
            spreads = cls(ramps, projection).points(sample.X[:MOMENT_ROWS]).std(axis=0)
            return np.asarray(projection / np.where(spreads > 1e-9, spreads, np.inf))

        if not ranks:  # So many columns are of one kind, and a rare pixel should count for little.
            return cls(ramps, owners.astype(float))
        projection = standardised(
            standardised(owners & is_piece) + standardised(owners & ~is_piece)
        )
        projection[:, indicators.columns] = owners[:, indicators.columns]
        return cls(ramps, projection)

    def points(self, X: Array) -> Array:
        points = np.empty((len(X), self.projection.shape[1]), np.float32)
        for rows in (slice(first, first + BATCH) for first in range(0, len(X), BATCH)):
            points[rows] = self.ramps.apply(X[rows]) @ self.projection
        return points

    def weighted(self, sample: Sample, importance: Array, power: float) -> Self:
        """With each column's axis stretched by a power of its effect on the scores per unit."""
        spreads = self.points(sample.X[:MOMENT_ROWS]).std(axis=0)
        stretch = (importance / (spreads + 0.01 * spreads.max()) + 1e-9) ** power
        return self._replace(projection=self.projection * stretch).reduced(sample)

    def turned(self, trial: Trial, fitted: QuickFit) -> Self:
        """Stretched along the directions in which the bumps of a fit in this space change most.

        That is the mean outer product of the gradients, as in Radhakrishnan et al. (2024).
        """
        bumps, X = trial.feature_map.bumps, trial.sample.X[:MOMENT_ROWS]
        count, points = len(bumps.centres), self.points(X)
        slopes = bumps.sharpness * np.exp(-bumps.sharpness * _distances(points, bumps.centres))
        outer = np.zeros((points.shape[1],) * 2)
        for coef in fitted.coef[:, -1 - count : -1] / trial.spreads[-count:]:
            gradients = slopes @ (coef[:, None] * bumps.centres) - (slopes @ coef)[:, None] * points
            outer += gradients.T @ gradients
        strengths, axes = np.linalg.eigh(outer)
        stretch = axes * (np.maximum(strengths, 0) + 1e-30) ** 0.25
        return self._replace(projection=self.projection @ stretch).reduced(trial.sample)

    def reduced(self, sample: Sample) -> Self:
        """On its principal axes, with a total variance of 1."""
        points = self.points(sample.X[:MOMENT_ROWS])
        points -= points.mean(axis=0)
        variances, axes = np.linalg.eigh((points.T @ points).astype(float) / len(points))
        kept = np.flatnonzero(variances >= 1e-4 * variances[-1])[-MOST_AXES:]
        projection = self.projection @ axes[:, kept] / np.sqrt(variances[kept].sum() or 1.0)
        return self._replace(projection=_rounded(projection))

    def bumps(self, sample: Sample, emphasis: Array, count: int, width: float) -> Bumps:
        """Up to `count` bumps around k-means centres, which crowd where `emphasis` is high.

        A bump falls to 1/e at `width` times the squared distance between landmarks near it.
        """
        priorities = np.random.default_rng(sample.seed).exponential(size=sample.n_rows) / emphasis
        points = self.points(sample.X[np.argsort(priorities)[: ROWS_PER_LANDMARK * count]])
        centres = _k_means(points, count)
        nearest = np.sort(_distances(centres, centres), axis=1)[:, 1 : NEIGHBOURS + 1]
        spacing = np.maximum(nearest.sum(axis=1) / max(nearest.shape[1], 1), 1e-4)
        spacing = np.sqrt(spacing * np.median(spacing))  # One landmark's own is too erratic.
        return Bumps(self.ramps, self.projection, _rounded(centres), 1 / (width * spacing))


def _k_means(points: Array, count: int) -> Array:
    """Lloyd's algorithm, from the first distinct points."""
    mean = points.mean(axis=0)
    points = (points - mean).astype(np.float32)
    centres = points[np.sort(np.unique(points, axis=0, return_index=True)[1])[:count]]
    batches = np.array_split(points, -(-len(points) // BATCH))
    for _ in range(ROUNDS):
        nearest = np.concatenate([_distances(batch, centres).argmin(axis=1) for batch in batches])
        sizes = np.bincount(nearest)
        sums = np.column_stack([np.bincount(nearest, axis) for axis in points.T])
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)
    return np.asarray(centres + mean, float)


def _distances(points: Array, centres: Array) -> Array:
    """Squared."""
    lengths = np.square(points).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    return np.asarray(lengths - 2 * points @ centres.T)


def _rounded(values: Array) -> Array:
    """To float32, so that training sees just the map that is saved, in a file of half the size."""
    return values.astype(np.float32).astype(np.float64)
