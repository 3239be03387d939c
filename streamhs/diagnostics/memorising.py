"""Whether a model has memorised the rows whose labels it is to judge, and what judges them then."""

from dataclasses import replace

import numpy as np

from streamhs.diagnostics.records import percentage
from streamhs.diagnostics.study import SEED, Study
from streamhs.model.linear import predicted_codes
from streamhs.solvers.costs import scaled_costs
from streamhs.solvers.cross_fit import cross_fit
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import Fit
from streamhs.solvers.settings import Settings
from streamhs.support.errors import BudgetError
from streamhs.support.events import notice, warn
from streamhs.support.gaussian import error_interval

# With this many training rows for each coefficient, no row has much say in its own score.
SAFE_ROWS_PER_COEFFICIENT = 50
# The model's own scores will do if its training error is at least this share of the held-out one.
NEAR_ENOUGH = 0.9
# On other rows than just those, it takes an error below this share to suggest that it saw them.
WIDE_GAP = 2 / 3
# Models that are fitted to a smaller share of the training rows than this are too poor to judge.
FEWEST_ROWS = 0.5


def with_fair_scores(study: Study) -> Study:
    """The study, with held-out scores in place of the model's own if it has memorised the rows."""
    model, passes = study.model, study.passes
    trained = model.training.get("rows", 0)
    if not 0 < trained < SAFE_ROWS_PER_COEFFICIENT * np.count_nonzero(model.coef):
        return study
    if np.count_nonzero(passes.class_counts) < 2 or not _fits_too_well(study):
        return study
    finding = f"The model disagrees with only {percentage(_own_error(study)[0])} of these labels"
    study.forget_pilot()
    if passes.n_rows < FEWEST_ROWS * trained:
        warn(
            f"{finding}, far fewer than in its own validation. If it was fitted to these rows, it "
            "has memorised their wrong labels and hides them. Give all of its training rows."
        )
        return replace(study, may_hide_mistakes=True)

    record, options = model.training.get("recipe"), model.training.get("options", {})
    fit = Fit(study.linear, "", recipe=Recipe.from_json(record) if record else None)
    costs = scaled_costs(Settings(class_weight=options.get("class_weight")), passes)
    try:
        fold_models = cross_fit(passes.piped(class_costs=costs), fit, SEED)
    except BudgetError as error:
        warn(f"{finding}, and may hide wrong ones, but there is no room to fit it again. {error}")
        return replace(study, may_hide_mistakes=True)
    notice(
        f"{finding}, as it was fitted to them. So each label is judged by one of "
        f"{len(fold_models.linears)} models like it, which did not see that row."
    )
    return replace(study, fold_models=fold_models)


def _fits_too_well(study: Study) -> bool:
    training = study.model.training
    # Corrected labels change the counts of the classes, and not their sum.
    is_training = study.passes.n_rows == training["rows"]
    held = training.get("validation")
    if not held or training.get("options", {}).get("class_weight"):  # No error to compare with.
        return bool(is_training)
    error, (_, high) = _own_error(study)
    if is_training:
        return bool(error < NEAR_ENOUGH * held["error"])
    # These may be new rows with better labels, so only a wide gap counts.
    return bool(high < WIDE_GAP * held["interval"][0])


def _own_error(study: Study) -> tuple[float, tuple[float, float]]:
    rows = study.weighted_pilot
    is_wrong = study.linear.converted(predicted_codes, rows.features) != rows.codes
    error = float(np.average(is_wrong, weights=rows.weights.astype(float)))
    return error, error_interval(error, rows.n_rows)
