"""The one rule by which the columns of files, frames, stores and models are matched."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import name_key, quoted

MODEL = "the model"

OnLacking = Callable[[str, Sequence[str]], None]
"""Where one is given, data may lack columns of the model. It is told the data's name, and which."""
LACKING_REMEDY = "For `predict` alone, --missing mean does without them."


def match_names(wanted: Sequence[str], given: Sequence[str], where: str) -> Array:
    """The place of each wanted name among those that `where` has, or −1.

    A name that is not there as it is spelled matches the only one that differs in case or spacing.
    """
    if wanted == given:
        return np.arange(len(wanted))
    exact = {name: place for place, name in enumerate(given)}
    places = np.array([exact.get(name, -1) for name in wanted], np.intp)
    for names in (wanted, given):
        for name in {name for name, n in Counter(names).items() if n > 1} & {*wanted} & {*exact}:
            raise InputError(
                f"{where} cannot be matched by name, since the column name {quoted(name)} is "
                "repeated. Rename one."
            )
    if unmatched := np.flatnonzero(places < 0).tolist():
        keys = [name_key(name) for name in given]
        counts, taken = Counter(keys), set(places.tolist())
        loose = {key: p for p, key in enumerate(keys) if counts[key] == 1 and p not in taken}
        for j in unmatched:
            places[j] = loose.pop(name_key(wanted[j]), -1)
    return places
