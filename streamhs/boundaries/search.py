"""Proposes maps of growing curvature, and lets held-out rows choose among them."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamhs.boundaries import curves
from streamhs.boundaries.landmarks import Space
from streamhs.boundaries.products import ProductSearch, Term, as_products
from streamhs.boundaries.sample import Sample
from streamhs.boundaries.trial import Guess, Trial, Verdict, lead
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
# Rows far from the boundary draw landmarks too, by this share of the mean doubt.
LEAST_INTEREST = 0.2


class _Placed(NamedTuple):
    """Bumps that have been tried."""

    verdict: Verdict
    space: Space
    width: float

    @property
    def loss(self) -> float:
        return self.verdict.loss


class Search:
    def __init__(self, sample: Sample, room: int, total_rows: int) -> None:
        """A map may add `room` features. The model will be fitted to `total_rows`."""
        self.sample, self._room, self._total_rows = sample, room, total_rows
        self._ramp_room = int((1 - BUMPS_SHARE) * room)
        self.ranges = curves.column_ranges(sample)
        self.indicators = curves.indicators_of(sample, self.ranges)
        self._is_table = len(self.ranges) <= MOST_TABLE_COLUMNS

    @cached_property
    def straight(self) -> Verdict:
        """Columns held within their ranges, and nothing more."""
        feature_map = FeatureMap(self.sample.n_columns, curves.ranges_of(self.ranges))
        return Trial(self.sample, feature_map).judged()

    @cached_property
    def additive(self) -> Verdict:
        """The better of curves that bend only where they must, and of smooth ones."""
        if not self.ranges:
            return self.straight
        verdicts = [self._with_needed_knots(self.ranges, self.straight)]
        # The best number of pieces for a smooth curve grows with the fifth root of the rows.
        n_pieces = min(round(0.7 * self._total_rows**0.2), self._room // (2 * len(self.ranges)))
        if self._is_table and n_pieces > 1:
            knots = curves.quantile_knots(self.sample, self.ranges, n_pieces)
            smooth = self._judged(self.straight, curves=curves.pieces_of(knots))
            verdicts.append(self._with_needed_knots(knots, smooth))
        return min(verdicts, key=_loss)

    @cached_property
    def with_products(self) -> Verdict:
        additive = self.additive
        trial, guess = self._refitted(additive)
        search = ProductSearch(self.sample, self.ranges, self.indicators, trial.importance(guess))
        terms: list[Term] = []
        for _ in range(PRODUCT_ROUNDS):
            room = self._ramp_room - trial.feature_map.curves.size - len(terms)
            if not (more := search.more(trial, trial.misfit(guess), terms, room)):
                break
            terms += more
            del trial  # Only one trial's features are held at a time.
            trial = Trial(self.sample, replace(additive.feature_map, products=as_products(terms)))
            start = guess._replace(coef=np.insert(guess.coef, [-1] * len(more), 0, axis=1))
            guess = trial.fit(additive.ridge, start)
        return trial.judged(near=additive.ridge) if terms else additive

    @cached_property
    def curved(self) -> Verdict:
        """The best map of any kind."""
        ramps, bumps = self.with_products, self._with_bumps()
        both = self._judged(ramps, max(ramps.ridge, bumps.ridge), bumps=bumps.feature_map.bumps)
        return min(self.additive, ramps, bumps, both, key=_loss)

    @cached_property
    def roughly_curved(self) -> Verdict:
        """Nearly the same in a third of the time, since it tries only one set of bumps."""
        sample, ramps = self.sample, self.with_products
        importance, interest = self._guides(ramps)
        space = self._space.weighted(sample, importance, POWERS[1])
        bumps = space.bumps(sample, interest, min(FIRST_LANDMARKS, self._most_landmarks), NARROW)
        return min(self.additive, ramps, self._judged(ramps, bumps=bumps), key=_loss)

    @property
    def _space(self) -> Space:
        return Space.of(self.sample, self.ranges, self.indicators, ranks=self._is_table)

    @property
    def _most_landmarks(self) -> int:
        added = self.with_products.feature_map.n_features - self.sample.n_columns
        return min(self._room - added, self.sample.n_rows // 2)

    def _with_needed_knots(self, knots: curves.Knots, verdict: Verdict) -> Verdict:
        trial, guess = self._refitted(verdict)
        pieces = curves.pieces_of(curves.with_needed_knots(self.sample, knots, trial.misfit(guess)))
        del trial
        is_new = verdict.feature_map.curves.size < pieces.size <= self._ramp_room
        return self._judged(verdict, curves=pieces) if is_new else verdict

    def _with_bumps(self) -> Verdict:
        """The straight map and bumps, whose space, width and number are chosen in turn."""
        sample, ramps = self.sample, self.with_products
        importance, interest = self._guides(ramps)
        most, columns = self._most_landmarks, self._space
        count = min(FIRST_LANDMARKS, most)

        def placed(space: Space, width: float, count: int, like: Verdict) -> _Placed:
            bumps = space.bumps(sample, interest, count, width)
            return _Placed(self._judged(like, bumps=bumps), space, width)

        spaces = [columns.weighted(sample, importance, power) for power in POWERS]
        best = min((placed(space, NARROW, count, self.straight) for space in spaces), key=_loss)
        best = min(best, placed(best.space, WIDE, count, best.verdict), key=_loss)

        space = best.space.turned(Trial(sample, best.verdict.feature_map), best.verdict.guess)
        turned = placed(space, best.width, count, best.verdict)
        unseen = slice(int(sample.folds[0].sum()))  # The other folds' labels turned the space.
        if lead(turned.verdict.losses[unseen], best.verdict.losses[unseen]) > 1:
            best = turned
        # More landmarks are dear, and help only where the first ones are in the running.
        if most > 1.5 * count and best.loss < (self.straight.loss + ramps.loss) / 2:
            best = min(best, placed(best.space, best.width, most, best.verdict), key=_loss)
        return best.verdict

    def _guides(self, verdict: Verdict) -> tuple[Array, Array]:
        """Each column's importance, and how much each row should draw landmarks."""
        trial, guess = self._refitted(verdict)
        doubts, importance = trial.doubts(guess), trial.importance(guess)
        # Stretching the columns that fit these labels by chance would fool the held-out rows too.
        shuffled = np.random.default_rng(self.sample.seed).permutation(self.sample.codes)
        trial.sample = self.sample._replace(codes=shuffled)
        by_chance = trial.importance(trial.fit(verdict.ridge)).max()
        # The further the strongest column is above chance, the less the doubtful ones count.
        least = by_chance * min(2 * by_chance / (importance.max() or 1.0), 1)
        importance = np.maximum(importance - by_chance, 0) + least
        return importance, doubts + LEAST_INTEREST * doubts.mean() + 1e-9

    def _refitted(self, verdict: Verdict) -> tuple[Trial, Guess]:
        trial = Trial(self.sample, verdict.feature_map)
        return trial, trial.fit(verdict.ridge, verdict.guess)

    def _judged(self, like: Verdict, ridge: float | None = None, **changes: Any) -> Verdict:
        """A map with some changes, whose best ridge is likely to be near the old one."""
        trial = Trial(self.sample, replace(like.feature_map, **changes))
        return trial.judged(near=ridge or like.ridge)


def _loss(tried: Verdict | _Placed) -> float:
    return tried.loss
