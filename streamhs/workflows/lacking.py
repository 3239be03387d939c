"""For `predict --missing mean`: how much a model loses with the columns that some data lacks."""

from collections.abc import Sequence

import numpy as np

from streamhs.model.fitted import Model
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted


class LackingColumns:
    """Is told of the columns that a file or a store lacks, and warns once of each set of them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._told: set[tuple[str, ...]] = set()

    def __call__(self, name: str, columns: Sequence[str]) -> None:
        if tuple(columns) in self._told:
            return
        self._told.add(tuple(columns))
        schema, lacking = self._model.schema, set(columns)
        names = schema.before_encoding().feature_names or []
        is_lacking = np.array([column in lacking for column in names])
        numeric = schema.encoder.numeric_inputs if schema.encoder else slice(None)
        fact = f"{name} lacks {len(columns):,} of the model's {len(names):,} columns"
        shown = listing(map(quoted, columns))
        if is_lacking.all():
            raise InputError(f"{fact}: {shown}. Check that it is the right data, and its names.")
        if is_lacking[numeric].any() and "means" not in schema.reading:
            raise InputError(
                f"{fact}: {shown}. The model holds no training means to put in their place. "
                "Add them, or fit it again."
            )
        weights = column_weights(self._model)
        share = weights[is_lacking].sum() / (weights.sum() or 1)
        is_scaled = "spreads" in schema.reading or self._model.feature_map or not schema.n_numbers
        warn(
            f"{fact}, which carry {share:.1%} of its weight"
            + ("" if is_scaled else " (by coefficient alone, since it holds no spreads)")
            + f": {shown}. Numbers take their training mean, and categories and text count as "
            "missing."
        )


def column_weights(model: Model) -> Array:
    """About how far each column of the table moves the scores.

    That is a number's coefficient times its standard deviation. A row's category or text is a
    vector of length 1, so it moves them by the root mean square of its terms' coefficients.
    """
    schema, coef = model.schema, model.coef
    # What all classes share changes no prediction.
    sizes = np.abs(coef[0]) if len(coef) == 1 else coef.std(axis=0)
    if feature_map := model.feature_map:  # Its features lie between 0 and 1.
        mapped, sizes = sizes, np.zeros(schema.n_features)
        for size, sources in zip(mapped, feature_map.sources(), strict=True):
            sizes[list(sources)] += size / len(sources)
    elif "spreads" in schema.reading:
        sizes[: schema.n_numbers] *= schema.reading["spreads"]
    if not (encoder := schema.encoder):
        return np.asarray(sizes)
    weights = np.zeros(encoder.n_inputs)
    weights[encoder.numeric_inputs] = sizes[: schema.n_numbers]
    for column, start in zip(encoder.columns, encoder.starts, strict=False):
        weights[column.index] = np.sqrt(np.mean(sizes[start : start + len(column.terms)] ** 2))
    return weights
