"""The jobs that move rows about, with no mathematics in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from crc32c import crc32c

from streamhs.data.block import Block
from streamhs.data.labels import Census
from streamhs.engine.job import Job, scores_of
from streamhs.kernels.tiles import working_dtype
from streamhs.model.fitted import Halfspace
from streamhs.support.types import Array

R = TypeVar("R")


def require_finite(block: Block) -> None:
    """A score with weights of 0 is NaN just when a feature is not finite, and is quick to get."""
    zeros = np.zeros(block.features.shape[1])
    scores_of(block, Halfspace(zeros, 0.0, zeros.astype(working_dtype(block.features.dtype))))


@dataclass(frozen=True)
class CountLabels(Job[Census]):
    def map(self, block: Block) -> Census:
        return Census.of(block.codes, block.positions[0])

    def combine(self, earlier: Census, later: Census) -> Census:
        return earlier.merged(later)


@dataclass(frozen=True)
class Gather(Job[Block]):
    """Every row that the pass reads, as one block."""

    def map(self, block: Block) -> list[Block]:
        require_finite(block)
        # A copy lets go of the mapped file.
        return [block._replace(features=block.features.copy())]

    def combine(self, earlier: list[Block], later: list[Block]) -> list[Block]:
        return earlier + later

    def finish(self, combined: list[Block]) -> Block:
        return Block.joined(combined)

    def restore(self, fields: Sequence[Any]) -> Block:
        return Block(*fields)


@dataclass(frozen=True)
class InOrder(Job[list[R]]):
    """Another job's result for each block, uncombined."""

    job: Job[R]

    def map(self, block: Block) -> list[R]:
        return [self.job.map(block)]

    def combine(self, earlier: list[R], later: list[R]) -> list[R]:
        return earlier + later


@dataclass(frozen=True)
class Score(Job[Array]):
    """Each row's score, to be streamed."""

    halfspace: Halfspace

    def map(self, block: Block) -> Array:
        return np.asarray(scores_of(block, self.halfspace)[0])


@dataclass(frozen=True)
class Checksum(Job[int]):
    """A number that depends on every feature and label."""

    def map(self, block: Block) -> int:
        return crc32c(block.codes.tobytes(), crc32c(block.features.view(np.uint8).data))

    def combine(self, earlier: int, later: int) -> int:
        return crc32c(earlier.to_bytes(4) + later.to_bytes(4))
