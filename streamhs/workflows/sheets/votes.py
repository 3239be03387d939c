"""Reads a table of votes, and sorts them by row within the memory budget."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhs.data.block import as_array
from streamhs.data.dataset import Dataset
from streamhs.data.joined.datasets import source_rows
from streamhs.data.row_finding import ABSENT, positions_of_rows
from streamhs.data.votes import VOTE, SpilledArray, Votes
from streamhs.files.locations import InputFile, find_files
from streamhs.files.sheet import Sheet, row_number
from streamhs.kernels.draws import uniforms
from streamhs.model.classes import MAX_CLASSES, Label, code_text, label_value
from streamhs.support.errors import InputError
from streamhs.support.events import notice
from streamhs.support.paths import PathLike
from streamhs.support.types import Array
from streamhs.support.wording import counted, listing, quoted
from streamhs.workflows.sheets.matching import Matcher

_PLACED = np.dtype([("position", np.int64), *VOTE.descr])
# What a vote or a row takes while it is sorted, and a vote while Python matches its key.
_SORTING_BYTES, _MATCHING_BYTES = 192, 800
# An array of up to this share of the budget stays in memory.
_RESIDENT_SHARE = 1 / 128


def with_votes(
    dataset: Dataset, paths: Sequence[PathLike], encoding: str | None, memory: int
) -> Dataset:
    """The data with its votes, whose majority takes the place of any labels."""
    reader, room = _VoteReader(dataset, encoding, memory), int(_RESIDENT_SHARE * memory)
    parts = (part for file in find_files(paths) for part in reader.placed(file))
    placed = SpilledArray(parts, _PLACED, room)
    if not placed.shape[0]:
        raise InputError(
            f"{paths[0]} has no votes. Give a line with row, annotator and label for each."
        )
    if reader.n_dropped:
        notice(f"Left out {counted(reader.n_dropped, 'vote')} on rows that were dropped.")

    step = max(memory // _SORTING_BYTES, 1)
    n_ranges = -(-max(placed.shape[0], dataset.n_rows) // step)
    bounds = np.unique(np.arange(n_ranges + 1) * dataset.n_rows // n_ranges).tolist()
    ranges, sizes = list(map(range, bounds, bounds[1:])), [0]

    def in_order() -> Iterator[Array]:
        for rows in ranges:
            found = np.concatenate([_within(part, rows) for part in _parts(placed, step)])
            sizes.append(sizes[-1] + len(found))
            yield found[np.argsort(found["position"], kind="stable")]

    ordered = SpilledArray(in_order(), _PLACED, room)

    def by_range() -> Iterator[tuple[range, int, Array]]:
        for rows, first, last in zip(ranges, sizes, sizes[1:], strict=False):
            yield rows, first, ordered.read(first, last)

    starts = (first + np.searchsorted(own["position"], as_array(r)) for r, first, own in by_range())
    has_votes = (np.isin(as_array(r), own["position"], kind="table") for r, _, own in by_range())
    records = (own[["annotator", "label"]] for _, _, own in by_range())
    votes = Votes(
        _values(reader.annotators),
        tuple(reader.labels) if dataset.schema.has_typed_labels else _values(reader.labels),
        SpilledArray(_followed_by(starts, sizes[-1]), np.int64, room),
        SpilledArray(records, VOTE, room),
        counts := SpilledArray(has_votes, np.uint8, room),
    )
    n_unvoted = dataset.n_rows - sum(int(part.sum()) for part in _parts(counts, step))
    if n_unvoted:
        notice(f"Left out {counted(n_unvoted, 'row')} without a vote.")
    majority = SpilledArray((_majority(own, rows) for rows, _, own in by_range()), np.int16, room)
    attributes = dataset.attributes | {"labels": list(votes.labels), "merged_labels": ()}
    weights = dataset.weights or (counts if n_unvoted else None)
    return replace(dataset, labels=majority, weights=weights, votes=votes, attributes=attributes)


class _VoteReader:
    def __init__(self, dataset: Dataset, encoding: str | None, memory: int) -> None:
        self._dataset, self._encoding, self._memory = dataset, encoding, memory
        self.annotators: dict[str, int] = {}
        self.labels: dict[str, int] = {}
        self.n_dropped = 0

    def placed(self, file: InputFile) -> Iterator[Array]:
        """The file's votes, as records of the type _PLACED."""
        names = ["row", "annotator", "label", *self._dataset.schema.roles.values()]
        sheet = Sheet(file, names, self._memory, self._encoding)
        annotator, label = (_column(sheet, name) for name in ("annotator", "label"))
        matcher = Matcher(sheet, self._dataset, self._memory)
        first = 0
        for cells in _gathered(sheet, [matcher.key, annotator, label], self._memory):
            votes = np.empty(len(cells[label]), _PLACED)
            votes["label"] = self._numbered(cells[label], "label", sheet, first)
            votes["annotator"] = self._numbered(cells[annotator], "annotator", sheet, first)
            votes["position"] = self._positions(cells[matcher.key], matcher, sheet, first)
            first += len(votes)
            yield votes[votes["position"] != ABSENT]

    def _numbered(self, cells: pa.Array, what: str, sheet: Sheet, first: int) -> Array:
        known = self.labels if what == "label" else self.annotators
        texts, indexes = _distinct(cells)
        is_typed = what == "label" and self._dataset.schema.has_typed_labels
        numbers = []
        for index, text in enumerate(texts):
            if not text.strip():
                raise sheet.error(
                    first + int(np.argmax(indexes == index)),
                    f"the vote has no {what}. Fill it in, or delete the line.",
                )
            numbers.append(
                known.setdefault(text if is_typed else code_text(text.strip()), len(known))
            )
        if len(self.labels) > MAX_CLASSES:
            raise InputError(
                f"{sheet.name} has more than {MAX_CLASSES:,} labels, which is the limit. Check "
                "that its column 'label' holds classes."
            )
        return np.array(numbers)[indexes]

    def _positions(self, cells: pa.Array, matcher: Matcher, sheet: Sheet, first: int) -> Array:
        """ABSENT for a row that was dropped as the data was read."""
        if not matcher.is_by_id:
            with suppress(pa.ArrowInvalid):  # Plain numbers need no Python for each vote.
                positions = positions_of_rows(self._dataset, pc.cast(cells, pa.int64()).to_numpy())
                if (positions != ABSENT).all():
                    return positions
        keys, indexes = _distinct(cells)
        positions, n_rows = matcher.positions(keys), source_rows(self._dataset)
        unknown = [
            index
            for index in np.flatnonzero(positions == ABSENT).tolist()
            if matcher.is_by_id or (row := row_number(keys[index])) is None or not 0 <= row < n_rows
        ]
        if unknown:
            cause = matcher.why_absent([keys[index] for index in unknown], "voted on")
            raise sheet.error(first + int(np.argmax(indexes == unknown[0])), cause)
        self.n_dropped += int(np.count_nonzero(positions[indexes] == ABSENT))
        return positions[indexes]


def _column(sheet: Sheet, name: str) -> int:
    if not (found := sheet.find(name)):
        raise InputError(
            f"{sheet.name}: there is no column {name!r} among "
            f"{listing(map(quoted, sheet.header))}. Votes need a header with row (or the --id "
            "column), annotator and label."
        )
    return found[0]


def _gathered(sheet: Sheet, columns: list[int], memory: int) -> Iterator[dict[int, pa.Array]]:
    """Batches as large as there is room for, since matching one may scan all the data's ids."""
    waiting: list[dict[int, pa.Array]] = []
    n_waiting = 0
    for cells, _ in sheet.batches(columns):
        waiting.append(cells)
        n_waiting += len(cells[columns[0]])
        if n_waiting * _MATCHING_BYTES >= memory:
            yield {column: pa.concat_arrays([own[column] for own in waiting]) for column in columns}
            waiting, n_waiting = [], 0
    if n_waiting:
        yield {column: pa.concat_arrays([own[column] for own in waiting]) for column in columns}


def _distinct(cells: pa.Array) -> tuple[list[str], Array]:
    encoded = cells.dictionary_encode()
    return encoded.dictionary.tolist(), encoded.indices.to_numpy()


def _values(texts: dict[str, int]) -> tuple[Label, ...]:
    """Numbers or booleans if every text spells a different one, and otherwise the texts."""
    values = tuple(map(label_value, texts))
    is_text = len(set(values)) < len(values) or any(isinstance(value, str) for value in values)
    return tuple(texts) if is_text else values


def _majority(votes: Array, rows: range) -> Array:
    """Each row's commonest label, or 0. A tie is settled by a draw, so that it favours no class."""
    keys, counts = np.unique(votes["position"] << 16 | votes["label"], return_counts=True)
    majority, places = np.zeros(len(rows), np.int16), (keys >> 16) - rows.start
    strengths, best = counts + uniforms(keys, 0) / 2, np.zeros(len(rows))
    np.maximum.at(best, places, strengths)
    wins = strengths == best[places]
    majority[places[wins]] = keys[wins] & 0xFFFF
    return majority


def _parts(values: SpilledArray, step: int) -> Iterator[Array]:
    for start in range(0, values.shape[0], step):
        yield values.read(start, min(start + step, values.shape[0]))


def _within(votes: Array, rows: range) -> Array:
    return np.asarray(votes[(votes["position"] >= rows.start) & (votes["position"] < rows.stop)])


def _followed_by(parts: Iterator[Array], last: int) -> Iterator[Array]:
    yield from parts
    yield np.array([last])
