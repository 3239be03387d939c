"""Proposes maps of growing curvature, and lets held-out rows choose among them."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamhs.boundaries import curves
from streamhs.boundaries.landmarks import Space
from streamhs.boundaries.products import ProductSearch, Term, as_products
from streamhs.boundaries.sample import Sample
from streamhs.boundaries.trial import QuickFit, Trial, Validated, lead
from streamhs.model.feature_map import FeatureMap
from streamhs.support.types import Array

# More numeric columns than this are taken for an embedding or an image. No single one of them
# means much, so they get only the knots that the labels ask for.
MOST_TABLE_COLUMNS = 128
# Curves and products leave this share of a map's room to the bumps.
BUMPS_SHARE = 1 / 4
PRODUCT_ROUNDS = 12
# The bumps' space and width are chosen with this many landmarks.
FIRST_LANDMARKS = 256
# The powers of the columns' importance, and the widths of a bump, that are tried.
POWERS = 0.0, 0.5, 1.0
NARROW, WIDE = 3.0, 12.0
# Rows far from the boundary draw landmarks too, by this share of the mean impurity.
LEAST_EMPHASIS = 0.2


class _Placed(NamedTuple):
    """Bumps that have been tried."""

    validated: Validated
    space: Space
    width: float

    @property
    def loss(self) -> float:
        return self.validated.loss


class Search:
    def __init__(self, sample: Sample, room: int, total_rows: int) -> None:
        """A map may add `room` features. The model will be fitted to `total_rows`."""
        self.sample, self._room, self._total_rows = sample, room, total_rows
        self._ramp_room = int((1 - BUMPS_SHARE) * room)
        self.ranges = curves.column_ranges(sample)
        self.indicators = curves.indicators_of(sample, self.ranges)
        self._is_table = len(self.ranges) <= MOST_TABLE_COLUMNS

    @cached_property
    def straight(self) -> Validated:
        """Columns held within their ranges, and nothing more."""
        feature_map = FeatureMap(self.sample.n_columns, curves.ranges_of(self.ranges))
        return Trial(self.sample, feature_map).judged()

    @cached_property
    def additive(self) -> Validated:
        """The better of curves that bend only where they must, and of smooth ones."""
        if not self.ranges:
            return self.straight
        results = [self._with_needed_knots(self.ranges, self.straight)]
        # The best number of pieces for a smooth curve grows with the fifth root of the rows.
        n_pieces = min(round(0.7 * self._total_rows**0.2), self._room // (2 * len(self.ranges)))
        if self._is_table and n_pieces > 1:
            knots = curves.quantile_knots(self.sample, self.ranges, n_pieces)
            smooth = self._judged(self.straight, curves=curves.pieces_of(knots))
            results.append(self._with_needed_knots(knots, smooth))
        return min(results, key=_loss)

    @cached_property
    def with_products(self) -> Validated:
        additive = self.additive
        trial, fitted = self._refitted(additive)
        search = ProductSearch(self.sample, self.ranges, self.indicators, trial.importance(fitted))
        terms: list[Term] = []
        for _ in range(PRODUCT_ROUNDS):
            room = self._ramp_room - trial.feature_map.curves.size - len(terms)
            if not (more := search.more(trial, trial.misfit(fitted), terms, room)):
                break
            terms += more
            del trial  # Only one trial's features are held at a time.
            trial = Trial(self.sample, replace(additive.feature_map, products=as_products(terms)))
            start = fitted._replace(coef=np.insert(fitted.coef, [-1] * len(more), 0, axis=1))
            fitted = trial.fit(additive.ridge, start)
        return trial.judged(near=additive.ridge) if terms else additive

    @cached_property
    def curved(self) -> Validated:
        """The best map of any kind."""
        ramps, bumps = self.with_products, self._with_bumps()
        both = self._judged(ramps, max(ramps.ridge, bumps.ridge), bumps=bumps.feature_map.bumps)
        return min(self.additive, ramps, bumps, both, key=_loss)

    @cached_property
    def roughly_curved(self) -> Validated:
        """Nearly the same in a third of the time, since it tries only one set of bumps."""
        sample, ramps = self.sample, self.with_products
        importance, emphasis = self._guides(ramps)
        space = self._space.weighted(sample, importance, POWERS[1])
        bumps = space.bumps(sample, emphasis, min(FIRST_LANDMARKS, self._most_landmarks), NARROW)
        return min(self.additive, ramps, self._judged(ramps, bumps=bumps), key=_loss)

    @property
    def _space(self) -> Space:
        return Space.of(self.sample, self.ranges, self.indicators, ranks=self._is_table)

    @property
    def _most_landmarks(self) -> int:
        added = self.with_products.feature_map.n_features - self.sample.n_columns
        return min(self._room - added, self.sample.n_rows // 2)

    def _with_needed_knots(self, knots: curves.Knots, validated: Validated) -> Validated:
        trial, fitted = self._refitted(validated)
        pieces = curves.pieces_of(
            curves.with_needed_knots(self.sample, knots, trial.misfit(fitted))
        )
        del trial
        is_new = validated.feature_map.curves.size < pieces.size <= self._ramp_room
        return self._judged(validated, curves=pieces) if is_new else validated

    def _with_bumps(self) -> Validated:
        """The straight map and bumps, whose space, width and number are chosen in turn."""
        sample, ramps = self.sample, self.with_products
        importance, emphasis = self._guides(ramps)
        most, columns = self._most_landmarks, self._space
        count = min(FIRST_LANDMARKS, most)

        def placed(space: Space, width: float, count: int, like: Validated) -> _Placed:
            bumps = space.bumps(sample, emphasis, count, width)
            return _Placed(self._judged(like, bumps=bumps), space, width)

        spaces = [columns.weighted(sample, importance, power) for power in POWERS]
        best = min((placed(space, NARROW, count, self.straight) for space in spaces), key=_loss)
        best = min(best, placed(best.space, WIDE, count, best.validated), key=_loss)

        space = best.space.turned(Trial(sample, best.validated.feature_map), best.validated.fitted)
        turned = placed(space, best.width, count, best.validated)
        unseen = slice(int(sample.folds[0].sum()))  # The other folds' labels turned the space.
        if lead(turned.validated.losses[unseen], best.validated.losses[unseen]) > 1:
            best = turned
        # More landmarks are dear, and help only where the first ones are in the running.
        if most > 1.5 * count and best.loss < (self.straight.loss + ramps.loss) / 2:
            best = min(best, placed(best.space, best.width, most, best.validated), key=_loss)
        return best.validated

    def _guides(self, validated: Validated) -> tuple[Array, Array]:
        """Each column's importance, and how much each row should draw landmarks."""
        trial, fitted = self._refitted(validated)
        impurities, importance = trial.impurities(fitted), trial.importance(fitted)
        # Stretching the columns that fit these labels by chance would fool the held-out rows too.
        shuffled = np.random.default_rng(self.sample.seed).permutation(self.sample.codes)
        trial.sample = self.sample._replace(codes=shuffled)
        by_chance = trial.importance(trial.fit(validated.ridge)).max()
        # The further the strongest column is above chance, the less the doubtful ones count.
        least = by_chance * min(2 * by_chance / (importance.max() or 1.0), 1)
        importance = np.maximum(importance - by_chance, 0) + least
        return importance, impurities + LEAST_EMPHASIS * impurities.mean() + 1e-9

    def _refitted(self, validated: Validated) -> tuple[Trial, QuickFit]:
        trial = Trial(self.sample, validated.feature_map)
        return trial, trial.fit(validated.ridge, validated.fitted)

    def _judged(self, like: Validated, ridge: float | None = None, **changes: Any) -> Validated:
        """A map with some changes, whose best ridge is likely to be near the old one."""
        trial = Trial(self.sample, replace(like.feature_map, **changes))
        return trial.judged(near=ridge or like.ridge)


def _loss(tried: Validated | _Placed) -> float:
    return tried.loss
