"""Finds products of ramps that explain what the curves leave, much as MARS does (Friedman, 1991).

A round screens every product of a known term and a coarse ramp, moves the ramps of the most
promising ones to where they do most, and keeps those that add more than chance would.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, product

import numpy as np

from streamhs.boundaries.curves import Knots, candidate_knots, quantiles
from streamhs.boundaries.sample import Sample
from streamhs.boundaries.trial import Misfit, Trial
from streamhs.data.mapper import map_dense
from streamhs.model.feature_map import (
    MOST_FACTORS,
    NO_FACTOR,
    NO_RAMPS,
    FeatureMap,
    Products,
    Ramps,
)
from streamhs.support.types import Array

Ramp = tuple[int, float, float]
Term = tuple[Ramp, ...]

# Only this many of the most important columns take part.
MOST_COLUMNS = 64
# They share this many coarse ramps, within these bounds for each.
COARSE_RAMPS = 192
COARSE_RAMPS_EACH = 3, 8
# A ramp may move to any two of this many knots.
FINE_KNOTS = 96
# The sets of columns that a round looks at closely.
SHORTLIST = 32
# The residuals of many classes are searched along this many of their principal axes.
SEARCHED_AXES = 6
# The heights of this many terms are held at once while they are screened.
BATCH = 64
# Moving a product's ramps searches about this many times as many. That counts against the first
# ones, so that a table without interactions gets none.
MOVES = 30


class ProductSearch:
    def __init__(self, sample: Sample, ranges: Knots, indicators: Ramps, importance: Array) -> None:
        columns = set(np.argsort(-importance, kind="stable")[:MOST_COLUMNS].tolist())
        numeric = sorted(columns & set(ranges))
        n_pieces = int(np.clip(COARSE_RAMPS // max(len(numeric), 1), *COARSE_RAMPS_EACH))
        self._sample, self._grids = sample, {j: _Grid(sample, j, ranges[j]) for j in numeric}
        self._ramps = [ramp for ramp in indicators.listed() if ramp[0] in columns]
        for j in numeric:
            knots = quantiles(sample.column(j), ranges[j], n_pieces).tolist()
            self._ramps += sorted(
                {(j, *ends) for ends in [*pairwise(knots), (knots[0], knots[-1])]}
            )

    def more(self, trial: Trial, misfit: Misfit, known: Sequence[Term], room: int) -> list[Term]:
        """Up to `room` further terms for the trial's map, which has those that are `known`."""
        if len(misfit.residuals) > SEARCHED_AXES:
            axes = np.linalg.eigh(misfit.residuals @ misfit.residuals.T)[1][:, -SEARCHED_AXES:]
            searched = misfit._replace(residuals=axes.T @ misfit.residuals)
        else:
            searched = misfit
        parents: list[Term] = [(ramp,) for ramp in self._ramps]
        parents += sorted({part for term in known for part in combinations(term, MOST_FACTORS - 1)})
        terms = [self._moved(term, searched) for term in self._shortlist(parents, searched)]
        candidates = sorted({variant for term in terms for variant in _variants(term)} - {*known})
        if not candidates:
            return []
        n_searched = len(parents) * len(self._ramps) * (1 if known else MOVES)
        heights = _heights(candidates, self._sample.X)
        return [candidates[j] for j in _select(heights, trial, misfit, n_searched, room)]

    def _shortlist(self, parents: Sequence[Term], misfit: Misfit) -> list[Term]:
        """The most promising product of each of the most promising sets of columns."""
        X, singles = self._sample.X, self._ramps
        if not singles:
            return []
        ramps = _heights([(ramp,) for ramp in singles], X)
        ramps -= misfit.variances @ ramps / misfit.variances.sum()
        squares, batches = np.square(ramps), range(0, len(parents), BATCH)
        chi_squares = np.vstack(
            [
                _chi_squares(_heights(parents[i : i + BATCH], X), ramps, squares, misfit)
                for i in batches
            ]
        )
        best: dict[frozenset[int], Term] = {}
        for place in np.argsort(-chi_squares, axis=None, kind="stable").tolist():
            term = *parents[place // len(singles)], singles[place % len(singles)]
            if len(columns := frozenset(ramp[0] for ramp in term)) == len(term):
                best.setdefault(columns, term)
            if len(best) == SHORTLIST:
                break
        return list(best.values())

    def _moved(self, term: Term, misfit: Misfit) -> Term:
        """With each numeric factor in turn, the newest first, moved to its best place."""
        factors, X = list(term), self._sample.X
        heights = Ramps.of(factors).apply(X)
        for place in reversed(range(len(factors))):
            if grid := self._grids.get(factors[place][0]):
                others = np.delete(heights, place, axis=1).prod(axis=1)
                others -= misfit.variances @ others / misfit.variances.sum()
                factors[place] = grid.best_ramp(others, misfit)
                heights[:, [place]] = Ramps.of([factors[place]]).apply(X)
        return tuple(factors)


class _Grid:
    """Ramps of every width and place on one column, judged from the rows' sums at fine knots."""

    def __init__(self, sample: Sample, column: int, ends: Array) -> None:
        values = sample.column(column)
        knots = candidate_knots(values, ends, FINE_KNOTS)
        self._nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, values).astype(np.uint8)
        last, spans = len(knots) - 1, set()
        for width in (min(2**power, last) for power in range(last.bit_length() + 1)):
            firsts = [*range(0, last - width, max(width // 4, 1)), last - width]
            spans |= {(first, first + width) for first in firsts}
        self._ramps = [(column, float(knots[a]), float(knots[b])) for a, b in sorted(spans)]
        at_knots = Ramps.of(self._ramps)._replace(columns=np.zeros(len(spans), int))
        self._heights = at_knots.apply(knots[:, None]).astype(np.float32)

    def best_ramp(self, others: Array, misfit: Misfit) -> Ramp:
        """The one whose product with `others` has the highest χ²."""
        size = len(self._heights)
        information = np.bincount(self._nearest, misfit.variances * others**2, size) + 1e-9
        gradients = np.array(
            [np.bincount(self._nearest, own * others, size) for own in misfit.residuals]
        )
        centred = self._heights - information @ self._heights / information.sum()
        evidence = np.square(gradients @ centred).sum(axis=0) / (information @ centred**2 + 1e-2)
        return self._ramps[int(evidence.argmax())]


def as_products(terms: Sequence[Term]) -> Products:
    factors = sorted({ramp for term in terms for ramp in term})
    places = {ramp: place for place, ramp in enumerate(factors)}
    members = np.full((len(terms), MOST_FACTORS), NO_FACTOR)
    for own, term in zip(members, terms, strict=True):
        own[: len(term)] = [places[ramp] for ramp in term]
    return Products(Ramps.of(factors), members)


def _variants(term: Term) -> Iterator[Term]:
    """The term with its last two factors rising or falling, and each of its factors alone."""
    *first, second, third = term
    for pair in product(*([ramp, (ramp[0], ramp[2], ramp[1])] for ramp in (second, third))):
        yield tuple(sorted([*first, *pair]))
    yield from ((ramp,) for ramp in term)


def _heights(terms: Sequence[Term], X: Array) -> Array:
    products = as_products(terms)
    feature_map = FeatureMap(X.shape[1], NO_RAMPS, products=products)
    columns = feature_map.columns
    return map_dense(feature_map.narrowed, X[:, columns])[:, len(columns) :]


def _chi_squares(parents: Array, ramps: Array, squared_ramps: Array, misfit: Misfit) -> Array:
    """The χ² of each parent times each ramp, beyond what either explains by itself."""
    residuals, variances = misfit
    centred = (parents - variances @ parents / variances.sum()).T
    weighted = np.square(centred) * variances
    sizes = weighted.sum(axis=1, keepdims=True) + 1e-6
    means = weighted @ ramps / sizes
    information = np.maximum(weighted @ squared_ramps - sizes * means**2, 0)
    squares = np.zeros_like(means)
    for own in residuals:
        gradients = centred * own
        squares += np.square(gradients @ ramps - gradients.sum(axis=1, keepdims=True) * means)
    return np.asarray(squares / (information + 1e-2))


def _select(heights: Array, trial: Trial, misfit: Misfit, n_searched: int, room: int) -> list[int]:
    """Forward selection: take the candidate that adds most, until none adds enough."""
    m = trial.features.shape[1] + 1
    sums = np.zeros((len(misfit.residuals), m + heights.shape[1]))
    gram = np.zeros((sums.shape[1],) * 2)
    for rows in (slice(first, first + 2048) for first in range(0, len(heights), 2048)):
        used = trial.features[rows]
        features = np.column_stack([used, np.ones(len(used), np.float32), heights[rows]])
        sums += misfit.residuals[:, rows] @ features
        features *= np.sqrt(misfit.variances[rows])[:, None]
        gram += features.T @ features
    gram += 1e-4 * np.diag(np.diag(gram) + 1)
    # Take out of the candidates all that the features in use could do.
    overlap = np.linalg.solve(gram[:m, :m], gram[:m, m:])
    sums, gram = sums[:, m:] - sums[:, :m] @ overlap, gram[m:, m:] - gram[m:, :m] @ overlap
    chosen: list[int] = []
    while len(chosen) < room:
        evidence = np.square(sums).sum(axis=0) / (np.diag(gram) + 1e-6)
        # The j-th best of N products of pure noise seldom has a χ² above 2·log(N/j).
        rank = len(trial.feature_map.products.members) + len(chosen) + 1
        if evidence[best := int(evidence.argmax())] < 2 * math.log(n_searched / rank):
            break
        chosen.append(best)
        shares = gram[best] / gram[best, best]
        sums -= np.outer(sums[:, best], shares)
        gram -= np.outer(gram[best], shares)
    return chosen
