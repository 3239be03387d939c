"""Ranks rows by margin: the given label's score, less that of the best other class."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from streamhs.data.block import Block
from streamhs.diagnostics.audit.judge import Judge
from streamhs.engine.job import Footprint, Job
from streamhs.model.linear import predicted_codes
from streamhs.support.types import Array

T = TypeVar("T", bound=tuple[Any, ...])

BYTES_PER_RANKED_ROW = 17
# Merging two lists copies and sorts them.
MERGE_COPIES = 6


def joined(parts: Iterable[T]) -> T:
    """Named tuples of columns, end to end."""
    first, *later = parts
    return type(first)(*map(np.concatenate, zip(first, *later, strict=True)))


def selected(columns: T, selection: Array | slice) -> T:
    return type(columns)(*(column[selection] for column in columns))


def margins_of(scores: Array, codes: Array) -> Array:
    """From (k, n) scores. A margin is negative where the model contradicts the label."""
    if len(scores) == 1:
        return np.asarray((2.0 * codes - 1) * scores[0])
    given, others = (codes, np.arange(len(codes))), scores.copy()
    others[given] = -np.inf
    return np.asarray(scores[given] - others.max(axis=0), np.float64)


class Ranked(NamedTuple):
    """Some rows. The lowest margin is the most suspect, and the earlier row breaks a tie."""

    margins: Array
    positions: Array
    is_contradicted: Array

    @classmethod
    def of(cls, block: Block, judge: Judge) -> Self:
        positions = block.position_array
        parts = [cls(np.zeros(0), positions[:0], np.zeros(0, bool))]
        for rows, scores in judge.score_tiles(block):
            codes = block.codes[rows]
            is_contradicted = predicted_codes(scores) != codes
            parts.append(cls(margins_of(scores, codes), positions[rows], is_contradicted))
        return joined(parts)

    def first(self, count: int) -> Self:
        rows = self
        if count < len(self.margins):
            rows = selected(self, self.margins <= np.partition(self.margins, count - 1)[count - 1])
        return selected(rows, np.lexsort((rows.positions, rows.margins))[:count])

    def after(self, margin: float, position: int) -> Self:
        later = np.where(self.margins == margin, self.positions > position, self.margins > margin)
        return selected(self, later)


@dataclass(frozen=True)
class LowestMargins(Job[Ranked]):
    """One page of the ranking."""

    judge: Judge
    count: int
    last: tuple[float, int] | None = None
    """The margin and position at which the page before ended."""

    def map(self, block: Block) -> Ranked:
        rows = Ranked.of(self.judge.unanswered(block), self.judge)
        return (rows if self.last is None else rows.after(*self.last)).first(self.count)

    def combine(self, earlier: Ranked, later: Ranked) -> Ranked:
        return joined((earlier, later)).first(self.count)

    def footprint(self, block_rows: int) -> Footprint:
        result = BYTES_PER_RANKED_ROW * self.count
        return Footprint(result, MERGE_COPIES * result)
