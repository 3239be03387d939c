"""Gives each row the key and the age by which it is held out. See `sampling/held_out.py`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block, Positions
from streamhs.data.dataset import Dataset
from streamhs.data.groups import BadValueError, RoleColumn, group_keys
from streamhs.data.reader import rows_of
from streamhs.data.row_hashes import row_hashes
from streamhs.data.times import Timeline
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.support.types import Array


class GroupAges(NamedTuple):
    """A group is as old as its first row, so that it can stay together."""

    keys: Array
    """Sorted."""
    ages: Array

    def at(self, keys: Array) -> Array:
        return np.asarray(self.ages[np.searchsorted(self.keys, keys)])


class HeldColumns(dict[str, Array]):
    """The keys and the ages of all the rows, since text is slow to read in every pass."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # It stays in the process that budgeted for it.


@dataclass(frozen=True)
class Splitting:
    groups: RoleColumn | None = None
    times: RoleColumn | None = None
    timeline: Timeline | None = None
    group_ages: GroupAges | None = None
    held: HeldColumns | None = None
    checksum: int = 0
    """Of all the keys and ages that the columns give."""
    chance_repeats: Array | None = None
    """If the data holds copies: the hashes of those repeated rows that are none."""
    sample_draws: Array | None = None
    """The sorted draws of a sample's rows, once that was searched for copies."""

    @property
    def is_by_position(self) -> bool:
        return not (self.groups or self.times) and self.chance_repeats is None

    def keyed(self, block: Block, dataset: Dataset) -> Block:
        """The same rows with their keys and ages. They lie within one span."""
        if self.groups or self.times:
            return block._replace(**self.columns_at(block.positions, dataset))  # type: ignore[arg-type]
        return (
            block
            if self.chance_repeats is None
            else block._replace(keys=self.copy_keys(block, dataset))
        )

    def copy_keys(self, block: Block, dataset: Dataset) -> Array:
        assert self.chance_repeats is not None
        hashes = row_hashes(as_stored(block.features, dataset))
        return np.where(np.isin(hashes, self.chance_repeats), block.position_array, hashes)

    def columns_at(self, wanted: Positions, dataset: Dataset) -> dict[str, Array]:
        """Those of a block's `keys` and `ages` that the groups and times give."""
        if self.held:
            index = slice(wanted.start, wanted.stop) if isinstance(wanted, range) else wanted
            return {name: values[index] for name, values in self.held.items()}
        found = {}
        if self.groups:
            with explained(self.groups, wanted, dataset):
                found["keys"] = group_keys(rows_of(self.groups.reader, wanted))
        if self.group_ages:
            found["ages"] = self.group_ages.at(found["keys"])
        elif self.times and self.timeline:
            with explained(self.times, wanted, dataset):
                found["ages"] = self.timeline.ages(rows_of(self.times.reader, wanted))
        return found


def as_stored(features: Matrix, dataset: Dataset) -> Matrix:
    """With the data's own column numbers, so that to skip empty columns changes no hash."""
    if dataset.columns is None or not isinstance(features, CsrMatrix):
        return features
    return features.renumbered(dataset.columns.astype(np.int32), dataset.features.shape[1])


@contextmanager
def explained(column: RoleColumn, positions: Positions, dataset: Dataset) -> Iterator[None]:
    """Names the row of a bad value among those at `positions`."""
    try:
        yield
    except BadValueError as error:
        index, fault = error.args
        raise column.refusal(dataset, int(positions[index]), fault) from None
