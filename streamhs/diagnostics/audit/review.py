"""Rounds of review: which rows to check at random, and what the answers so far have shown."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.diagnostics.study import Study
from streamhs.engine.passes import Passes
from streamhs.model.linear import predicted_codes
from streamhs.support.events import notice
from streamhs.support.types import Array
from streamhs.support.wording import counted
from streamhs.truth.spot_checks import KEYS, estimates, mistakes
from streamhs.truth.teaching import Answers, is_still_learning

# With fewer answers than this, a pattern may be there and not show yet.
ENOUGH_ANSWERS = 200
# This many times the expected need of candidates, and a few more, leaves enough spot checks.
SPARE_FACTOR, SPARE_ROWS = 2, 32
# Not a seed that users choose, since they may have drawn rows of their own with it.
DRAW_SEED = 0x5907C4EC


class SpotChecks:
    """A random sample of the rows that are neither listed nor answered."""

    def __init__(self, passes: Passes, count: int, n_excluded: int) -> None:
        self._passes, self._count, stored = passes, count, passes.dataset.n_rows
        need = (SPARE_FACTOR * count + SPARE_ROWS) * stored / max(passes.n_rows - n_excluded, 1)
        size = min(math.ceil(need), stored) if count else 0
        self._candidates = np.random.default_rng(DRAW_SEED).choice(stored, size, replace=False)

    def exclude(self, positions: Array) -> None:
        self._candidates = self._candidates[~np.isin(self._candidates, positions)]

    def blocks(self, most_rows: int) -> Iterator[Block]:
        """Rows of weight 0 are dropped as they are read, and other candidates make up for them."""
        missing, left = self._count, self._candidates
        while missing and len(left):
            batch, left = np.split(left, [min(missing, most_rows)])
            if rows := self._passes.take(np.sort(batch)):
                missing -= rows.n_rows
                yield rows
        if missing:
            found = counted(self._count - missing, "spot check")
            notice(f"There are only {found}, since all other rows are listed or answered.")


@dataclass(frozen=True)
class Review:
    """What the reviewed rows show. The four shares are None without spot checks."""

    answered: int
    changed: int
    true_error: float | None
    true_interval: tuple[float, float] | None
    wrong_labels: float | None
    """Of the labels as they were given, before any answer."""
    wrong_labels_interval: tuple[float, float] | None
    mistakes: list[dict[str, Any]]
    """The commonest first: `true`, `given`, their `share` of all rows, and `reviewed` rows."""
    another_round_pays: bool
    """Whether more answers are likely to improve the model beyond the rows that they mend."""
    advice: str


def review_of(study: Study) -> Review | None:
    passes, teacher = study.passes, study.teacher
    if not (teacher and (reviewed := passes.dataset.reviewed)):
        return None
    rows, answers = Answers.of(passes)
    predicted = study.scorer.converted(predicted_codes, rows)
    shares = estimates(reviewed, rows.codes, answers, predicted, passes.n_rows, rows.user_weights)
    if study.has_training_size and "mistakes" in study.model.training:
        # The model has learned from answers, so only its fit can have judged it without them.
        fitted = _spot_checks_of_fit(study) or dict.fromkeys(KEYS)
        shares |= {key: fitted[key] for key in ("true_error", "true_interval")}
    has_pattern = bool(teacher.noise and teacher.noise.has_pattern)
    pays = is_still_learning(teacher, passes) or len(answers) < ENOUGH_ANSWERS
    return Review(
        answered=len(answers),
        changed=int(np.count_nonzero(rows.codes != answers)),
        **shares,
        mistakes=mistakes(reviewed, rows.codes, answers, passes.n_rows, passes.classes),
        another_round_pays=pays,
        advice=_advice(len(answers), has_pattern, pays),
    )


def spot_check_results(study: Study, review: Review | None) -> dict[str, Any] | None:
    """Those of the audited rows, or else those of the fit."""
    if review and review.wrong_labels is not None:
        return {key: getattr(review, key) for key in KEYS}
    found = _spot_checks_of_fit(study)
    if found and not study.has_training_size:  # Other rows have other wrong labels.
        return found | {"wrong_labels": None, "wrong_labels_interval": None}
    return found


def _spot_checks_of_fit(study: Study) -> dict[str, Any] | None:
    training = study.model.training
    found = training.get("spot_checks") or training.get("validation") or {}
    return None if found.get("true_error") is None else {key: found[key] for key in KEYS}


def _advice(n_answers: int, has_pattern: bool, pays: bool) -> str:
    answers = counted(n_answers, "answer")
    if pays and has_pattern:
        return f"Another round is likely to pay: the pattern in the {answers} is still rough."
    if pays:
        return f"Another round may pay: a pattern of mistakes need not show in only {answers}."
    reason = (
        f"half of the {answers} teach the pattern of mistakes about as well as all"
        if has_pattern
        else f"the {answers} show no pattern of mistakes"
    )
    return f"Another round is likely to mend only the rows that it reviews: {reason}."
