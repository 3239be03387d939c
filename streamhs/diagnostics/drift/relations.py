"""Columns that look the same one by one, but no longer move with the others as they did."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from streamhs.support.types import Array


def changed_relations(
    before: Array, now: Array, bars: Array, name: Callable[[int], str]
) -> dict[int, str]:
    """The fewest columns that account for the correlations that moved past their `bars`."""
    gaps = np.abs(now - before)
    is_off = gaps > bars
    for a, b in combinations(np.flatnonzero(is_off.any(axis=1)).tolist(), 2):
        order = np.arange(len(now))
        order[[a, b]] = b, a
        if (np.abs(now[order][:, order] - before) <= bars / 2).all():
            return {one: f"it looks swapped with {name(other)}" for one, other in ((a, b), (b, a))}
    facts = {}
    while is_off.any():
        j = int(is_off.sum(axis=1).argmax())
        other = int((gaps[j] * is_off[j]).argmax())
        facts[j] = (
            f"its rank correlation with {name(other)} is {now[j, other]:.2f}, "
            f"from {before[j, other]:.2f}"
        )
        is_off[j] = is_off[:, j] = False
    return facts
