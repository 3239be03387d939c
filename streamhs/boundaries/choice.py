"""Decides whether a boundary should be curved at all."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from streamhs.boundaries.curves import can_span
from streamhs.boundaries.sample import Sample
from streamhs.boundaries.trial import RIDGES, Trial, Validated, lead
from streamhs.model.feature_map import NO_RAMPS, FeatureMap
from streamhs.support.types import Array

# The best of several maps must lead a flat boundary by this many standard errors.
CLEAR_LEAD = 2.0
# Beside a boundary that only approximates the true one, about half of the labels disagree with it.
# Beside an exact one, fewer than this share do.
EXACT_BELOW = 0.3
# A fit can get about one row for each column right by overfitting, so the band has this many.
BAND_ROWS_PER_COLUMN = 4
FEWEST_BAND_ROWS = 100
# A boundary is a threshold on one column if that column has this correlation with the scores.
ONE_COLUMN = 0.98
# Scores count as normal if their distribution function is nowhere further than this from it.
NORMAL_WITHIN = 0.025

NO_GAIN = "held-out rows show no clear gain from a curve"
EXACT = (
    "labels change abruptly along one flat boundary, so the rows that contradict it elsewhere "
    "are taken for wrong labels"
)


def validated_flat(sample: Sample) -> Validated:
    """Of the columns just as they are, but for a shift and a scale that float32 needs."""
    lows, highs = (ends.astype(float) for ends in (sample.X.min(axis=0), sample.X.max(axis=0)))
    varying = np.flatnonzero(list(map(can_span, lows, highs)))
    ranges = NO_RAMPS._replace(columns=varying, starts=lows[varying], ends=highs[varying])
    # It is tuned closely, or a curve would win just by being a finer step in the ridge.
    ridges = np.geomspace(RIDGES[0], RIDGES[-1], 2 * len(RIDGES) - 1).tolist()
    results = Trial(sample, FeatureMap(sample.n_columns, ranges)).along(ridges)
    return min(results, key=lambda validated: validated.loss)


def objection_to(
    curved: Validated, flat: Validated, sample: Sample, flat_scores: Callable[[], Array] | None
) -> str | None:
    """Why the flat boundary is to be kept, if it is. `flat_scores` are a robust fit's."""
    if lead(curved.losses, flat.losses) < CLEAR_LEAD or lead(flat.mistakes, curved.mistakes) > 1:
        return NO_GAIN
    if flat_scores and is_exact(sample, flat_scores(), curved.error):
        return EXACT
    return None


def is_exact(sample: Sample, scores: Array, curved_error: float) -> bool:
    """Whether the labels jump from one class to the other right at a flat boundary.

    Held-out rows cannot tell a true bend from a region of wrong labels: a curve gains on both. But
    a flat boundary that cuts across a true bend has mixed labels beside it. If the labels there
    follow it, it is the rule that made them. Two innocent causes of a jump are ruled out: a gap
    between clusters, and a threshold on one column, which in tables often has true exceptions.
    """
    is_wrong = (scores > 0) != sample.codes
    at_stake = np.average(is_wrong, weights=sample.weights) - curved_error
    fewest = max(FEWEST_BAND_ROWS, BAND_ROWS_PER_COLUMN * sample.n_columns)
    size = max(round(at_stake * sample.n_rows), fewest)
    if 4 * size > sample.n_rows or not _is_one_cloud(scores, sample.weights):
        return False
    band = np.argsort(np.abs(scores), kind="stable")[:size]
    sides = band[scores[band] > 0], band[scores[band] <= 0]
    if any(is_wrong[side].sum() >= EXACT_BELOW * len(side) for side in sides):
        return False
    columns = (sample.column(j) for j in range(sample.n_columns))
    return all(abs(np.corrcoef(own, scores)[0, 1]) < ONE_COLUMN for own in columns if np.ptp(own))


def _is_one_cloud(scores: Array, weights: Array) -> bool:
    """Whether the scores are close to normal, as they are along any line through a single cloud."""
    mean = np.average(scores, weights=weights)
    spread = np.sqrt(np.average(np.square(scores - mean), weights=weights))
    order = np.argsort(scores)
    shares = np.cumsum(weights[order]) / weights.sum()
    return bool(
        spread and np.abs(shares - ndtr((scores[order] - mean) / spread)).max() < NORMAL_WITHIN
    )
