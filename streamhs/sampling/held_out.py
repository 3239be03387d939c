"""Rows that are kept from training: some choose among models, and others report on the winner.

The winner's error on the rows that chose it is too hopeful, so no row does both. Every split
goes by the rows' `draws`: a hash of each one's key, or its age where there is a time column. So
rows with one key stay together, and the latest rows are held out first.
"""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.draws import bucket_draws, uniforms
from streamhs.support.types import Array

# No class gives up more than this share of its rows to the report.
LARGEST_SHARE = 1 / 8
# Each class gets at least this part of an even split of the reporting rows, if it has them.
RARE_CLASS_PART = 1 / 8
# Small data is cut into this many parts, and as many take a turn as give this many rows.
OUTER_FOLDS = 5
ENOUGH_TO_REPORT = 1000
# The same for the folds that choose among models.
INNER_FOLDS = 3
ENOUGH_TO_CHOOSE = 10_000
# Large data holds out at least this many of a sample's groups or times, if it can spare them.
ENOUGH_UNITS = 128


class Role(IntEnum):
    REPORTING = 0
    CHOOSING = 1
    TRAINING = 2


class HeldOut(NamedTuple):
    """Gives each row a role by its draw, so that every process knows it."""

    reporting: Array
    """(K,) the share of each class's rows."""
    choosing: Array
    seed: int
    kept: float = 1.0
    """The share of the held-out rows that there is room for, where groups or times are large."""

    @classmethod
    def of(cls, class_counts: tuple[int, ...], reporting: int, choosing: float, seed: int) -> Self:
        """About `reporting` rows, with extra from rare classes, and the share `choosing` of all."""
        counts = np.maximum(class_counts, 1)
        shares = reporting * np.maximum(1 / counts.sum(), RARE_CLASS_PART / len(counts) / counts)
        # A class keeps its only row, unless such rows are so many that the report would miss them.
        can_spare = (counts > 1) | ((counts == 1).sum() >= counts.sum() / 1000)
        return cls(np.minimum(shares, LARGEST_SHARE) * can_spare, choosing * can_spare, seed)

    def for_keys(self, passes: Passes) -> Self:
        """Where rows have keys: one share for all classes, which takes enough whole groups."""
        splitting = passes.pipeline.splitting
        if splitting is None or splitting.is_by_position or splitting.sample_draws is None:
            return self
        sample, shares = splitting.sample_draws, np.array(passes.class_counts) / passes.n_rows
        levels, wanted = np.unique(sample), float(shares @ self.reporting)
        fewest = min(ENOUGH_UNITS, max(round(len(levels) * LARGEST_SHARE), 2))
        counts = [round(len(levels) * share) for share in (wanted, shares @ self.choosing)]
        ends = np.cumsum(np.clip(counts, min(fewest, len(levels) // 3), len(levels) // 3))
        low, high = (np.full(len(shares), levels[max(end - 1, 0)]) for end in ends)
        found = max(float(np.mean(sample <= low[0])), low[0])
        # An age may be 0, and a share of 0 could not be undone by a weight.
        return type(self)(low + 1e-12, high - low, self.seed, min(wanted / found, 1.0))

    def roles(self, block: Block) -> Array:
        """A `Role` for each row, as uint8."""
        limits = self.reporting, self.reporting + self.choosing
        if block.ages is None:
            return bucket_draws(block.split_keys, block.codes, *limits, self.seed)
        return np.add(*(block.ages > limit[block.codes] for limit in limits), dtype=np.uint8)

    def has_room_for(self, positions: Array) -> Array:
        """A mask of the rows that are kept, if they are held out."""
        return uniforms(positions, self.seed + 3) <= self.kept

    def kept_of(self, block: Block, is_held: Array) -> Block:
        """Those of these held-out rows that there is room for, weighted to stand for them all."""
        if self.kept == 1:
            return block.take(is_held)
        rows = block.take(is_held & self.has_room_for(block.position_array))
        return rows.scaled(np.full(rows.n_rows, 1 / self.kept))

    def standing_for_all(self, rows: Block, role: Role = Role.REPORTING) -> Block:
        """Rows of a held-out role, weighted to undo the extra share of rare classes."""
        shares = (self.reporting if role == Role.REPORTING else self.choosing)[rows.codes]
        return rows.scaled(shares.min(initial=1) / shares)


def draws(rows: Block, seed: int) -> Array:
    """For each row a number from 0 to 1. Those with the lowest are the first to be held out."""
    return uniforms(rows.split_keys, seed) if rows.ages is None else rows.ages.astype(float)


def choosing_folds(rows: Block, seed: int, all_of_them: bool = False) -> list[Array]:
    """Masks of as many folds as it takes to hold out enough rows. Each has its share of a class."""
    if _has_times(rows):
        return [_latest(rows, 1 / INNER_FOLDS)]
    firsts, index = _units(rows, seed + 1)
    fold_of = np.empty(len(firsts), int)
    fold_of[np.argsort(rows.codes[firsts], kind="stable")] = np.arange(len(firsts)) % INNER_FOLDS
    turns = INNER_FOLDS if all_of_them else -(-INNER_FOLDS * ENOUGH_TO_CHOOSE // len(firsts))
    return [fold_of[index] == k for k in range(min(turns, INNER_FOLDS, len(firsts)))]


def reporting_folds(rows: Block, seed: int) -> list[Array]:
    """Masks of the folds that report on small data. Each needs a whole search on the other rows.

    They ignore the classes. Otherwise a chance excess of one class would be in every fold, and a
    model that predicts it would seem to have learned something.
    """
    if _has_times(rows):
        return [_latest(rows, 1 / OUTER_FOLDS)]
    firsts, index = _units(rows, seed)
    folds = min(OUTER_FOLDS, len(firsts))
    turns = min(-(-OUTER_FOLDS * ENOUGH_TO_REPORT // len(firsts)), folds)
    return [index * folds // len(firsts) == k for k in range(turns)]


def _has_times(rows: Block) -> bool:
    return rows.ages is not None and len(np.unique(rows.ages[rows.weights > 0])) > 1


def _latest(rows: Block, share: float) -> Array:
    """A mask of up to this share of the rows, or else of the latest time."""
    assert rows.ages is not None
    ages = rows.ages[rows.weights > 0]
    is_later = rows.ages < np.quantile(ages, share, method="higher")
    return np.asarray(is_later | (rows.ages <= ages.min()))


def _units(rows: Block, seed: int) -> tuple[Array, Array]:
    """The first row of each key, in the order of their draws, and each row's index among those."""
    keys, firsts, index = np.unique(rows.split_keys, return_index=True, return_inverse=True)
    order = np.argsort(uniforms(keys, seed), kind="stable")
    return firsts[order], np.argsort(order)[index]
