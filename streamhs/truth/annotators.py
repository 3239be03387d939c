"""What a fit tells of each annotator, as measured against its own estimate of the true labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamhs.model.classes import Label
from streamhs.support.gaussian import error_interval
from streamhs.support.types import Array
from streamhs.truth.crowd import Habits, Tally

# Skill is the share of the way from chance to perfection. An annotator is no better than chance
# if their interval reaches down to the first of these, and rules out the second.
NO_SKILL, FAIR_SKILL = 0.05, 0.5


def describe_annotators(
    tally: Tally, names: Sequence[Label], classes: Sequence[Label]
) -> list[dict[str, Any]]:
    """Those with the most votes come first."""
    habits, records = Habits.of(tally), []
    for a in np.argsort(-tally.votes, kind="stable").tolist():
        if not (votes := int(tally.votes[a])):
            break
        accuracy = min(float(tally.right[a].sum()) / votes, 1.0)
        low, high = error_interval(accuracy, votes)
        chance = float(tally.cast[a] @ tally.shares) / votes
        least, most = ((end - chance) / (1 - chance) for end in (low, high))
        true, given, count = _commonest_mistake(tally, habits, a)
        mistake = {"true": classes[true], "given": classes[given], "share": count / votes}
        records.append(
            {
                "annotator": names[a],
                "votes": votes,
                "accuracy": accuracy,
                "interval": [low, high],
                "commonest_mistake": mistake if count >= 0.5 else None,
                "is_no_better_than_chance": least <= NO_SKILL and most < FAIR_SKILL,
            }
        )
    return records


def _commonest_mistake(tally: Tally, habits: Habits, a: int) -> tuple[int, int, float]:
    """The true class, the label, and how many such votes there are."""
    counts: Array
    if tally.matrices.size:
        counts = tally.matrices[:, a].sum(axis=0) * (habits.mistakes > 0)
        given = int(counts.max(axis=1).argmax())
        counts = counts[given]
    else:  # The votes for their commonest wrong label are shared out as the crowd's are.
        wrong = tally.cast[a] - tally.right[a]
        given = int(wrong.argmax())
        counts = (tally.seen[a] - tally.right[a]).clip(1e-9) * habits.mistakes[given]
        counts *= wrong[given] / counts.sum()
    return int(counts.argmax()), given, float(counts.max())
