"""A model that learns by steps. Lanes step side by side from one learner, and are then merged."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.model.linear import Linear
from streamhs.sampling.frame import Frame
from streamhs.support.types import Array


@dataclass(frozen=True)
class Learner(ABC):
    """Only the copy that a lane has is ever changed in place."""

    frame: Frame
    q: float
    ridge: float

    @property
    @abstractmethod
    def linear(self) -> Linear: ...

    @abstractmethod
    def batch(self, rows: Block, index: Array) -> Block:
        """Some rows, as `step` takes them."""

    @abstractmethod
    def in_lane(self, lanes: int, wave_rows: int) -> Self:
        """A copy for one of this many lanes, which have `wave_rows` among them."""

    @abstractmethod
    def step(self, batch: Block, shifts: Array, n_rows: float) -> Self:
        """Learn from a few of `n_rows` rows, with `shifts` added to their scores."""

    @abstractmethod
    def sums(self, before: Self, n_rows: int, lanes: int, wave_rows: int) -> tuple[Any, ...]:
        """What a lane of `n_rows` has learned since `before`, as terms that add up over lanes."""

    @abstractmethod
    def merged(self, sums: tuple[Any, ...]) -> Self:
        """The learner after a wave whose lanes' `sums` have this total."""

    @abstractmethod
    def with_ridge(self, ridge: float, n_rows: float) -> Self:
        """About what another ridge would have led to."""

    @abstractmethod
    def faded(self, factor: float) -> Self:
        """As if the rows so far counted this much."""

    def in_next_epoch(self) -> Self:
        return self

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.stored() if isinstance(part, np.ndarray))

    def stored(self) -> tuple[Any, ...]:
        """For a journal. The frame is not saved, since it follows from the pilot."""
        return tuple(getattr(self, field.name) for field in fields(self)[1:])

    def restored(self, values: Any) -> Self:
        return replace(self, **{f.name: v for f, v in zip(fields(self)[1:], values, strict=True)})
