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
from streamhs.truth.crowd import Tally
from streamhs.truth.noise import NoiseModel, folds_among
from streamhs.truth.spot_checks import estimates, mistakes
from streamhs.truth.teacher import Teacher
from streamhs.truth.teaching import Answers, Inference, with_noise

# With this many rows for each feature, one row cannot move its own scores, so they are held out.
ROWS_PER_FEATURE = 200
# How often the held-out scores are fitted to votes, and the annotators estimated after each time.
ROUNDS_IN_MEMORY, ROUNDS_OF_PASSES = (3, 3), (1, 2)


def fit_true_labels(passes: Passes, solve: Callable[[Passes], Fit], seed: int) -> Fit:
    """`solve` is called once or twice. A checkpoint keeps only the fit to the final targets."""
    inference = Inference.of(with_split_keys(passes, seed), seed)
    votes, reviewed = passes.dataset.votes, passes.dataset.reviewed
    teacher = inference.first_teacher()
    with warnings.catch_warnings(record=True) as complaints:  # They hold only if this fit stays.
        fit, teacher, tally = (_from_votes if votes else _from_labels)(inference, teacher, solve)
    if reviewed:
        teacher = with_noise(teacher, answers := Answers.of(inference.passes))
        _tell_of(teacher, len(answers.codes))

    measured: dict[str, Any] = {}
    if teacher.is_informed:
        fit = solve(replace(inference.taught(teacher), journal=passes.journal))
        source = "votes" if votes else "reviewed rows"
        measured["against"] = f"true labels as inferred from the {source}"
    else:  # The boundary stays, and its probabilities become those of the true label.
        assert teacher.prior
        sample = inference.taught_sample(teacher)
        fit.calibration = inference.prior(teacher.prior.models, sample).calibration
        for complaint in complaints:
            warnings.warn(complaint.message, stacklevel=1)

    findings: dict[str, Any] = {}
    if votes:
        tally = inference.tally(teacher) if reviewed or tally is None else tally
        findings["annotators"] = describe_annotators(tally, votes.annotators, passes.classes)
    if reviewed:
        codes = answers.rows.codes, answers.codes
        findings["mistakes"] = mistakes(reviewed, *codes, passes.n_rows, passes.classes)
    if reviewed and reviewed.is_spot_check.any():
        predicted = predicted_codes(_unseen_scores(inference, teacher, answers, fit))
        found = estimates(reviewed, *codes, predicted, passes.n_rows, answers.rows.user_weights)
        measured |= found
        if not fit.validation:  # No row was held out, but these still report.
            findings["spot_checks"] = found
    validation = fit.validation and fit.validation._replace(**measured)
    return replace(fit, validation=validation, findings=findings)


def _from_labels(
    inference: Inference, teacher: Teacher, solve: Callable[[Passes], Fit]
) -> tuple[Fit, Teacher, Tally | None]:
    fit = solve(inference.passes)
    prior = inference.prior(
        held_out_models(inference.passes, fit, inference.seed), inference.sample
    )
    return fit, replace(teacher, prior=prior), None


def _from_votes(
    inference: Inference, teacher: Teacher, solve: Callable[[Passes], Fit]
) -> tuple[Fit, Teacher, Tally | None]:
    """The annotators and the held-out scores are estimated in turn (Raykar et al., 2010)."""
    models: FoldModels | None = None
    teacher = inference.with_crowd(teacher, tally := inference.tally(teacher))
    fit = solve(inference.taught(teacher))
    n_fits, n_tallies = ROUNDS_IN_MEMORY if inference.has_all_rows else ROUNDS_OF_PASSES
    for _ in range(n_fits):
        models = held_out_models(inference.taught(teacher), fit, inference.seed, models)
        for _ in range(n_tallies):
            prior = inference.prior(models, inference.taught_sample(teacher))
            tally = inference.tally(teacher := replace(teacher, prior=prior))
            teacher = inference.with_crowd(teacher, tally)
    return fit, teacher, tally


def held_out_models(
    passes: Passes, fit: Fit, seed: int, earlier: FoldModels | None = None
) -> FoldModels:
    if passes.n_rows > max(ROWS_PER_FEATURE * passes.n_features, passes.plan.working_rows):
        return FoldModels.of_one(fit.linear)
    return cross_fit(passes, fit, seed, earlier)


def _unseen_scores(inference: Inference, teacher: Teacher, answers: Answers, fit: Fit) -> Array:
    """Each reviewed row's scores, from a fit in which its answer had no part.

    So for each fold of the answers, the noise model and then the classifier are fitted again.
    """
    passes, rows, clues = inference.passes, answers.rows, teacher.clues(answers.rows)
    assert teacher.noise
    assert teacher.prior
    if not teacher.is_informed:
        return teacher.prior.models.scores(rows)

    def scores_by(teacher: Teacher, left_out: Array) -> Array:
        sample = inference.taught_sample(teacher)
        sample = sample.take(~np.isin(sample.position_array, left_out))
        weights = np.full(sample.n_rows, passes.n_rows / inference.sample.n_rows)
        return refit(passes.over(sample.scaled(weights)), fit, inference.seed).scores(rows.features)

    scores = np.zeros((passes.n_scores, rows.n_rows))
    if not inference.has_all_rows:  # The sample's fits only tell how far the whole one would move.
        whole = held_out_models(inference.taught(teacher), fit, inference.seed)
        scores += whole.scores(rows) - scores_by(teacher, teacher.answered)
    for is_held in folds_among(rows.n_rows):
        noise = NoiseModel.fit(clues.take(~is_held), answers.codes[~is_held], teacher.noise.ridge)
        left_out = teacher.answered[is_held] if inference.has_all_rows else teacher.answered
        scores[:, is_held] += scores_by(replace(teacher, noise=noise), left_out)[:, is_held]
    return scores


def _tell_of(teacher: Teacher, n_answers: int) -> None:
    answers = counted(n_answers, "answer")
    if teacher.noise and teacher.noise.has_pattern:
        notice(f"The mistakes among the {answers} have a pattern, which is applied to all rows.")
    else:
        notice(f"No pattern of mistakes shows in {answers}, so no other row's label is changed.")
