"""Whether a model has memorised the rows whose labels it is to judge, and what judges them then."""

import numpy as np

from streamhs.diagnostics.records import percentage
from streamhs.diagnostics.study import SEED, Study, vocabulary_bytes
from streamhs.engine.passes import Passes
from streamhs.model.linear import predicted_codes
from streamhs.sampling.split_keys import with_split_keys
from streamhs.solvers.costs import scaled_costs
from streamhs.solvers.cross_fit import cross_fit
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import Fit
from streamhs.solvers.settings import Settings
from streamhs.support.errors import BudgetError
from streamhs.support.events import notice, warn
from streamhs.support.gaussian import error_interval
from streamhs.truth.fitting import held_out_models
from streamhs.truth.teaching import teacher_for

# With this many training rows for each coefficient, no row has much say in its own score.
SAFE_ROWS_PER_COEFFICIENT = 50
# The model's own scores will do if its training error is at least this share of the held-out one.
NEAR_ENOUGH = 0.9
# On other rows than just those, it takes an error below this share to suggest that it saw them.
WIDE_GAP = 2 / 3
# Models that are fitted to a smaller share of the training rows than this are too poor to judge.
FEWEST_ROWS = 0.5
# The fits need the rest of the budget.
VOCABULARY_SHARE = 0.3


def with_fair_scores(study: Study) -> Study:
    """With fold models if the rows are memorised, and a teacher if they have answers or votes."""
    dataset = study.passes.dataset
    has_evidence, is_memorised = bool(dataset.reviewed or dataset.votes), _is_memorised(study)
    if is_memorised:
        study = _with_fold_models(study)
    if not has_evidence:
        return study
    models = study.scorer
    if study.has_training_size and not is_memorised:  # It may have learned from the answers.
        study = _keyed(study)
        models = held_out_models(_with_costs(study), _as_fit(study), SEED)
    return study.changed(teacher=teacher_for(_with_costs(study), models, SEED))


def _with_fold_models(study: Study) -> Study:
    finding = f"The model disagrees with only {percentage(_own_error(study)[0])} of these labels"
    study.forget_pilot()
    if study.passes.n_rows < FEWEST_ROWS * study.model.training["rows"]:
        warn(
            f"{finding}, far fewer than in its own validation. If it was fitted to these rows, it "
            "has memorised their wrong labels and hides them: give all of its training rows."
        )
        return study.changed(may_hide_mistakes=True)
    try:
        held = vocabulary_bytes(study.model)
        study.passes.plan.require_state(held, len(study.model.classes), VOCABULARY_SHARE)
        study = _keyed(study)
        fold_models = cross_fit(_with_costs(study), _as_fit(study), SEED)
    except BudgetError as error:
        warn(f"{finding}, and may hide wrong ones, but there is no room to fit it again. {error}")
        return study.changed(may_hide_mistakes=True)
    if held_out := study.model.training.get("validation"):
        finding += f", against {percentage(held_out['error'])} of those held out in its fit"
    notice(
        f"{finding}, and may have memorised them. So each label is judged by held-out scores, from "
        f"one of {len(fold_models.linears)} models like it that did not see the row."
    )
    return study.changed(fold_models=fold_models)


def _is_memorised(study: Study) -> bool:
    trained = study.model.training.get("rows", 0)
    could_be = 0 < trained < SAFE_ROWS_PER_COEFFICIENT * np.count_nonzero(study.model.coef)
    has_classes = np.count_nonzero(study.passes.class_counts) > 1
    return bool(could_be and has_classes and _fits_too_well(study))


def _fits_too_well(study: Study) -> bool:
    training = study.model.training
    held = training.get("validation")
    if not held or training.get("options", {}).get("class_weight"):  # No error to compare with.
        return study.has_training_size
    error, (_, high) = _own_error(study)
    if study.has_training_size:
        return bool(error < NEAR_ENOUGH * held["error"])
    # These may be new rows with better labels, so only a wide gap counts.
    return bool(high < WIDE_GAP * held["interval"][0])


def _own_error(study: Study) -> tuple[float, tuple[float, float]]:
    rows = study.weighted_pilot
    is_wrong = study.linear.converted(predicted_codes, rows.features) != rows.codes
    error = float(np.average(is_wrong, weights=rows.weights.astype(float)))
    return error, error_interval(error, rows.n_rows)


def _keyed(study: Study) -> Study:
    """Copies and groups then share a fold."""
    return study.changed(passes=with_split_keys(study.passes, SEED))


def _with_costs(study: Study) -> Passes:
    settings = Settings(class_weight=study.model.training.get("options", {}).get("class_weight"))
    return study.passes.piped(class_costs=scaled_costs(settings, study.passes))


def _as_fit(study: Study) -> Fit:
    record = study.model.training.get("recipe")
    return Fit(study.linear, "", recipe=Recipe.from_json(record) if record else None)
