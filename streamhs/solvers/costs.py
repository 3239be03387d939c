"""How much a row of each class counts, from `class_weight`."""

from collections.abc import Mapping

import numpy as np

from streamhs.engine.passes import Passes
from streamhs.model.classes import Label, label_key
from streamhs.solvers.settings import Settings
from streamhs.support.errors import InputError
from streamhs.support.types import Array


def class_costs(settings: Settings, classes: tuple[Label, ...]) -> Array | None:
    """The costs that `class_weight` lists, if it is a dict."""
    if not isinstance(settings.class_weight, Mapping):
        return None
    given = {np.asarray(label).item(): cost for label, cost in settings.class_weight.items()}
    # Spellings such as "a" and "A" may be classes of their own, so exact names come first.
    alike = {label_key(label): cost for label, cost in given.items() if label not in classes}
    costs = [given.get(label, alike.get(label_key(label))) for label in classes]
    # As in scikit-learn, a class that these rows lack may be named if all the others are.
    if None in costs and set(alike) - set(map(label_key, classes)):
        raise InputError(
            f"class_weight names {list(settings.class_weight)}, but the classes are "
            f"{list(classes)}. Use those as its keys."
        )
    return np.array([1.0 if cost is None else cost for cost in costs], float)


def scaled_costs(settings: Settings, passes: Passes) -> Array | None:
    if settings.class_weight is None:
        return None
    weights = passes.pipeline.weight_sums
    counts = weights.by_class if weights else np.array(passes.class_counts)
    if (costs := class_costs(settings, passes.classes)) is None:
        costs = counts.sum() / (len(counts) * np.where(counts > 0, counts, 1))
    if settings.solver == "auto":  # Its tolerances count in rows, so only the ratio may matter.
        costs *= counts.sum() / (costs @ counts)
    return np.asarray(costs)
