"""How every fit ends: its report, its probabilities, its recipe and why it stopped."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.model.linear import Linear, predicted_codes
from streamhs.solvers.default.candidate import Blend
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import PASS_LIMIT, Fit, Round, Validation
from streamhs.solvers.validation import Calibrated, clusters_of, method_of, validate
from streamhs.support.types import Array

UNFINISHED = "not converged: the descent had more to gain when its evaluations ran out"


class Report(NamedTuple):
    """What a model and logistic regression predict for rows that had no part in either."""

    codes: Array
    weights: Array
    keys: Array
    ages: Array
    """0 without a time column."""
    predicted: Array
    logistic: Array
    is_converged: bool
    """Whether that logistic regression is."""

    @classmethod
    def of(cls, rows: Block, ours: Linear, logistic: Linear, is_converged: bool) -> "Report":
        own, theirs = (
            model.converted(predicted_codes, rows.features) for model in (ours, logistic)
        )
        ages = np.zeros(rows.n_rows) if rows.ages is None else rows.ages
        return cls(rows.codes, rows.weights, rows.split_keys, ages, own, theirs, is_converged)


def finish(
    passes: Passes,
    linear: Linear,
    blend: Blend,
    history: list[Round],
    reports: Sequence[Report],
    calibration: Calibrated,
    if_unfinished: str = UNFINISHED,
) -> Fit:
    """`linear` is the model of `blend`. There is a report for each fold that was held out."""
    validation = _validation(passes, reports, if_unfinished)
    is_converged = all(fit.is_converged for _, fit in blend)
    tunings = tuple(fit.tuning(share, passes.n_scores) for share, fit in blend)
    recipe = Recipe(tunings, passes.n_rows, float(validation.interval[1]), passes.dataset.is_sparse)
    reason = CONVERGED if is_converged else if_unfinished
    return Fit(linear.in_float64(), reason, history, validation, calibration, recipe)


def _validation(passes: Passes, reports: Sequence[Report], if_unfinished: str) -> Validation:
    *columns, are_converged = zip(*reports, strict=True)
    codes, weights, keys, ages, predicted, logistic = map(np.concatenate, columns)
    clusters = clusters_of(passes.pipeline.splitting, keys, ages)
    validation = validate(codes, weights, predicted, logistic, len(reports), clusters)
    validation = validation._replace(method=method_of(passes.pipeline.splitting, len(reports)))
    if all(are_converged):
        return validation
    limit = "max_passes" if if_unfinished == PASS_LIMIT else "its evaluations"
    reason = f"logistic regression did not converge within {limit}"
    return validation._replace(logistic_error=None, logistic_error_reason=reason)
