"""A model as the start of another fit. Its features and classes are matched by name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamhs.model.classes import Label, label_key
from streamhs.model.fitted import Model
from streamhs.model.schema import Schema
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.rearranging import rearranged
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
    """The model for features and classes in this order, which may include new ones."""
    have, want = model.schema.feature_names, schema.feature_names
    if (
        not ((have and want) or reading_like(model))
        and schema.n_features != model.schema.n_features
    ):
        raise InputError(
            f"The data has {schema.n_features} features, and the model to start from has "
            f"{model.schema.n_features}. Give data with the model's features, or fit without a "
            "warm start."
        )
    columns = feature_places(model, schema)
    if have and want and not reading_like(model):
        _refuse_differences("features", have, want, columns, may_grow=False)
    return rearranged(as_fit(model), columns, class_places(model.classes, classes))


def feature_places(model: Model, schema: Schema) -> Array:
    """The place of each of the schema's features, and then of each mapped one, in the model."""
    added = np.arange(model.schema.n_features, model.coef.shape[1])
    return np.append(schema.align(model.schema), added)


def with_map_for(model: Model, schema: Schema) -> Model:
    """The model, with a feature map that finds its columns in a schema that has grown."""
    if not model.feature_map or schema.n_features == model.schema.n_features:
        return model
    places = model.schema.align(schema)
    return replace(model, feature_map=model.feature_map.renumbered(places, schema.n_features))


def class_places(known: Sequence[Label], classes: Sequence[Label]) -> Array:
    """The place of each of `classes` among those that a model knows, or −1 if it is new."""
    # Spellings such as "a" and "A" may be classes of their own, so exact names come first.
    exact = {label: place for place, label in enumerate(known)}
    alike = {label_key(label): place for label, place in exact.items() if label not in classes}
    places = np.array([exact.get(label, alike.pop(label_key(label), -1)) for label in classes])
    _refuse_differences("classes", known, classes, places, may_grow=True)
    return places


def _refuse_differences(
    kind: str, old: Sequence[Any], new: Sequence[Any], places: Array, may_grow: bool
) -> None:
    added = [new[j] for j in np.flatnonzero(places < 0).tolist()]
    dropped = [old[j] for j in np.setdiff1d(np.arange(len(old)), places)]
    if dropped or (added and not may_grow):
        differences = {"the model lacks": added, "the data lacks": dropped}
        faults = [f"{who} {listing(map(quoted, own))}" for who, own in differences.items() if own]
        raise InputError(
            f"The {kind} differ from those of the model to carry on from: "
            f"{', and '.join(faults)}. Make them agree, or fit afresh."
        )
