"""Which columns differ from a model's summary, in what way, and how much it matters.

Every test compares two shares of rows by Cohen's h = 2·|arcsin √p − arcsin √q|. Its sampling error
is 1/√n whatever the share, so one bar serves a column's middle and its tails. A change must be both
large and beyond chance.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamhs.diagnostics.drift.relations import changed_relations
from streamhs.diagnostics.drift.tally import Tally, against_other_classes, term_columns
from streamhs.diagnostics.records import percentage
from streamhs.model.encoder import Encoder
from streamhs.model.fitted import Model
from streamhs.model.summary import ABOVE, GAP, ZERO, Summary
from streamhs.support.types import Array
from streamhs.support.wording import quoted

# An h of 0.3 is a normal column's shift by 0.4 standard deviations, and 1 its shift by 1.3.
NOTABLE, GROSS = 0.3, 1.0
ALL_NUMBERS = "(all numbers)"
# The chance that sampling makes any test of a sound batch fail is below this.
_FALSE_ALARMS = 0.002
# A change in the rank correlation of two columns must be at least this.
_NOTABLE_RELATION = 0.4
# A spread that is this many times larger or smaller is called a change of scale.
_OTHER_SCALE = 1.4


@dataclass(frozen=True)
class Change:
    column: str
    kind: str
    """`missing`, `constant`, `scale`, `shift`, `zeros`, `shape`, `relations`, `unseen`, `terms`."""
    effect: float
    """About how far it moves a row's score, in standard deviations of the training scores."""
    description: str

    @property
    def sentence(self) -> str:
        return f"{self.description[0].upper()}{self.description[1:]}."


@dataclass(frozen=True, eq=False)
class Comparison:
    model: Model
    tally: Tally
    bar: float = NOTABLE

    @property
    def summary(self) -> Summary:
        return self.model.required_summary

    def changes(self) -> list[Change]:
        """The largest effect first."""
        encoder = self.model.schema.encoder
        found = [*self._numeric_changes(), *(self._encoded_changes(encoder) if encoder else ())]
        return sorted(found, key=lambda change: -change.effect)

    def excess(self, before: Array, counts: Array, n_before: Any = None, n: Any = None) -> Array:
        """h between shares and counts of `n` rows where it is large and beyond chance, else 0."""
        n_before = self.summary.rows if n_before is None else n_before
        n = self.tally.rows if n is None else n
        h = np.abs(_angle(counts, n) - _angle(before * n_before, n_before))
        with np.errstate(divide="ignore"):
            chance = self._deviations * np.sqrt(np.divide(1, n) + np.divide(1, n_before))
        return np.where(h > np.maximum(self.bar, chance), h, 0)

    @cached_property
    def _deviations(self) -> float:
        """How many standard errors chance may reach, in any of all the tests."""
        summary = self.summary
        n_tests = sum(a.size for a in (summary.shares, summary.terms, summary.relations))
        return math.sqrt(2 * math.log(n_tests / _FALSE_ALARMS))

    @cached_property
    def _excesses(self) -> Array:
        """(m, 3): for each measure's zeros, its gaps, and the distribution of its other values."""
        before, counts = np.clip(self.summary.shares, 0, 1), self.tally.counts
        rest = np.maximum(1 - before[:, [ZERO]] - before[:, [GAP]], 1e-9)
        n_rest = self.tally.rows - counts[:, [ZERO]] - counts[:, [GAP]]
        above = np.minimum(before[:, ABOVE] / rest, 1)
        shape = self.excess(above, counts[:, ABOVE], rest * self.summary.rows, n_rest)
        return np.column_stack([self.excess(before[:, :2], counts[:, :2]), shape.max(axis=1)])

    @cached_property
    def _moments(self) -> Array:
        return self.tally.moments(self.summary.moments[0])

    def _numeric_changes(self) -> Iterator[Change]:
        numbers = self.summary.numbers
        is_moved: Array = self._excesses[: len(numbers)].max(axis=1) > 0
        found = {int(j): self._number_change(int(j)) for j in np.flatnonzero(is_moved)}
        if not found and self.model.schema.n_numbers > 1 and self._excesses[len(numbers)].any():
            before, now = self.summary.moments[0, len(numbers)], self._moments[0, len(numbers)]
            description = f"the mean length of a row's numbers is {now:.3g}, from {before:.3g}"
            with np.errstate(all="ignore"):
                effect = float(np.nan_to_num(abs(now / before - 1))) if before else 1.0
            yield Change(ALL_NUMBERS, "scale", effect, description)
        found |= self._relation_changes(is_moved)
        by_column = defaultdict(list)
        for j, change in found.items():
            by_column[self.model.schema.inputs.column_name(int(numbers[j]))].append(change)
        for name, items in by_column.items():
            largest = max(items, key=lambda change: change.effect)
            if largest.column != name:  # They are items of a vector.
                effect = min(math.hypot(*(item.effect for item in items)), np.finfo(float).max)
                fact = (
                    f"{len(items):,} of its items moved. In {largest.column}, {largest.description}"
                )
                largest = Change(name, largest.kind, effect, fact)
            yield largest

    def _number_change(self, j: int) -> Change:
        (mean, spread), (new_mean, new_spread) = self.summary.moments[:, j], self._moments[:, j]
        has_zeros, has_gaps, has_moved = self._excesses[j] > 0
        kind, before = "shape", _with_spread(mean, spread)
        fact = f"the mean is {_with_spread(new_mean, new_spread)}, from {before}"
        if has_gaps and spread:
            kind, fact = "missing", self._share(j, GAP, "are missing, or are the training mean")
        elif spread and new_spread <= 1e-6 * abs(new_mean - mean):
            kind, fact = "constant", f"every value is {new_mean:.10g}, from {before}"
        elif has_zeros and not has_moved:
            kind, fact = "zeros", self._share(j, ZERO, "are 0")
        elif spread and not spread / _OTHER_SCALE < new_spread < spread * _OTHER_SCALE:
            kind = "scale"
        elif abs(new_mean - mean) >= spread / 4:
            kind = "shift"
        moved = new_mean + np.array([-1, 1]) * new_spread
        return Change(self._name(j), kind, self._effect(j, moved), fact)

    def _relation_changes(self, is_moved: Array) -> dict[int, Change]:
        before, now = self.summary.relations, self.tally.relations
        if not now.size:
            return {}
        sizes = np.sqrt(np.maximum(before.diagonal(), 1))
        errors = np.outer(sizes, sizes) * math.sqrt(1 / self.tally.rows + 1 / self.summary.rows)
        bars = np.maximum(_NOTABLE_RELATION, self._deviations * errors)
        bars[is_moved] = bars[:, is_moved] = np.inf
        np.fill_diagonal(bars, np.inf)
        # Its values have changed places among the rows, each by about a standard deviation.
        means = self.summary.moments[0]
        return {
            j: Change(self._name(j), "relations", self._effect(j, means[[j, j]]), fact)
            for j, fact in changed_relations(before, now, bars, self._name).items()
        }

    def _encoded_changes(self, encoder: Encoder) -> Iterator[Change]:
        summary, owners = self.summary, term_columns(encoder.starts, self.summary.terms)
        before, now = summary.term_shares, self.tally.terms / self.tally.rows
        moved = self.excess(before, self.tally.terms)
        for which, column in enumerate(encoder.columns):
            j, own = len(summary.numbers) + 1 + which, np.flatnonzero(owners == which)
            usual, found = summary.moments[0, j], self._moments[0, j]
            if self._excesses[j].any() and found < usual and column.is_weighted:
                kind = "unseen"
                fact = (
                    f"a row has {found:.3g} of the {len(own):,} commonest terms, from {usual:.3g}: "
                    "its words are unseen ones, or fewer"
                )
            elif self._excesses[j, ZERO] and found < usual:
                kind, fact = "unseen", self._share(j, ZERO, "are unseen, rare or missing")
            elif moved[own].any() and column.kind != "date":  # New rows have new dates.
                term = own[moved[own].argmax()]
                name = quoted(column.terms[summary.terms[term] - encoder.starts[which]])
                shares = percentage(now[term]), percentage(before[term])
                kind, fact = "terms", f"{name} is in {shares[0]} of rows, from {shares[1]}"
            else:
                continue
            # The mean score shifts, and the rows whose terms changed scatter as the column did.
            gains, usual_terms = (now - before)[own], before[own].sum() or 1
            shift = self.model.coef[:, summary.terms[own]] @ gains * (not column.is_weighted)
            scatter = summary.score_spreads[1 + which] ** 2 * min(
                np.abs(gains).sum() / usual_terms, 1
            )
            effect = math.sqrt(np.mean(against_other_classes(shift) ** 2) + scatter) / self._unit
            yield Change(encoder.input_name(column.index), kind, effect, fact)

    @np.errstate(over="ignore", invalid="ignore")
    def _effect(self, j: int, moved: Array) -> float:
        """Of moving a number from its mean ± its spread to these two values, in a typical row."""
        model, feature = self.model, self.summary.numbers[j]
        mean, spread = self.summary.moments[:, j]
        values = np.nan_to_num([mean - spread, mean + spread, *moved])
        scores = np.outer(model.coef[:, feature], values)
        if (feature_map := model.feature_map) and feature in feature_map.columns:
            rows = np.where(feature_map.columns == feature, values[:, None], self._typical_mapped)
            scores = model.coef[:, feature_map.places] @ feature_map.narrowed.apply(rows).T
        differences = against_other_classes(scores[:, 2:] - scores[:, :2]) / self._unit
        return float(np.nan_to_num(np.sqrt(np.mean(differences**2)), nan=np.finfo(float).max))

    @cached_property
    def _typical_mapped(self) -> Array:
        assert self.model.feature_map is not None
        return np.asarray(self.model.typical_row[self.model.feature_map.columns])

    @property
    def _unit(self) -> float:
        return float(self.summary.score_spreads[0]) or 1.0

    def _name(self, j: int) -> str:
        return self.model.schema.inputs.number_name(int(self.summary.numbers[j]))

    def _share(self, j: int, which: int, what: str) -> str:
        now, before = self.tally.counts[j, which] / self.tally.rows, self.summary.shares[j, which]
        return f"{percentage(now)} of its values {what}, from {percentage(before)}"


def _with_spread(mean: float, spread: float) -> str:
    """With enough digits to show a shift, even of a timestamp."""
    ratio = min(abs(float(mean)) / float(spread), 1e12) if spread else 1e3
    return f"{mean:.{3 + int(math.log10(max(ratio, 1)))}g} ± {spread:.3g}"


def _angle(count: Array, n: Any) -> Array:
    """With Anscombe's correction, which keeps its error even for small counts."""
    return np.asarray(2 * np.arcsin(np.sqrt(np.clip((count + 3 / 8) / (n + 3 / 4), 0, 1))))
