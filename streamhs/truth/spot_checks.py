"""What spot checks say of the true labels: how many given ones are wrong, and the model's error.

A sheet's suspects and all earlier answers are known in full, and its spot checks are a random
sample of the other rows. So each sheet with spot checks gives an estimate, and these are pooled.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamhs.data.reviewed import Reviewed
from streamhs.model.classes import Label
from streamhs.support.gaussian import NORMAL, error_interval
from streamhs.support.types import Array

KEYS = "true_error", "true_interval", "wrong_labels", "wrong_labels_interval"
MOST_MISTAKES = 20


def estimates(
    reviewed: Reviewed,
    given: Array,
    answers: Array,
    predicted: Array,
    n_rows: int,
    weights: Array | None = None,
) -> dict[str, Any]:
    """The values of KEYS, from codes for the reviewed rows. `predicted` must be held out."""
    if not reviewed.is_spot_check.any():
        return dict.fromkeys(KEYS)
    error = _estimate(reviewed, predicted != answers, n_rows, weights, is_of_new_rows=True)
    wrong = _estimate(reviewed, given != answers, n_rows, weights, is_of_new_rows=False)
    return dict(zip(KEYS, (*error, *wrong), strict=True))


def mistakes(
    reviewed: Reviewed, given: Array, answers: Array, n_rows: int, classes: Sequence[Label]
) -> list[dict[str, Any]]:
    """Which classes are mistaken for which, commonest first. Only spot checks tell a share."""
    is_wrong, is_sampled = given != answers, bool(reviewed.is_spot_check.any())
    weights = np.sum(_strata(reviewed, n_rows), axis=0) if is_sampled else np.ones(len(given))
    pairs, numbers, counts = np.unique(
        np.column_stack([answers, given])[is_wrong], axis=0, return_inverse=True, return_counts=True
    )
    shares = np.bincount(numbers.ravel(), weights[is_wrong], len(pairs))
    return [
        {
            "true": classes[pairs[j, 0]],
            "given": classes[pairs[j, 1]],
            "share": float(shares[j]) if is_sampled else None,
            "reviewed": int(counts[j]),
        }
        for j in np.argsort(-shares, kind="stable")[:MOST_MISTAKES]
    ]


def _strata(reviewed: Reviewed, n_rows: int) -> tuple[Array, Array, Array]:
    """The share of all rows that each reviewed one stands for, in three ways.

    They are: as itself, as a sample of the unlisted rows, and in place of unanswered suspects.
    """
    known, sampled, guessed = np.zeros((3, len(reviewed.positions)))
    for sheet in np.unique(reviewed.rounds[reviewed.is_spot_check]).tolist():
        is_own = reviewed.rounds == sheet
        checks, suspects = is_own & reviewed.is_spot_check, is_own & ~reviewed.is_spot_check
        is_known = (reviewed.rounds < sheet) | suspects
        unit = checks.sum() / reviewed.is_spot_check.sum() / n_rows
        rest = n_rows - is_known.sum()
        skipped = min(reviewed.skipped[sheet], rest - checks.sum())
        stand_ins = suspects if suspects.any() else checks
        known[is_known] += unit
        sampled[checks] += unit * (rest - skipped) / checks.sum()
        guessed[stand_ins] += unit * skipped / stand_ins.sum()
    return known, sampled, guessed


def _estimate(
    reviewed: Reviewed, events: Array, n_rows: int, weights: Array | None, is_of_new_rows: bool
) -> tuple[float, list[float]]:
    """The share of rows with the event, and its 95% interval."""
    parts = np.array(_strata(reviewed, n_rows)) * (1 if weights is None else weights)
    known, sampled, guessed = parts / parts.sum()
    share, rest = float((known + sampled + guessed) @ events), sampled.sum()
    rate = float(sampled @ events / rest)
    low, high = error_interval(rate, rest**2 / (sampled @ sampled))
    # The rows that are known in full are themselves only a sample of those to come.
    spread = NORMAL.inv_cdf(0.975) * math.sqrt(known.sum() * max(share - share**2, 0) / n_rows)
    below, above = (
        math.hypot(rest * gap, spread * is_of_new_rows) for gap in (rate - low, high - rate)
    )
    # Suspects without an answer may be like no reviewed row at all.
    below, above = below + guessed @ events, above + guessed @ ~events
    return min(share, 1.0), [max(float(share - below), 0.0), min(float(share + above), 1.0)]
