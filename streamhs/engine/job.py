"""What a pass does with each block."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from streamhs.data.block import Block

R = TypeVar("R")
T = TypeVar("T", bound=tuple[Any, ...])


class Footprint(NamedTuple):
    """A job's bytes, beyond a block and the few numbers for each row that every job may use.

    Rows that a job keeps are not counted here: it is given a share of the budget for them.
    """

    result: int = 0
    """Of one partial result."""
    scratch: int = 0
    """Of what it holds only while it maps a block."""
    extra_share: float = 0.0
    """A share of the budget that its caller leaves free for it, beyond the usual one."""


class Job(ABC, Generic[R]):
    """Maps each block to a result of bounded size, and combines results associatively.

    A job is a frozen dataclass of plain values, since it is sent to workers.
    """

    only_joins: ClassVar[bool] = False
    """Whether combining results leaves them as large, so that workers would do it in vain."""

    @abstractmethod
    def map(self, block: Any) -> Any: ...

    def combine(self, earlier: Any, later: Any) -> Any:
        """It must change neither argument: a cluster may use them again."""
        return earlier + later

    def add(self, total: Any, later: Any) -> Any:
        """Like `combine`, but free to accumulate in `total`."""
        return self.combine(total, later)

    def finish(self, combined: Any) -> R:
        return combined  # type: ignore[no-any-return]

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint()


class LaneJob(Job[R]):
    """Every lane of a wave starts from the job's state, and their results make the next state."""

    @property
    @abstractmethod
    def state(self) -> Any:
        """All that changes from one wave to the next."""

    @abstractmethod
    def with_state(self, state: Any) -> Self:
        """With None, it is only the part that stays the same, which is sent to workers once."""

    @abstractmethod
    def for_wave(self, lanes: int, n_rows: int, leg_bytes: int) -> Self:
        """For a wave of this size, whose blocks have up to `leg_bytes`."""

    @abstractmethod
    def map_lane(self, blocks: Iterable[Block]) -> Any: ...

    @abstractmethod
    def after(self, combined: Any) -> Self:
        """With the state that a wave leads to."""

    @abstractmethod
    def kept(self, combined: Any) -> list[Any]:
        """What the caller gets of a wave or a lane, beside the state."""

    @abstractmethod
    def without_kept(self, result: Any) -> Any:
        """The part of a result that makes the next state."""

    def map(self, block: Block) -> Any:
        return self.map_lane([block])


class TrainingJob(Job[R]):
    """A job whose result can be kept in a journal."""

    @property
    @abstractmethod
    def key(self) -> tuple[Any, ...]:
        """A name and all the values that decide the result. Changing it outdates checkpoints."""

    def stored(self, result: R) -> Any:
        """The result as nested tuples of arrays and numbers."""
        return result

    @abstractmethod
    def restored(self, fields: Sequence[Any]) -> R:
        """The reverse of `stored`."""


class Summing(TrainingJob[R]):
    """A job whose result is a named tuple of sums."""

    sums: ClassVar[Callable[..., Any]]

    def combine(self, earlier: Any, later: Any) -> Any:
        return added(earlier, later)

    def add(self, total: Any, later: Any) -> Any:
        return accumulated(total, later)

    def restored(self, fields: Sequence[Any]) -> R:
        return type(self).sums(*fields)  # type: ignore[no-any-return]


def added(earlier: T, later: T) -> T:
    """Two named tuples, added field by field."""
    return type(earlier)(*map(operator.add, earlier, later))


def accumulated(total: T, later: T) -> T:
    """The same, with the arrays added in place in `total`."""
    return type(total)(*map(operator.iadd, total, later))


@dataclass(frozen=True)
class Together(TrainingJob[tuple[Any, ...]]):
    """Several jobs on one reading of the data. It can be journaled if they all can."""

    jobs: tuple[Any, ...]

    def map(self, block: Block) -> tuple[Any, ...]:
        return tuple(job.map(block) for job in self.jobs)

    def combine(self, earlier: Any, later: Any) -> tuple[Any, ...]:
        return self._each("combine", earlier, later)

    def add(self, total: Any, later: Any) -> tuple[Any, ...]:
        return self._each("add", total, later)

    def finish(self, combined: Any) -> tuple[Any, ...]:
        return self._each("finish", combined)

    def footprint(self, block_rows: int) -> Footprint:
        footprints = (job.footprint(block_rows) for job in self.jobs)
        results, scratches, extra_shares = zip(*footprints, strict=True)
        return Footprint(sum(results), max(scratches), max(extra_shares))

    @property
    def key(self) -> tuple[Any, ...]:
        return "Together", tuple(job.key for job in self.jobs)

    def stored(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._each("stored", result)

    def restored(self, fields: Sequence[Any]) -> tuple[Any, ...]:
        return self._each("restored", fields)

    def _each(self, method: str, *results: Sequence[Any]) -> tuple[Any, ...]:
        calls = zip(self.jobs, *results, strict=True)
        return tuple(getattr(job, method)(*parts) for job, *parts in calls)


@dataclass(frozen=True)
class EachBlock(Job[list[R]]):
    """A function's value for each block, in order."""

    function: Callable[[Block], R]
    scratch: int = 0
    only_joins = True

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint(scratch=self.scratch)

    def map(self, block: Block) -> list[R]:
        return [self.function(block)]
