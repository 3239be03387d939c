"""Rows that are kept from training: some choose among models, and others report on the winner.

The winner's error on the rows that chose it is too hopeful, so no row does both.
"""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.draws import bucket_draws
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


class Role(IntEnum):
    REPORTING = 0
    CHOOSING = 1
    TRAINING = 2


class HeldOut(NamedTuple):
    """Gives each row a role by a hash of its position, so that every process knows it."""

    reporting: Array
    """(K,) the share of each class's rows."""
    choosing: Array
    seed: int

    @classmethod
    def of(cls, class_counts: tuple[int, ...], reporting: int, choosing: float, seed: int) -> Self:
        """About `reporting` rows, with extra from rare classes, and the share `choosing` of all."""
        counts = np.maximum(class_counts, 1)
        shares = reporting * np.maximum(1 / counts.sum(), RARE_CLASS_PART / len(counts) / counts)
        # A class keeps its only row, unless such rows are so many that the report would miss them.
        can_spare = (counts > 1) | ((counts == 1).sum() >= counts.sum() / 1000)
        return cls(np.minimum(shares, LARGEST_SHARE) * can_spare, choosing * can_spare, seed)

    def roles(self, block: Block) -> Array:
        """A `Role` for each row, as uint8."""
        limits = self.reporting, self.reporting + self.choosing
        return bucket_draws(block.position_array, block.codes, *limits, self.seed)

    def standing_for_all(self, rows: Block, role: Role = Role.REPORTING) -> Block:
        """Rows of a held-out role, weighted to undo the extra share of rare classes."""
        shares = (self.reporting if role == Role.REPORTING else self.choosing)[rows.codes]
        return rows.scaled(shares.min(initial=1) / shares)


def stratified_folds(codes: Array, folds: int, seed: int) -> list[Array]:
    """Masks of random folds to choose with, each with its share of every class."""
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    fold_of = np.empty(len(codes), int)
    fold_of[shuffled[np.argsort(codes[shuffled], kind="stable")]] = np.arange(len(codes)) % folds
    return [fold_of == k for k in range(min(folds, len(codes)))]


def choosing_folds(codes: Array, seed: int, all_of_them: bool = False) -> list[Array]:
    """Masks of as many stratified folds as it takes to hold out enough rows."""
    turns = INNER_FOLDS if all_of_them else -(-INNER_FOLDS * ENOUGH_TO_CHOOSE // len(codes))
    return stratified_folds(codes, INNER_FOLDS, seed)[:turns]


def reporting_folds(n_rows: int, seed: int) -> list[Array]:
    """Masks of the folds that report on small data. Each needs a whole search on the other rows.

    They ignore the classes. Otherwise a chance excess of one class would be in every fold, and a
    model that predicts it would seem to have learned something.
    """
    turns = min(-(-OUTER_FOLDS * ENOUGH_TO_REPORT // n_rows), OUTER_FOLDS)
    return stratified_folds(np.zeros(n_rows, int), OUTER_FOLDS, seed)[:turns]
