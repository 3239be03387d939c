"""What a fit says about itself: its error on rows that had no part in it, and warnings."""

from collections.abc import Sequence

import numpy as np

from streamhs.data.block import Block
from streamhs.data.splitting import Splitting
from streamhs.engine.passes import Passes
from streamhs.model.classes import Label
from streamhs.model.linear import Linear, predicted_codes
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import Rankings, SoftmaxCalibration
from streamhs.solvers.result import Fit, Validation
from streamhs.support.events import warn
from streamhs.support.gaussian import NORMAL, error_interval
from streamhs.support.types import Array

# The folds of cross-validation train on each other's rows, so their mistakes are correlated. On
# coin flips, where that matters most, the variance is about this many times a binomial one.
FOLD_CORRELATION = 1.5
# The error may wander with time, so the latest rows are taken as this many stretches.
TIME_STRETCHES = 8
# The pilot is thinned until it has no more scores than this.
CHECKED_SCORES = 2**21
# With very many features chance could explain any training error, but a low one gets no warning.
LARGEST_LUCK = 0.4

Calibrated = Calibration | SoftmaxCalibration


def validate(
    codes: Array,
    weights: Array,
    predicted: Array,
    logistic: Array,
    folds: int = 1,
    clusters: Sequence[Array] = (),
) -> Validation:
    """From the codes that the model and plain logistic regression give the reporting rows.

    Each of `clusters` numbers sets of rows that may err together. The widest interval is given.
    """
    weights = weights / weights.sum(dtype=float)
    correlation = FOLD_CORRELATION if folds > 1 else 1
    error, interval = _error(predicted != codes, weights, correlation, clusters)
    baselines = float(weights @ (logistic != codes)), _majority_error(codes, weights)
    return Validation(method_of(None, folds), len(codes), error, interval, *baselines)


def method_of(splitting: Splitting | None, folds: int) -> str:
    """What the reporting rows were, to follow their number."""
    if splitting and splitting.times:
        return "rows of the latest groups" if splitting.groups else "latest rows"
    if splitting and splitting.groups:
        return "rows in cross-validation by group" if folds > 1 else "rows of held-out groups"
    return "rows in cross-validation" if folds > 1 else "held-out rows"


def clusters_of(splitting: Splitting | None, keys: Array, ages: Array) -> list[Array]:
    """Rows may err together if they have one key, or lie in one stretch of time."""
    if splitting is None or splitting.is_by_position:
        return []
    stretches = np.searchsorted(np.sort(ages), ages) * TIME_STRETCHES // len(ages)
    found = (np.unique(values, return_inverse=True)[1] for values in (keys, stretches))
    return [numbers for numbers in found if numbers.any()]


def calibration_for(passes: Passes, fits: Sequence[tuple[Linear, Block]]) -> Calibrated:
    """From models like the final one, each on rows that it was not fitted to."""
    weights = np.concatenate([rows.weights for _, rows in fits], dtype=float)
    weights /= weights.mean()
    tiles = ((s, rows.codes[i]) for m, rows in fits for i, s in m.score_tiles(rows.features))
    if passes.n_scores > 1:
        return SoftmaxCalibration.fit(Rankings.joined([Rankings.of(*t) for t in tiles]), weights)
    scores, codes = (np.concatenate(parts, axis=-1) for parts in zip(*tiles, strict=True))
    has_floors = passes.pipeline.class_costs is None  # Class costs are not flips.
    counts = weights * max(passes.pipeline.mean_weight, 1)
    return Calibration.fit(scores[0].astype(float), codes, counts, has_floors)


def warn_if_poor(fit: Fit, pilot: Block, classes: tuple[Label, ...]) -> None:
    if fit.is_cut_short:
        warn(f"The fit stopped before it converged: {fit.stop_reason}.")
    stride = -(-pilot.n_rows * len(fit.linear.offset) // CHECKED_SCORES)
    rows = pilot.take(np.arange(0, pilot.n_rows, stride)) if stride > 1 else pilot
    predicted = predicted_codes(fit.linear.scores(rows.features))
    if (predicted == predicted[0]).all():
        warn(
            f"The model predicts {classes[predicted[0]]!r} for every row of a sample. If the other "
            "labels are rare or often missed, rank rows by their probability, or fit with "
            "class_weight='balanced'."
        )
    if fit.validation:
        error, high = fit.validation.error, fit.validation.interval[1]
        majority, where = fit.validation.majority_error, f"{fit.validation.rows} held-out rows"
    else:  # The training error is hopeful, so a model that fails here is poor indeed.
        weights = rows.weights / rows.weights.sum(dtype=float)
        error, (_, high) = _error(predicted != rows.codes, weights)
        majority, where = _majority_error(rows.codes, weights), f"{rows.n_rows} training rows"
        fitted_rows = fit.history[-1].rows if fit.history else pilot.n_rows
        # By chance alone, d features take a share of about √(2d/πn) off the error.
        luck = (2 * rows.features.shape[1] / (np.pi * fitted_rows)) ** 0.5
        high += majority * min(luck, LARGEST_LUCK)
    if high >= majority:
        warn(
            f"The model is no better than chance or the majority class, as far as {where} show: "
            f"its error is {error:.2%}, and always predicting that class gives {majority:.2%}. "
            "It needs more rows, or features that say more about the label. A rare class may still "
            "be ranked well: `evaluate` gives its precision and recall by threshold."
        )


def _error(
    is_wrong: Array, shares: Array, correlation: float = 1, clusters: Sequence[Array] = ()
) -> tuple[float, tuple[float, float]]:
    """The weighted error and its 95% interval. Uneven weights count as fewer rows."""
    error = min(float(shares @ is_wrong), 1.0)
    rows = 1 / float(shares @ shares)
    if variance := float(np.square(shares * (is_wrong - error)).sum()):
        rows = min(rows, max(error * (1 - error) / variance, 1))  # Mistakes may be the heavy rows.
    for numbers in clusters:
        rows = min(rows, _independent_rows(is_wrong - error, shares, numbers, error))
    return error, error_interval(error, rows / correlation)


def _independent_rows(deviations: Array, shares: Array, numbers: Array, error: float) -> float:
    """How many independent rows these clusters are worth, as in Korn and Graubard (1998)."""
    from scipy.special import stdtrit  # Slow to import.

    count = 1 / float(np.square(np.bincount(numbers, shares)).sum())
    freedom = max(count - 1, 1)
    variance = np.square(np.bincount(numbers, shares * deviations)).sum() * count / freedom
    if not 0 < error < 1 or not variance:
        return count
    # The variance is itself known from only so many clusters.
    doubt = (stdtrit(freedom, 0.975) / NORMAL.inv_cdf(0.975)) ** 2
    return max(float(error * (1 - error) / (variance * doubt)), 1)


def _majority_error(codes: Array, shares: Array) -> float:
    return max(1 - float(np.bincount(codes, shares).max()), 0.0)
