"""The working set: the rows near the boundary, kept in memory so that band rounds read nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.data.source import Array
from streamhs.engine.job import Job, scores_of
from streamhs.model import Halfspace
from streamhs.solvers.auto.selection import Mistakes
from streamhs.solvers.sums import HeldOut


class Piece(NamedTuple):
    rows: Block
    distances: Array


@dataclass(frozen=True)
class Collect(Job[Piece]):
    """The rows within `radius` of the boundary. Of more than `capacity`, the nearest are kept."""

    halfspace: Halfspace
    radius: float
    capacity: int

    def map(self, block: Block) -> list[Piece]:
        distances = np.abs(scores_of(block, self.halfspace)[0])
        near = np.flatnonzero(distances < self.radius)
        return self._trimmed([Piece(block.take(near), distances[near])])

    def combine(self, earlier: list[Piece], later: list[Piece]) -> list[Piece]:
        return self._trimmed(earlier + later)

    def finish(self, combined: list[Piece]) -> Piece:
        distances = np.concatenate([piece.distances for piece in combined])
        return Piece(Block.joined([piece.rows for piece in combined]), distances)

    def restore(self, fields: Sequence[Any]) -> Piece:
        return Piece(Block(*fields[0]), fields[1])

    def _trimmed(self, pieces: list[Piece]) -> list[Piece]:
        sizes = [len(piece.distances) for piece in pieces]
        if sum(sizes) <= self.capacity:
            return pieces
        # Pieces are in row order, so a stable sort breaks ties by position.
        order = np.argsort(np.concatenate([piece.distances for piece in pieces]), kind="stable")
        kept = np.zeros(len(order), bool)
        kept[order[: self.capacity]] = True
        masks = np.split(kept, np.cumsum(sizes)[:-1])
        return [Piece(p.rows.take(m), p.distances[m]) for p, m in zip(pieces, masks, strict=True)]


@dataclass(frozen=True)
class Judge(Job[Mistakes]):
    """The mistakes of several halfspaces on the held-out rows."""

    halfspaces: tuple[Halfspace, ...]
    held_out: HeldOut

    def map(self, block: Block) -> Mistakes:
        unseen = block.take(self.held_out.mask(block))
        return Mistakes.of(scores_of(unseen, *self.halfspaces), unseen.codes, unseen.row_weights)

    def restore(self, fields: Sequence[Any]) -> Mistakes:
        return Mistakes(*fields)
