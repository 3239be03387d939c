"""The jobs that copy, check or count rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from crc32c import crc32c

from streamhs.data.block import Block
from streamhs.data.weights import WeightSums
from streamhs.engine.job import Job, TrainingJob
from streamhs.model.linear import Linear
from streamhs.support.types import Array


def block_scores(linear: Linear, block: Block) -> Array:
    return linear.scores(block.features)


@dataclass(frozen=True)
class Gather(TrainingJob[Block]):
    """Every row that the pass reads, as one block."""

    copies: bool = True
    """Whether each block is copied at once, which lets go of its mapped file."""
    key, only_joins = ("Gather",), True

    def map(self, block: Block) -> list[Block]:
        block.features.require_finite()
        return [Block.joined([block]) if self.copies else block]

    def finish(self, combined: list[Block]) -> Block:
        return Block.joined(combined)

    def stored(self, result: Block) -> tuple[Any, ...]:
        return result.stored()

    def restored(self, fields: Sequence[Any]) -> Block:
        return Block.restored(fields)


@dataclass(frozen=True)
class Checksum(Job[int]):
    """A number that depends on every feature, label and weight."""

    def map(self, block: Block) -> int:
        stored, checksum = block.features.stored(), 0
        for values in stored if isinstance(stored, tuple) else [stored]:
            checksum = crc32c(np.atleast_1d(values).view("u1").data, checksum)
        weights = b"" if block.user_weights is None else block.user_weights.tobytes()
        return crc32c(block.codes.tobytes() + weights, checksum)

    def combine(self, earlier: int, later: int) -> int:
        return crc32c(earlier.to_bytes(4) + later.to_bytes(4))


@dataclass(frozen=True)
class SumWeights(Job[WeightSums]):
    n_classes: int

    def map(self, block: Block) -> WeightSums:
        return WeightSums.of(block, self.n_classes)

    def combine(self, earlier: WeightSums, later: WeightSums) -> WeightSums:
        return earlier.merged(later)
