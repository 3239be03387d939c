"""What a pass does with each block."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.tiles import score_rows
from streamhs.model.fitted import Halfspace
from streamhs.support.types import Array

R = TypeVar("R")
T = TypeVar("T")


class Job(ABC, Generic[R]):
    """Maps each block to a result of bounded size, and combines results associatively.

    A job is a frozen dataclass of plain values: it is sent to workers, and its fields name its
    result in a checkpoint.
    """

    @abstractmethod
    def map(self, block: Block) -> Any: ...

    def combine(self, earlier: Any, later: Any) -> Any:
        """By default, results are named tuples of sums."""
        return type(earlier)(*(a + b for a, b in zip(earlier, later, strict=True)))

    def finish(self, combined: Any) -> R:
        return combined  # type: ignore[no-any-return]

    def restore(self, fields: Sequence[Any]) -> R:
        """The result with these fields, as a checkpoint gives them back."""
        raise TypeError(f"{type(self).__name__} is not a training job, and is never restored")


@dataclass(frozen=True)
class Together(Job[tuple[Any, ...]]):
    """Several jobs on one reading of the data."""

    jobs: tuple[Job[Any], ...]

    def map(self, block: Block) -> tuple[Any, ...]:
        return tuple(job.map(block) for job in self.jobs)

    def combine(self, earlier: Any, later: Any) -> tuple[Any, ...]:
        return tuple(job.combine(a, b) for job, a, b in zip(self.jobs, earlier, later, strict=True))

    def finish(self, combined: Any) -> tuple[Any, ...]:
        return tuple(job.finish(part) for job, part in zip(self.jobs, combined, strict=True))

    def restore(self, fields: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(job.restore(part) for job, part in zip(self.jobs, fields, strict=True))


class NotFiniteError(Exception):
    """A block's sums are NaN or infinite. The pass then finds the value and tells the user."""


def finite(values: T) -> T:
    """Any bad feature spoils its row's score, so checking sums checks the data at no cost."""
    if not np.isfinite(values).all():  # type: ignore[call-overload]
        raise NotFiniteError
    return values


def scores_of(block: Block, *halfspaces: Halfspace) -> Array:
    """The (k, n) scores of a block under k halfspaces with one centre."""
    weights = np.array([halfspace.weights for halfspace in halfspaces])
    offsets = np.array([halfspace.offset for halfspace in halfspaces])
    return finite(score_rows(block.features, halfspaces[0].centre, weights, offsets))
