"""The jobs that copy or check rows, with no mathematics in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from crc32c import crc32c

from streamhs.data.block import Block
from streamhs.engine.job import Job, TrainingJob
from streamhs.model.linear import Linear
from streamhs.support.types import Array


def block_scores(linear: Linear, block: Block) -> Array:
    return linear.scores(block.features)


def checked_copy(block: Block) -> Block:
    """A copy lets go of the mapped file."""
    block.features.require_finite()
    return Block.joined([block])


@dataclass(frozen=True)
class Gather(TrainingJob[Block]):
    """Every row that the pass reads, as one block."""

    key = ("Gather",)

    def map(self, block: Block) -> list[Block]:
        return [checked_copy(block)]

    def finish(self, combined: list[Block]) -> Block:
        return Block.joined(combined)

    def stored(self, result: Block) -> tuple[Any, ...]:
        return result.stored()

    def restored(self, fields: Sequence[Any]) -> Block:
        return Block.restored(fields)


@dataclass(frozen=True)
class Checksum(Job[int]):
    """A number that depends on every feature and label."""

    def map(self, block: Block) -> int:
        values = block.features.to_array()
        return crc32c(block.codes.tobytes(), crc32c(values.view("u1").data))

    def combine(self, earlier: int, later: int) -> int:
        return crc32c(earlier.to_bytes(4) + later.to_bytes(4))
