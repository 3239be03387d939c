"""A model as the start of another fit. Its features and classes are matched by name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamhs.model.classes import Label, label_key
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Schema
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import Fit
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted


def as_fit(model: Model) -> Fit:
    if not (np.isfinite(model.coef).all() and np.isfinite(model.intercept).all()):
        raise InputError("coef_ or intercept_ holds NaN or infinity. Fix it, or fit afresh.")
    record = model.training.get("recipe")
    recipe = Recipe.from_json(record) if record else None
    return Fit(model.linear, CONVERGED, calibration=model.calibration, recipe=recipe)


def reading_like(model: Model | None) -> Schema | None:
    """The schema to read with, if a file's features would otherwise depend on its rows."""
    if model and (
        model.feature_map or model.schema.encoder or "libsvm_base" in model.schema.reading
    ):
        return model.schema
    return None


def matched(model: Model, schema: Schema, classes: tuple[Label, ...]) -> Fit:
    """The model for features and classes in this order."""
    fit, have, want = as_fit(model), model.schema.feature_names, schema.feature_names
    coef, offset, centre = fit.linear
    if model.feature_map:
        pass  # The data was read in the model's own terms, since the map names columns by place.
    elif have and want and have != want:
        coef = coef[:, _order("features", have, want, have, want)]
    elif schema.n_features != len(centre):
        raise InputError(
            f"The data has {schema.n_features} features, and the model to start from has "
            f"{len(centre)}. Give data with the model's features, or fit without a warm start."
        )
    order = class_order(model.classes, classes)
    if len(classes) > 2:
        return replace(fit, linear=Linear(coef[order], offset[order], centre))
    if order[0] == 0:
        return replace(fit, linear=Linear(coef, offset, centre))
    scale, *floors = model.calibration
    mirrored = Calibration(scale, *floors[::-1])
    return replace(fit, linear=Linear(-coef, -offset, centre), calibration=mirrored)


def class_order(known: Sequence[Label], classes: Sequence[Label]) -> Array:
    """The place of each of `classes` among those that a model knows."""
    if set(known) == set(classes):  # Spellings such as "a" and "A" may be classes of their own.
        return _order("classes", known, classes, known, classes)
    keys = ([label_key(label) for label in labels] for labels in (known, classes))
    return _order("classes", known, classes, *keys)


def _order(kind: str, old: Sequence[Any], new: Sequence[Any], *keys: Sequence[Any]) -> Array:
    old_places, new_places = ({key: j for j, key in enumerate(own)} for own in keys)
    differences = {
        "the model lacks": [new[j] for key, j in new_places.items() if key not in old_places],
        "the data lacks": [old[j] for key, j in old_places.items() if key not in new_places],
    }
    faults = [f"{who} {listing(map(quoted, names))}" for who, names in differences.items() if names]
    if faults or not len(old) == len(new) == len(new_places):
        raise InputError(
            f"The {kind} differ from those of the model to carry on from: "
            f"{', and '.join(faults) or 'a name is repeated'}. Make them agree, or fit afresh."
        )
    return np.array([old_places[key] for key in keys[1]])
