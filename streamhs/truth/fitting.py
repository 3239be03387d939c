"""A fit to the true labels: fit what is given, infer the truth from held-out scores, fit that."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamhs.engine.passes import Passes
from streamhs.model.linear import predicted_codes
from streamhs.sampling.folds import FoldModels
from streamhs.sampling.split_keys import with_split_keys
from streamhs.solvers.cross_fit import cross_fit, refit
from streamhs.solvers.result import Fit
from streamhs.support.events import notice
from streamhs.support.types import Array
from streamhs.support.wording import counted
from streamhs.truth.annotators import describe_annotators
from streamhs.truth.noise import NoiseModel, folds_among
from streamhs.truth.spot_checks import KEYS, estimates, mistakes
from streamhs.truth.teacher import Teacher
from streamhs.truth.teaching import Answers, Course, with_noise

# With this many rows for each feature, one row cannot move its own scores, so they are held out.
ROWS_PER_FEATURE = 200
# How often the annotators are estimated, and the models with them, on few rows and on many.
ROUNDS_IN_MEMORY, ROUNDS_OF_PASSES = 4, 2


def fit_true_labels(passes: Passes, solve: Callable[[Passes], Fit], seed: int) -> Fit:
    """`solve` is called once or twice. A checkpoint keeps only the fit to the final targets."""
    dataset, course = passes.dataset, Course.of(with_split_keys(passes, seed), seed)
    teacher, is_small = course.first_teacher(), course.has_all_rows
    account: dict[str, Any] = {}
    measured: dict[str, Any] = {}
    if dataset.votes:
        teacher = course.with_crowd(teacher)
    seen = course.taught(teacher) if dataset.votes else course.passes
    with warnings.catch_warnings(record=True) as complaints:  # They hold only if this fit stays.
        fit = solve(seen)
    models = held_out_models(seen, fit, seed)
    rows = course.taught_sample(teacher) if dataset.votes else course.sample
    teacher = replace(teacher, prior=course.prior(models, rows))

    for number in range((ROUNDS_IN_MEMORY if is_small else ROUNDS_OF_PASSES) * bool(dataset.votes)):
        if number and is_small:
            models = held_out_models(course.taught(teacher), fit, seed, models)
        teacher = replace(teacher, prior=course.prior(models, course.taught_sample(teacher)))
        teacher = course.with_crowd(teacher)
    if dataset.reviewed:
        teacher = with_noise(teacher, answers := Answers.of(course.passes))
        _tell_of(teacher, len(answers.codes))

    if is_taught := bool(dataset.votes or (teacher.noise and teacher.noise.has_pattern)):
        seen = replace(course.taught(teacher), journal=passes.journal)
        fit = solve(seen)
        source = "votes" if dataset.votes else "reviewed rows"
        measured["against"] = f"true labels as inferred from the {source}"
    else:  # The boundary stays, and its probabilities become those of the true label.
        fit.calibration = course.prior(models, course.taught_sample(teacher)).calibration
        for complaint in complaints:
            warnings.warn(complaint.message, stacklevel=1)

    if dataset.votes:
        names = dataset.votes.annotators
        account["annotators"] = describe_annotators(course.tally(teacher), names, passes.classes)
    if reviewed := dataset.reviewed:
        codes = answers.rows.codes, answers.codes
        predicted = answers.codes
        if reviewed.is_spot_check.any():
            if is_taught:
                predicted = predicted_codes(_unseen_scores(course, teacher, answers, fit))
            else:
                predicted = predicted_codes(models.scores(answers.rows))
        weights = answers.rows.user_weights
        measured |= estimates(reviewed, *codes, predicted, passes.n_rows, weights)
        account["mistakes"] = [
            {
                "true": passes.classes[true],
                "given": passes.classes[given],
                "share": s,
                "reviewed": n,
            }
            for true, given, s, n in mistakes(reviewed, *codes, passes.n_rows)
        ]
    if fit.validation:
        fit.validation = fit.validation._replace(**measured)
    elif measured.get("true_error") is not None:  # No row was held out, but these still report.
        account["spot_checks"] = {key: measured[key] for key in KEYS}
    return replace(fit, findings=account)


def held_out_models(
    passes: Passes, fit: Fit, seed: int, earlier: FoldModels | None = None
) -> FoldModels:
    if (
        passes.n_rows >= ROWS_PER_FEATURE * passes.n_features
        and passes.n_rows > passes.plan.working_rows
    ):
        return FoldModels.of_one(fit.linear)
    return cross_fit(passes, fit, seed, earlier)


def _unseen_scores(course: Course, teacher: Teacher, answers: Answers, fit: Fit) -> Array:
    """Each reviewed row's scores, from a fit that had its answer neither as a row nor a lesson.

    So for each fold of the answers, the noise model and then the classifier are fitted again.
    """
    passes, rows, clues = course.passes, answers.rows, teacher.clues(answers.rows)
    assert teacher.noise

    def scores_by(teacher: Teacher, left_out: Array) -> Array:
        sample = course.taught_sample(teacher)
        sample = sample.take(~np.isin(sample.position_array, left_out))
        weights = np.full(sample.n_rows, passes.n_rows / course.sample.n_rows)
        return refit(passes.over(sample.scaled(weights)), fit, course.seed).scores(rows.features)

    scores = np.zeros((passes.n_scores, rows.n_rows))
    if not course.has_all_rows:  # The sample's fits only tell how far the whole one would move.
        whole = held_out_models(course.taught(teacher), fit, course.seed)
        scores += whole.scores(rows) - scores_by(teacher, teacher.answered)
    for is_held in folds_among(rows.n_rows):
        noise = NoiseModel.fit(clues.take(~is_held), answers.codes[~is_held], teacher.noise.ridge)
        left_out = teacher.answered[is_held] if course.has_all_rows else teacher.answered
        scores[:, is_held] += scores_by(replace(teacher, noise=noise), left_out)[:, is_held]
    return scores


def _tell_of(teacher: Teacher, n_answers: int) -> None:
    answers = counted(n_answers, "answer")
    if teacher.noise and teacher.noise.has_pattern:
        notice(f"The mistakes among the {answers} have a pattern, which is applied to all rows.")
    else:
        notice(f"No pattern of mistakes shows in {answers}, so no other row's label is changed.")
