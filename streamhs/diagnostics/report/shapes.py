"""What a model with a feature map does with each of the user's columns.

Both measures change one column of some real rows and watch the scores, so they hold for curves,
products and bumps alike.
"""

from typing import NamedTuple

import numpy as np

from streamhs.data.block import Block, light_rows
from streamhs.data.mapper import map_dense
from streamhs.model.feature_map import FeatureMap
from streamhs.model.fitted import Model
from streamhs.model.light.inputs import Column
from streamhs.model.light.scores import light_scores, split
from streamhs.support.types import Array

# The rows are scored again for each column, so there are fewer of them where that is dear.
MAPPED_VALUES = 2**26
FEWEST_ROWS, MOST_ROWS = 64, 1024
SHOWN_CURVES = 6
SHOWN_CLASSES = 4
# A curve is the mean over this many rows, at its knots and this many quantiles.
CURVE_ROWS, CURVE_POINTS = 128, 41
# A column's curve is shown if its importance is this share of the highest.
WORTH_SHOWING = 0.02


class Curve(NamedTuple):
    """The mean score when a column is set to each value, less that of the rows as they are."""

    name: str
    values: Array
    effects: Array
    """(classes, values). Two classes share one line."""
    classes: list[int]
    """The codes of those whose scores move most."""
    deciles: Array
    """Of the column, to show where the rows lie."""


class Shapes(NamedTuple):
    importance: list[tuple[str, float]]
    """The spread that each column gives the scores, over their whole spread. Highest first."""
    curves: list[Curve]


def shapes_of(model: Model, pilot: Block, seed: int) -> Shapes:
    """`pilot` has the schema's features: encoded, but not mapped."""
    assert model.feature_map is not None
    probe = _Probe(model, model.feature_map, pilot, seed)
    columns = probe.columns()
    sizes = np.array([probe.spread_from(features) for _, features in columns]) / probe.spread
    order = np.argsort(-sizes, kind="stable").tolist()
    shown = [j for j in order if columns[j][0].kind == "number" and probe.is_curved(columns[j][0])]
    shown = [j for j in shown if sizes[j] > WORTH_SHOWING * sizes.max()][:SHOWN_CURVES]
    importance = [(columns[j][0].name, float(sizes[j])) for j in order]
    return Shapes(importance, [probe.curve(columns[j][0]) for j in shown])


class _Probe:
    """Some rows, as the dense columns that the map reads and the entries that pass through."""

    def __init__(self, model: Model, feature_map: FeatureMap, pilot: Block, seed: int) -> None:
        self._model, self._map = model, feature_map
        values = len(feature_map.columns) * len(feature_map.places)
        count = int(np.clip(MAPPED_VALUES // values, FEWEST_ROWS, MOST_ROWS))
        chances = pilot.weights / pilot.weights.sum(dtype=float)
        drawn = np.random.default_rng(seed).choice(pilot.n_rows, count, p=chances / chances.sum())
        self._read, self._passed = split(
            light_rows(pilot.features.take(drawn)), feature_map.columns
        )
        self._coef = model.coef[:, feature_map.places]
        if len(self._coef) > 1:  # Only the differences among classes matter.
            self._coef = self._coef - self._coef.mean(axis=0)
        self._scores = self._mapped_scores(self._read)
        self.spread = (
            _spread(self._scores + self._passed_scores(range(feature_map.n_inputs))) or 1.0
        )

    def columns(self) -> list[tuple[Column, range]]:
        """The user's columns and their features. Unnamed ones that the map ignores are left out."""
        schema, encoder = self._model.schema, self._model.schema.encoder
        if not (schema.feature_names or encoder):
            places = self._map.columns.tolist()
            named = (Column(f"column {j}", range(j, j + 1), "number", j) for j in places)
            return [(column, column.inputs) for column in named]
        starts = encoder.starts if encoder else []
        return [
            (c, range(c.place, c.features.stop) if c.is_numeric else range(*starts[c.place :][:2]))
            for c in schema.inputs.columns
        ]

    def is_curved(self, column: Column) -> bool:
        return column.place in self._map.ranges.columns

    def spread_from(self, features: range) -> float:
        """How far the scores move when each row takes these features from the row before it."""
        passed = self._passed_scores(features)
        change = np.roll(passed, 1, axis=1) - passed
        own = slice(*np.searchsorted(self._map.columns, [features.start, features.stop]))
        if own.start < own.stop:
            swapped = self._read.copy()
            swapped[:, own] = np.roll(swapped[:, own], 1, axis=0)
            change += self._mapped_scores(swapped) - self._scores
        return _spread(change) / 2**0.5  # A difference of two draws has twice their variance.

    def curve(self, column: Column) -> Curve:
        place = int(np.searchsorted(self._map.columns, column.place))
        own, rows = self._read[:, place], self._read[:CURVE_ROWS].copy()
        values = np.quantile(own, np.linspace(0, 1, CURVE_POINTS))
        curves = self._map.curves
        knots = curves.ends[(curves.columns == column.place) & (curves.ends < values[-1])]
        values = np.union1d(values, knots[knots > values[0]])
        effects = np.empty((len(self._coef), len(values)))
        for point, value in enumerate(values):
            rows[:, place] = value
            effects[:, point] = self._mapped_scores(rows).mean(axis=1)
        effects -= self._scores[:, :CURVE_ROWS].mean(axis=1, keepdims=True)
        classes = np.argsort(-effects.std(axis=1), kind="stable")[:SHOWN_CLASSES]
        deciles = np.quantile(own, np.linspace(0.1, 0.9, 9))
        return Curve(column.name, values, effects[classes] / self.spread, classes.tolist(), deciles)

    def _mapped_scores(self, rows: Array) -> Array:
        return np.asarray(self._coef @ map_dense(self._map.narrowed, rows, np.float64).T)

    def _passed_scores(self, features: range) -> Array:
        indices, coef = self._passed.indices, self._model.coef
        own = self._passed.only((features.start <= indices) & (indices < features.stop))
        scores = light_scores(coef, np.zeros(len(coef)), None, own)
        return scores if len(coef) == 1 else scores - scores.mean(axis=0)


def _spread(scores: Array) -> float:
    return float(np.sqrt(scores.var(axis=1).mean()))
