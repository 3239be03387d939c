"""Weighs two opinions on a label: the model's, and that of the rows nearest to it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from streamhs.data.block import Block
from streamhs.diagnostics.audit.flips import KnownFlips, TopScores, fit_flips
from streamhs.diagnostics.audit.judge import Judge
from streamhs.diagnostics.audit.ranking import joined, margins_of
from streamhs.diagnostics.audit.survey import Surveyed, bin_middles, products_per_pair
from streamhs.diagnostics.study import Study
from streamhs.engine.memory_plan import JOBS, wanted_threads
from streamhs.kernels.neighbours import Reference
from streamhs.model.linear import predicted_codes
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

KINDS = ("isolated", "clustered", "borderline")
ISOLATED, CLUSTERED, BORDERLINE = range(3)

# Fewer are asked where the sample has only a handful of rows for each class.
NEIGHBOURS, FEWEST_NEIGHBOURS = 20, 3
# The neighbours' part in the ranking. It decides among the rows that the model is equally sure of.
NEIGHBOURS_PART = 0.4
# A patch of wrong labels vouches for itself. So where the model gives a label less than about the
# first of these probabilities, its neighbours' labels fade to the second, which only breaks ties.
FADING_BELOW, FAINTEST_VOTE = 0.03, 1e-5
# In the ranking, the i-th nearest row has a vote of 1 / (i + this).
VOTE_DECAY = 5
# A label's record changes the belief in it by at most this factor, so it cannot bury a slip.
MOST_TRUST = 3
# Neighbours form a cluster if the model gives their support less than this chance.
CLUSTER_CHANCE = 1e-4
# A label is beyond overlap where the model finds it this much less likely than it is overall.
BEYOND_OVERLAP = 0.1
# A long list of suspects is compared with fewer rows, to stay near this many products.
MOST_PRODUCTS, FEWEST_REFERENCE_ROWS = 2**39, 4096
# The share of each kind is estimated from this many contradicted rows.
PROBED_ROWS = 2000
# So small a share of them in clusters hardly changes the floors.
FEW_CLUSTERED = 0.05
# With more lone labels beyond overlap than this for each estimated flip, no rates are given.
SURPRISES_PER_FLIP = 2
# A thread searches for this many rows at a time, with a table of distances of at most this size.
PART_ROWS, DISTANCE_BYTES = 512, 16 * MIB
EXAMINED_ROW_BYTES = 64


class Examined(NamedTuple):
    positions: Array
    codes: Array
    predictions: Array
    margins: Array
    flip_probabilities: Array
    kinds: Array
    support: Array
    suggestions: Array
    belief: Array
    """How likely the label is right, by both opinions and the label's record. It only ranks."""


class Totals(NamedTuple):
    """Estimates for all the rows."""

    kinds: Array
    """How many of the contradicted labels are of each kind."""
    flips: float
    rates: tuple[float | None, ...]
    plain_flips: float
    """Those of the flips that are among the isolated rows."""


class Examiner:
    """Holds a sample of the rows as neighbours, and a model of the flips fitted to the survey."""

    def __init__(self, study: Study, survey: Surveyed, lookups: int) -> None:
        self._judge, plan = Judge.of(study), study.passes.plan
        counts = np.array(study.passes.class_counts) + 0.5
        self._shares = counts / counts.sum()
        self._distance_bytes = min(plan.memory // 64, DISTANCE_BYTES)
        self.thread_bytes = 2 * self._distance_bytes
        affordable = int(JOBS * plan.memory) // self.thread_bytes
        self._threads = min(wanted_threads(study.passes.n_jobs), affordable)

        sample, top_scores = survey.sample, survey.top_scores
        rows, sizes = top_scores, np.ones(sample.n_rows)
        # A review takes away the plainest flips, by which a floor shows. Even without a pattern,
        # its answers tell how far a label is to be trusted against the scores.
        is_mended = self._judge.teacher is None and study.passes.dataset.corrections is not None
        self._calibrator = study.teacher if is_mended else None
        if len(counts) == 2 and not self._calibrator:
            codes, bins = survey.margin_counts.nonzero()
            rows = TopScores.of_margins(bin_middles()[bins], codes)
            sizes = survey.margin_counts[codes, bins]
        is_taught = self._judge.teacher is not None
        self.flips = (
            KnownFlips.of(len(counts)) if is_taught else fit_flips(rows, sizes, self._shares)
        )
        self._trust = _trust_by_label(top_scores, len(counts))

        size = MOST_PRODUCTS // (max(lookups, 1) * products_per_pair(study))
        plan.make_room()
        self._adopt_neighbours(sample, top_scores, max(size, FEWEST_REFERENCE_ROWS))
        plan.make_room()
        is_open = ~np.isin(sample.position_array, self._judge.answered)
        probed = np.flatnonzero((top_scores.predictions != sample.codes) & is_open)[:PROBED_ROWS]
        fitted, chances = self.flips, self._flips_in(top_scores)[probed] * (not is_taught)
        # The part of the floors that is due to clusters may be no flips at all. Without it,
        # more clusters stand out, so they are looked for once more.
        for _ in range(2):
            probe = self.examine(sample.take(probed))
            unclustered = partial(_unclustered_shares, probe.kinds, chances, len(counts))
            self.flips = fitted.scaled(unclustered(probe.codes))
            if np.count_nonzero(probe.kinds == CLUSTERED) <= FEW_CLUSTERED * len(probed):
                break

        chances = self._flips_by_answers(sample) if self._calibrator else self._flips_in(rows)
        flips = chances * sizes * unclustered(probe.codes)[rows.codes[0]]
        n_flips = float(flips.sum() / max(sizes.sum(), 1) * study.passes.n_rows)
        stands_for = survey.contradicted / max(len(probed), 1)
        kinds = np.bincount(probe.kinds if len(probed) else [BORDERLINE], minlength=len(KINDS))
        kinds = np.diff(np.rint(kinds.cumsum() / kinds.sum() * survey.contradicted), prepend=0)
        plain = stands_for * float(probe.flip_probabilities @ (probe.kinds == ISOLATED))

        is_known = self.flips.is_measurable & (unclustered(probe.predictions) > 0.5)
        # People err mostly on ambiguous rows, which no floor shows. A rate would be far too low.
        truth = self.flips.truth(top_scores)[0, probed]
        is_surprising = (truth < BEYOND_OVERLAP * self._shares[probe.codes]) & (probe.support < 0.5)
        is_known &= stands_for * is_surprising.sum() <= SURPRISES_PER_FLIP * (n_flips + 1)
        is_known &= survey.has_spread and not (study.may_hide_mistakes or self._calibrator)
        self.totals = Totals(
            kinds.astype(int), n_flips, _rates(rows, sizes, flips, is_known), plain
        )

    def examine(
        self, block: Block, advance: Callable[[int], None] = lambda _: None, threads: int = 0
    ) -> Examined:
        """`advance` is told how many more rows are done."""
        if not block.n_rows:
            nothing = np.zeros((self._judge.models.n_scores, 0)), np.zeros((0, self._count), int)
            return self._weighed(block, *nothing)
        nearest, parts = self._nearest(block, advance, threads or self._threads), []
        for rows, scores in self._judge.score_tiles(block):
            tile, found = block.cut(rows), nearest[rows]
            parts += [
                self._weighed(tile.cut(p), scores[:, p], found[p]) for p in _parts(tile.n_rows)
            ]
        return joined(parts)

    def _flips_in(self, rows: TopScores) -> Array:
        return self.flips.flip_probabilities(self.flips.truth(rows)[0], rows.codes[0])

    def _flips_by_answers(self, block: Block) -> Array:
        assert self._calibrator
        return 1 - self._calibrator.probabilities(block)[block.codes, np.arange(block.n_rows)]

    def _adopt_neighbours(self, sample: Block, top_scores: TopScores, size: int) -> None:
        neighbours = sample.cut(slice(size))
        self._reference, self._labels = Reference.of(neighbours.features), neighbours.codes
        self._order = np.argsort(neighbours.position_array)
        self._rising_positions = neighbours.position_array[self._order]
        # Each neighbour's likely classes, to tell what support the model itself expects.
        self._likely_codes = top_scores.codes.T[:size].copy()
        self._likely_shares = self.flips.truth(top_scores).T[:size].astype(np.float32)
        typical_class = np.median(np.bincount(self._labels)[self._labels])
        count = int(np.clip(typical_class // 2, FEWEST_NEIGHBOURS, NEIGHBOURS))
        self._count = max(min(count, neighbours.n_rows - 1), 1)

    def _weighed(self, block: Block, scores: Array, nearest: Array) -> Examined:
        codes, top_scores = block.codes, TopScores.of(scores, block.codes)
        truth, predictions = self.flips.truth(top_scores), predicted_codes(scores)
        votes = self._labels[nearest] == top_scores.codes[:, :, None]
        supporters = votes[0].sum(axis=1) * (len(self._labels) > 1)
        support = supporters / self._count

        is_label = self._likely_codes[nearest] == codes[:, None, None]
        nearby_truth = (self._likely_shares[nearest] * is_label).sum(axis=2)
        expected = self.flips.label_probabilities(nearby_truth.mean(axis=1), codes).clip(0, 1)
        chance = bdtrc(supporters - 1, self._count, expected)
        is_shared = (predictions != codes) & (support >= 0.5)
        flips = self.flips.flip_probabilities(truth[0], codes)
        if self._calibrator:
            flips = self._flips_by_answers(block).astype(float)
        if self._judge.teacher:  # It knows which clusters are mistakes, so it needs no neighbours.
            is_clustered, beliefs, belief = is_shared, truth, truth[0]
        else:
            is_clustered = is_shared & (chance < CLUSTER_CHANCE)
            flips = flips * ~is_clustered
            weights = 1 / (np.arange(self._count) + VOTE_DECAY)
            weights /= weights.sum()
            beliefs = _blended(truth, votes @ weights)
            # A neighbour's label may be wrong too, so the model casts at least half of its vote.
            part = truth[0] / (truth[0] + FADING_BELOW) / 2 + FAINTEST_VOTE
            nearby = part * (votes[0] @ weights) + (1 - part) * (nearby_truth @ weights)
            belief = _blended(truth[0], nearby) * self._trust[codes]
        kinds = np.select([is_clustered, flips >= 0.5], [CLUSTERED, ISOLATED], BORDERLINE)
        return Examined(
            *(block.position_array, codes, predictions.astype(codes.dtype)),
            *(margins_of(scores, codes), flips, kinds.astype(np.uint8), support),
            *(top_scores.best_rival(beliefs), belief),
        )

    def _nearest(self, block: Block, advance: Callable[[int], None], threads: int) -> Array:
        positions = block.position_array
        places = np.searchsorted(self._rising_positions, positions).clip(max=len(self._order) - 1)
        own = np.where(self._rising_positions[places] == positions, self._order[places], -1)

        def search(part: slice) -> Array:
            rows = block.features.cut(part)
            found = self._reference.nearest(rows, own[part], self._count, self._distance_bytes)
            advance(len(found))
            return found

        with ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(search, _parts(block.n_rows))))


def _parts(n_rows: int) -> list[slice]:
    return [slice(start, start + PART_ROWS) for start in range(0, n_rows, PART_ROWS)]


def _blended(models: Array, neighbours: Array) -> Array:
    return (1 - NEIGHBOURS_PART) * models + NEIGHBOURS_PART * neighbours


def _trust_by_label(sample: TopScores, n_classes: int) -> Array:
    """A factor on the belief in each label. A typical label has 1.

    It is how much more often the label is given to rows predicted as its class than to others.
    A label that people or rules fall back on when unsure says less than one given with care.
    Of two labels, it would tell little but which is the rarer.
    """
    if n_classes == 2:
        return np.ones(2)
    codes, predictions = sample.codes[0], sample.predictions
    given, predicted, both = (
        np.bincount(each, minlength=n_classes)
        for each in (codes, predictions, codes[codes == predictions])
    )
    at_home = (both + 0.5) / (predicted + 1)
    elsewhere = (given - both + 0.5) / (len(codes) - predicted + 1)
    logs = np.log(at_home / elsewhere)
    return np.asarray(np.exp(logs - logs[codes].mean()).clip(1 / MOST_TRUST, MOST_TRUST))


def _unclustered_shares(kinds: Array, chances: Array, n_classes: int, classes: Array) -> Array:
    """Of each class's apparent flips. With few rows to go by, it is near 1."""
    outside = np.bincount(classes, chances * (kinds != CLUSTERED), n_classes)
    return np.asarray((outside + 1) / (np.bincount(classes, chances, n_classes) + 1))


def _rates(
    rows: TopScores, sizes: Array, flips: Array, is_known: Array
) -> tuple[float | None, ...]:
    """A flip is charged to the class that the model likes best beside the label."""
    lost = np.bincount(rows.best_rival(rows.scores), flips, len(is_known))
    true_rows = np.bincount(rows.codes[0], sizes - flips, len(is_known)) + lost
    rates = zip((lost / np.maximum(true_rows, 1)).tolist(), is_known, strict=True)
    return tuple(rate if known else None for rate, known in rates)
