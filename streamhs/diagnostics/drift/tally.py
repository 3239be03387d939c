"""Measures rows as a model's summary did, and counts them against its cuts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np

from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows, SparseRows, tiles
from streamhs.model.schema import Schema
from streamhs.model.summary import Summary
from streamhs.support.types import Array

# The places of the three quartiles among a measure's cuts.
QUARTILES = (2, 3, 5)
# A row's length is rounded to this many steps for each doubling, or else rows that were scaled to
# one length would be told apart by their rounding errors.
_LENGTH_STEPS = 16
_TILE_VALUES, _TILE_ROWS = 2**16, 2048
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Tally(NamedTuple):
    """Sums over rows. Those of two sets of rows add up."""

    rows: int
    counts: Array
    """(m, 2 + N_CUTS), as `Summary.shares`."""
    powers: Array
    """(2, m) of each measure less its centre, and of the square of that."""
    terms: Array
    quartile_products: Array
    """Of the numbers' quartiles and a 1, two by two."""

    @np.errstate(over="ignore", invalid="ignore")
    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(add, self, other))

    @np.errstate(over="ignore", invalid="ignore")
    def moments(self, centres: Array) -> Array:
        first, second = self.powers / self.rows
        spreads = np.sqrt(np.maximum(second - first**2, 0))
        return np.nan_to_num([centres + first, spreads], nan=np.finfo(float).max)

    @property
    def relations(self) -> Array:
        """Scaled so that they are near the rank correlations of continuous columns."""
        means = self.quartile_products / self.rows
        return np.asarray((means - np.outer(means[-1], means[-1]))[:-1, :-1] / np.var([0, 1, 2, 3]))


@dataclass(frozen=True, eq=False)
class Gauge:
    """Which features are watched."""

    numbers: Array
    terms: Array
    starts: list[int]
    """The first feature of each encoded column, and then the first after them."""
    fills: Array
    """(w,) what stands in each watched number for a missing value, or NaN if nothing does."""

    @classmethod
    def of(cls, schema: Schema, numbers: Array, terms: Array) -> Self:
        starts = schema.encoder.starts if schema.encoder else [schema.n_features]
        return cls(numbers, terms, starts, np.full(len(numbers), np.nan))

    @classmethod
    def of_model(cls, model: Model) -> Self:
        summary = model.required_summary
        gauge = cls.of(model.schema, summary.numbers, summary.terms)
        return gauge.filled_by(summary.means, summary.moments[1] > 0)

    def tiles(self, rows: Rows) -> Iterator[Rows]:
        """So few rows at a time that their entries and measures stay in the CPU's cache."""
        n_entries = len(rows.values) // rows.n_rows if isinstance(rows, SparseRows) else 0
        width = len(self.numbers) + len(self.starts) + n_entries
        return tiles(rows, int(np.clip(_TILE_VALUES // width, 16, _TILE_ROWS)))

    def filled_by(self, means: Array, varies: Array) -> Self:
        """In a measure that never varies, a gap cannot be told from a value."""
        if not len(means):
            return self
        return replace(
            self, fills=np.where(varies[: len(self.numbers)], means[self.numbers], np.nan)
        )

    @np.errstate(over="ignore", divide="ignore")
    def measure(self, rows: Rows, is_counted: Array | None = None) -> tuple[Array, Array]:
        """The (m, n) measures, and how many rows have each term.

        `is_counted` is a mask of the terms that count towards the measures. By default, all do.
        """
        n_numbers, n_encoded = self.starts[0], len(self.starts) - 1
        if isinstance(rows, SparseRows):
            n_rows, owners = rows.n_rows, rows.row_of_entry
            numbers, values = rows.split(self.numbers)[0].T, rows.values.astype(float)
            squares = np.bincount(owners, values**2 * (rows.indices < n_numbers), n_rows)
            places = np.searchsorted(self.terms, rows.indices)
            is_watched = (np.append(self.terms, -1)[places] == rows.indices) & (values != 0)
            owners, places = owners[is_watched], places[is_watched]
        else:
            n_rows, numbers, values = len(rows), rows.T[self.numbers], rows[:, :n_numbers]
            squares = np.einsum("ij,ij->i", values, values, dtype=float)
            owners, places = np.nonzero(rows[:, self.terms])
        lengths = np.exp2(np.round(_LENGTH_STEPS * np.log2(squares) / 2) / _LENGTH_STEPS)
        weights = None if is_counted is None else is_counted[places]
        cells = term_columns(self.starts, self.terms)[places] * n_rows + owners
        known = np.bincount(cells, weights, n_encoded * n_rows)
        parts = numbers, np.nan_to_num(lengths), known.reshape(n_encoded, n_rows)
        return np.vstack(parts, dtype=float), np.bincount(places, minlength=len(self.terms))

    @np.errstate(over="ignore")
    def parted(self, measures: Array, which: slice = slice(None)) -> tuple[Array, Array, Array]:
        """Masks of the zeros and of the filled gaps, and the measures with NaN for both."""
        fills = np.append(self.fills, [np.nan] * len(self.starts))[which, None]
        measures = measures[which]
        is_zero = measures == 0
        # A store may have rounded what fills a gap to float32.
        is_gap = ((measures == fills) | (measures == fills.astype("f4"))) & ~is_zero
        return is_zero, is_gap, np.where(is_zero | is_gap, np.nan, measures)

    @np.errstate(over="ignore", invalid="ignore")
    def count(
        self, measures: Array, terms: Array, cuts: Array, centres: Array, relates: bool
    ) -> Tally:
        is_zero, is_gap, others = self.parted(measures)
        masks = is_zero, is_gap, *(others > cut[:, None] for cut in cuts.T)
        counts = np.stack([mask.sum(axis=1, dtype=np.uint32) for mask in masks], axis=1)
        offsets = measures - centres[:, None]
        powers = np.array([offsets.sum(axis=1), np.vecdot(offsets, offsets)])
        r = len(self.numbers) if relates else 0
        quartiles = np.ones((r + 1, measures.shape[1]))
        quartiles[:r] = sum((measures[:r] > cuts[:r, [q]]).view(np.uint8) for q in QUARTILES)
        return Tally(measures.shape[1], counts.astype(int), powers, terms, quartiles @ quartiles.T)

    def tally(self, rows: Rows, summary: Summary, relates: bool = True) -> Tally:
        relates = relates and summary.relations.size > 0
        parts = (
            self.count(*self.measure(tile), summary.cuts, summary.moments[0], relates)
            for tile in self.tiles(rows)
        )
        return reduce(Tally.plus, parts)


def spread_positions(n_rows: int, most: int) -> Array:
    """From all over the rows. Steps of the golden ratio fall in with no period in them."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.unique((np.arange(most) * _GOLDEN_RATIO % 1 * n_rows).astype(int))


def term_columns(starts: list[int], terms: Array) -> Array:
    """The encoded column of each term's feature."""
    return np.searchsorted(starts, terms, "right") - 1


def against_other_classes(scores: Array) -> Array:
    """(k, n) scores less their mean, since a change that all classes share decides nothing."""
    return scores if len(scores) == 1 else np.asarray(scores - scores.mean(axis=0))
