"""Why a row got its score: the columns and words that moved it most from a typical row's.

A reason is a feature or a run of features, and is known by the first of them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamhs.diagnostics.reasons.curved import mapped_effects, summed_by
from streamhs.diagnostics.reasons.subwords import credited_to_words
from streamhs.model.encoder import HASHED_NAME, EncodedColumn
from streamhs.model.feature_map import FeatureMap
from streamhs.model.fitted import Model
from streamhs.model.light.inputs import Inputs
from streamhs.model.light.scores import Rows, SparseRows, split, tiles
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.types import Array

MOST_REASONS = 10_000
NO_REASON = -1
_TILE_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Runs:
    """The runs of features that make one reason: a vector's items, or a column's categories."""

    starts: Array
    stops: Array
    reasons: Array
    """Each one's own start, except that hashed categories belong with the rest of their column."""
    names: dict[int, str]

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        columns, encoder = inputs.columns if inputs.names else [], inputs.encoder
        runs = [(c.place, c.features.stop, c.place) for c in columns if c.kind == "vector"]
        names = {c.place: c.name for c in columns if c.kind == "vector"}
        hashed = []
        for which, column in enumerate(encoder.columns if encoder else []):
            assert encoder is not None
            name, (start, stop) = inputs.name(column.index), encoder.starts[which : which + 2]
            if not column.is_weighted:
                runs.append((start, stop, start))
                names[start] = name
            if column.is_hashed:
                rare = encoder.starts[-1], f"{name}={HASHED_NAME}"
                hashed.append(rare if column.is_weighted else (start, name))
        if encoder and hashed:
            reason, name = hashed[0] if len(hashed) == 1 else (encoder.starts[-1], HASHED_NAME)
            runs.append((encoder.starts[-1], encoder.n_features, reason))
            names[reason] = name
        starts, stops, reasons = np.array([(0, 0, 0), *runs]).T
        return cls(starts, stops, reasons, names)

    def reason_of(self, features: Array) -> Array:
        run = np.searchsorted(self.starts, features, "right") - 1
        return np.where(features < self.stops[run], self.reasons[run], features)


@dataclass(frozen=True, eq=False)
class Explainer:
    top: int
    coef: Array
    feature_map: FeatureMap | None
    runs: Runs
    dense: Array
    """The features that have an effect even where they are 0, in rising order."""
    typical: Array
    """Their values in a typical row."""
    category_effects: Array
    """(k, runs) what each run's other features add to a typical row's scores."""
    subword_columns: list[tuple[EncodedColumn, int]]
    """Each with its first feature."""

    @classmethod
    def of(cls, model: Model, top: int) -> Self:
        if top > MOST_REASONS:
            raise InputError(f"{top:,} reasons are too many. Ask for at most {MOST_REASONS:,}.")
        model.require_finite()
        if "summary" not in model.training:
            known = "0 in every category" if "means" in model.schema.reading else "0 throughout"
            if model.schema.encoder or "means" not in model.schema.reading:
                warn(
                    "The model has no summary of its training rows, so the typical row is "
                    f"{known}. Fit it again for reasons against the mean."
                )
        typical, runs = model.typical_row, Runs.of(model.schema.inputs)
        dense = np.flatnonzero(typical[: model.schema.n_numbers])
        if model.feature_map:
            dense = np.union1d(dense, model.feature_map.columns)
        rest = np.setdiff1d(np.flatnonzero(typical), dense)
        owners = np.searchsorted(runs.starts, rest, "right") - 1
        usual = summed_by(model.coef[:, rest] * typical[rest], owners, len(runs.starts))
        encoder = model.schema.encoder
        encoded = zip(encoder.columns, encoder.starts, strict=False) if encoder else ()
        subwords = [(column, start) for column, start in encoded if column.kind == "subwords"]
        return cls(top, model.coef, model.feature_map, runs, dense, typical[dense], usual, subwords)

    def __call__(self, rows: Rows, scores: Array) -> Array:
        """(n, top, 2): each row's reasons and their effects, from its (k, n) scores."""
        classes = np.argsort(-scores, axis=0, kind="stable")[:2]
        width = len(self.dense) + (len(self.feature_map.places) if self.feature_map else 0)
        width += len(rows.values) // rows.n_rows if isinstance(rows, SparseRows) else rows.shape[1]
        step = max(_TILE_VALUES // (width + 1), 1)
        parts = (
            self._best(*self._effects(tile, classes[:, number * step :][:, :step]))
            for number, tile in enumerate(tiles(rows, step))
        )
        return np.concatenate(list(parts))

    def columns(self, found: Array, inputs: Inputs) -> dict[str, Array]:
        """`reason_1`, `effect_1` and so on. Past a row's last reason, they are None and 0."""
        distinct, places = np.unique(found[..., 0].astype(int), return_inverse=True)
        names = np.array([self._name(reason, inputs) for reason in distinct.tolist()], object)
        columns: dict[str, Array] = {}
        for place, reasons in enumerate(names[places].reshape(found.shape[:2]).T):
            columns |= {f"reason_{place + 1}": reasons, f"effect_{place + 1}": found[:, place, 1]}
        return columns

    def _name(self, reason: int, inputs: Inputs) -> str | None:
        if reason == NO_REASON or reason in self.runs.names:
            return self.runs.names.get(reason)
        return inputs.encoder.feature_names[reason] if inputs.encoder else inputs.name(reason)

    def _effects(self, rows: Rows, classes: Array) -> tuple[Array, Array, SparseRows]:
        """The reasons that all rows have, their (n, r) effects, and each row's own reasons."""

        def weights(coef: Array, features: Array, of_rows: Array) -> Array:
            """Of the score, or of the best class's lead over the runner-up."""
            if len(coef) == 1:
                return np.asarray(coef[np.zeros_like(of_rows), features])
            return np.asarray(
                coef[classes[0, of_rows], features] - coef[classes[1, of_rows], features]
            )

        X, rest = split(rows, self.dense)
        each = np.arange(len(X))[:, None]
        effects = weights(self.coef, self.dense, each) * (X - self.typical)
        if feature_map := self.feature_map:
            read, mapped = np.searchsorted(self.dense, feature_map.columns), feature_map.narrowed
            on_map = weights(self.coef, feature_map.places, each)
            effects[:, read] = mapped_effects(mapped, on_map, X[:, read], self.typical[read])
        runs, owners = self.runs, rest.row_of_entry
        shared = np.union1d(runs.reason_of(self.dense), runs.reasons[1:])
        usual = weights(self.category_effects, np.arange(1, len(runs.starts)), each)
        sources = np.append(runs.reason_of(self.dense), runs.reasons[1:])
        effects = summed_by(
            np.hstack([effects, -usual]), np.searchsorted(shared, sources), len(shared)
        )
        values = weights(self.coef, rest.indices, owners) * rest.values
        in_runs, own = SparseRows(rest.starts, runs.reason_of(rest.indices), values).split(shared)
        for column, start in self.subword_columns:
            own = credited_to_words(own, column, start)
        return shared, effects + in_runs, own

    def _best(self, shared: Array, effects: Array, own: SparseRows) -> Array:
        n_rows = len(effects)
        found = np.zeros((n_rows, self.top, 2))
        found[..., 0] = NO_REASON
        places = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, : self.top]
        # A sparse row may hold one feature twice.
        width = own.indices.max(initial=0) + 1
        keys, repeats = np.unique(own.row_of_entry * width + own.indices, return_inverse=True)
        owners = np.append(np.repeat(np.arange(n_rows), places.shape[1]), keys // width)
        reasons = np.append(shared[places], keys % width)
        values = np.append(np.take_along_axis(effects, places, 1), np.bincount(repeats, own.values))
        order = np.lexsort((-np.abs(values), owners))
        ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        order, ranks = order[ranks < self.top], ranks[ranks < self.top]
        found[owners[order], ranks] = np.column_stack([reasons[order], values[order]])
        return found
