"""Decides which rows stay together when some are held out: groups, equal times and copies."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from crc32c import crc32c

from streamhs.data.block import Block
from streamhs.data.dataset import Dataset
from streamhs.data.groups import RoleColumn, distinct
from streamhs.data.pipeline import Pipeline
from streamhs.data.reader import Reader, scattered_rows
from streamhs.data.splitting import GroupAges, HeldColumns, Splitting, as_stored, explained
from streamhs.data.times import Timeline, has_plain_order, in_natural_order
from streamhs.engine.gather import Checksum
from streamhs.engine.job import EachBlock, Footprint, Job
from streamhs.engine.memory_plan import LABEL_CACHE
from streamhs.engine.passes import Passes
from streamhs.sampling.class_pilot import draw_class_pilot
from streamhs.sampling.copies import Repeats
from streamhs.sampling.held_out import OUTER_FOLDS, draws
from streamhs.support.errors import BudgetError, InputError
from streamhs.support.events import notice, warn
from streamhs.support.sizes import format_size
from streamhs.support.types import Array
from streamhs.support.wording import counted, listing, quoted

R = TypeVar("R")

# One time to learn from, one to choose with and one to report on.
FEWEST_TIMES = 3
TIMELINE_ROWS = 2**16
# Of a key and an age.
KEY_BYTES = 12


def with_split_keys(passes: Passes, seed: int) -> Passes:
    """Coded passes whose blocks carry their keys and ages. It reads a pilot to look for copies."""
    passes = with_groups_and_times(passes)
    if (splitting := passes.pipeline.splitting) and splitting.sample_draws is not None:
        return passes
    return with_copies(passes, draw_class_pilot(passes.unmapped(), seed), seed)[0]


def with_groups_and_times(passes: Passes) -> Passes:
    """It reads and checks the whole of both columns, if there are any."""
    dataset, room = passes.dataset, int(LABEL_CACHE * passes.plan.memory)
    splitting = Splitting(_column(dataset, "group"), _column(dataset, "time"))
    if passes.pipeline.splitting or splitting.is_by_position:
        return passes
    if splitting.times:
        splitting = replace(splitting, timeline=_timeline(splitting.times, passes))
    if splitting.times and splitting.groups:
        splitting = _with_group_ages(splitting, passes, room)
    holds = dataset.n_rows * KEY_BYTES <= room
    checksum, parts = _scan(passes, _ReadKeys(splitting, dataset.without_features(), holds))
    names = parts[0] if parts else ()
    held = {name: np.concatenate([part[name] for part in parts]) for name in names}
    return passes.piped(splitting=replace(splitting, held=HeldColumns(held), checksum=checksum))


def with_copies(passes: Passes, pilot: Block, seed: int) -> tuple[Passes, Block]:
    """The passes and their pilot, with one key for all copies of a row if the pilot has any."""
    splitting = passes.pipeline.splitting or Splitting()
    if splitting.sample_draws is None:
        _require_enough(splitting, pilot)
        repeats = Repeats.of(as_stored(pilot.features, passes.dataset))
        if repeats.are_copies:
            splitting = replace(splitting, chance_repeats=repeats.defaults)
        if repeats.share:
            notice(_reading_of(repeats, splitting, passes, pilot))
    if splitting.chance_repeats is not None and passes.in_memory:
        rows = _joined_by_copies(passes.rows_in_memory, splitting, passes.dataset)
        passes, index = (
            passes.piped(block=rows),
            np.searchsorted(rows.position_array, pilot.position_array),
        )
        ages = None if rows.ages is None else rows.ages[index]
        pilot = pilot._replace(keys=rows.split_keys[index], ages=ages)
    elif splitting.chance_repeats is not None and pilot.keys is None and pilot.ages is None:
        pilot = pilot._replace(keys=splitting.copy_keys(pilot, passes.dataset))
    if splitting.sample_draws is None:
        found = np.empty(0) if splitting.is_by_position else np.sort(draws(pilot, seed))
        splitting = replace(splitting, sample_draws=found)
    return passes.piped(splitting=splitting), pilot


def _column(dataset: Dataset, role: str) -> RoleColumn | None:
    if role == "group" and dataset.groups:
        return RoleColumn(dataset.groups, "groups")
    if (name := dataset.schema.roles.get(role)) not in dataset.kept:
        return None
    assert name is not None
    return RoleColumn(dataset.kept[name], f"{dataset.where(f'--{role}')} {name!r}")


def _timeline(times: RoleColumn, passes: Passes) -> Timeline:
    dataset, stride = passes.dataset, -(-passes.dataset.n_rows // TIMELINE_ROWS)
    sample = np.concatenate(_scan(passes, EachBlock(partial(_every, stride, times.reader))))
    with explained(times, range(0, dataset.n_rows, stride), dataset):
        timeline = Timeline.of(sample)
    if (count := len(np.unique(timeline.moments))) < FEWEST_TIMES:
        raise InputError(
            f"{times.title} has only {counted(count, 'value')}, and {FEWEST_TIMES} are needed: "
            "to learn from, to choose with and to report on. Give finer times, or leave it out."
        )
    if timeline.kind == "text" and not has_plain_order(texts := distinct(sample)[0]):
        latest = sorted(texts, key=in_natural_order)[-FEWEST_TIMES:]
        warn(
            f"{times.title} holds neither numbers nor dates, so it is sorted as text, and ends "
            f"with {listing(map(quoted, latest))}. If those are not the latest, write dates as "
            "2024-07-04."
        )
    return timeline


def _every(stride: int, column: Reader, block: Block) -> Array:
    positions = block.position_array
    return scattered_rows(column, positions[positions % stride == 0])


def _scan(passes: Passes, job: Job[R]) -> R:
    """A pass whose blocks hold only positions. The job reads the columns that it needs."""
    return passes.scan_labels(job, Pipeline(replace(passes.dataset, labels=None, weights=None)))


@dataclass(frozen=True)
class _ReadKeys(Job[tuple[int, list[dict[str, Array]]]]):
    """A checksum of the keys and the ages, and if they are to be held, those of each block."""

    splitting: Splitting
    dataset: Dataset
    holds: bool

    def map(self, block: Block) -> Any:
        columns = self.splitting.columns_at(block.positions, self.dataset)
        checksum = crc32c(b"".join(values.tobytes() for values in columns.values()))
        return checksum, [columns] * self.holds

    def combine(self, earlier: Any, later: Any) -> Any:
        return Checksum().combine(earlier[0], later[0]), earlier[1] + later[1]


@dataclass(frozen=True)
class _FindGroupAges(Job[GroupAges]):
    splitting: Splitting
    dataset: Dataset
    room: int

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint(result=min(self.room, KEY_BYTES * self.dataset.n_rows))

    def map(self, block: Block) -> GroupAges:
        return self._table(**self.splitting.columns_at(block.positions, self.dataset))

    def combine(self, earlier: GroupAges, later: GroupAges) -> GroupAges:
        return self._table(*map(np.append, earlier, later))

    def _table(self, keys: Array, ages: Array) -> GroupAges:
        keys, index = np.unique(keys, return_inverse=True)
        if len(keys) * KEY_BYTES > self.room:
            need = format_size(4 * self.room / LABEL_CACHE)
            raise BudgetError(
                f"With --time, the first time of each group must be held, and over {len(keys):,} "
                f"groups do not fit. Pass --memory {need} or more, or give only one of --group "
                "and --time."
            )
        return GroupAges(keys, _oldest(ages, index))


def _with_group_ages(splitting: Splitting, passes: Passes, room: int) -> Splitting:
    table = _scan(passes, _FindGroupAges(splitting, passes.dataset.without_features(), room))
    if len(np.unique(table.ages)) >= FEWEST_TIMES:
        return replace(splitting, group_ages=table)
    warn(
        "The groups all begin at about the same time, so none is later than the rest, and the "
        "error is that on new groups. For the error at later times, leave out --group."
    )
    return replace(splitting, times=None, timeline=None)


def _oldest(ages: Array, index: Array) -> Array:
    """The greatest age that has each index."""
    oldest = np.zeros(index.max() + 1, ages.dtype)
    np.maximum.at(oldest, index, ages)
    return oldest


def _require_enough(splitting: Splitting, pilot: Block) -> None:
    if splitting.groups and (count := len(np.unique(pilot.split_keys))) < OUTER_FOLDS:
        raise InputError(
            f"{splitting.groups.title} has only {counted(count, 'group')} in "
            f"{counted(pilot.n_rows, 'row')}, and {OUTER_FOLDS} are needed to hold some out. Name "
            "a finer grouping, or leave it out and test on a group with `evaluate`."
        )


def _joined_by_copies(rows: Block, splitting: Splitting, dataset: Dataset) -> Block:
    """Groups that share a row become one, and a copy is as old as its original."""
    if rows.keys is not None and not splitting.groups:
        return rows  # They were keyed as they were read.
    keys = splitting.copy_keys(rows, dataset)
    if splitting.groups:
        keys = _components(rows.split_keys, keys)
    if rows.ages is None:
        return rows._replace(keys=keys)
    index = np.unique(keys, return_inverse=True)[1]
    ages = _oldest(rows.ages, index)[index]
    return rows._replace(keys=keys, ages=ages) if len(np.unique(ages)) >= FEWEST_TIMES else rows


def _components(groups: Array, copies: Array) -> Array:
    """One key for all the groups that copies link, unless that would leave too few to split."""
    from scipy.sparse import coo_array  # Slow to import.
    from scipy.sparse.csgraph import connected_components

    names, index = np.unique(groups, return_inverse=True)
    _, firsts, copy_index = np.unique(copies, return_index=True, return_inverse=True)
    links = np.ones(len(index), bool), (index, index[firsts[copy_index]])
    labels = connected_components(coo_array(links, shape=(len(names),) * 2), directed=False)[1]
    if np.bincount(labels).max() > max(len(names) // OUTER_FOLDS, 1):
        notice("So many groups share rows that new groups will too. Only the groups stay together.")
        return groups
    return np.asarray(names[np.unique(labels, return_index=True)[1]][labels][index])


def _reading_of(repeats: Repeats, splitting: Splitting, passes: Passes, pilot: Block) -> str:
    share = f"{repeats.share:.1%}" if repeats.share >= 0.001 else "Under 0.1%"
    rows = "the rows" if pilot.n_rows == passes.n_rows else f"a sample of {pilot.n_rows:,} rows"
    fact = f"{share} of {rows} repeat the features of another."
    if not repeats.are_copies:
        return f"{fact} That is taken as chance, which new rows share, so they are split singly."
    if (splitting.groups or splitting.times) and not passes.n_rows <= passes.plan.working_rows:
        return f"{fact} They are copies, and stay together if they have the same group and time."
    return f"{fact} They are taken as copies, which stay together when rows are held out."
