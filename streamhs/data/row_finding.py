"""Finds the rows that a user names, by their numbers or by their ids."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamhs.data.corrections import find_among
from streamhs.data.dataset import Dataset
from streamhs.data.reader import Reader
from streamhs.model.classes import code_text
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted

ABSENT = -1

_SCANNED_ROWS = 2**15
# An id's hash is held in pieces, joined and sorted, and may take half of the memory.
_ID_BYTES = 48


def positions_of_rows(dataset: Dataset, rows: Array) -> Array:
    """The reverse of `row_numbers`, in any order, with ABSENT for a row that the data lacks."""
    if dataset.original_rows is None:
        return np.where((rows >= 0) & (rows < dataset.n_rows), rows, ABSENT)
    rising, order = np.unique(rows, return_inverse=True)
    positions = np.full(len(rising), ABSENT)
    for start, numbers in scanned(dataset.original_rows):
        places, found = find_among(rising, numbers)
        positions[found] = start + places
    return positions[order]


def positions_of_ids(dataset: Dataset, ids: Sequence[str], memory: int) -> Array:
    """Where each id is, or ABSENT. An id that two of the data's rows have is an error."""
    name = dataset.schema.roles["id"]
    if repeated := _repeated(dataset.kept[name], memory):
        raise InputError(
            f"{dataset.where('--id')} {name!r} repeats {listing(map(quoted, repeated))}. "
            "Give each row an id of its own, or name another column."
        )
    keys = list(map(id_key, ids))
    positions = dict.fromkeys(filter(None, keys), ABSENT)
    for start, own in scanned(dataset.kept[name]):
        positions |= {key: p for p, key in enumerate(_keys(own), start) if key in positions}
    return np.array([positions.get(key, ABSENT) for key in keys], np.int64)


def id_key(text: str) -> str:
    """An id is the same as an integer and as a float, and with the apostrophe that CSV may add."""
    return code_text(text.removeprefix("'").strip())


def _repeated(ids: Reader, memory: int) -> list[str]:
    """Some ids that occur twice. Where their hashes do not all fit, each scan takes a share."""
    n_shares = -(-ids.shape[0] * _ID_BYTES // memory)
    for share in range(n_shares):
        parts = (np.fromiter(map(hash, _keys(own)), np.int64) for _, own in scanned(ids))
        blank = hash("")
        hashes = np.concatenate([h[(h % n_shares == share) & (h != blank)] for h in parts])
        hashes.sort()
        if twice := set(np.unique(hashes[1:][hashes[1:] == hashes[:-1]])[:100].tolist()):
            counts = Counter(k for _, own in scanned(ids) for k in _keys(own) if hash(k) in twice)
            if repeated := [key for key, count in counts.items() if count > 1]:
                return repeated
    return []


def _keys(ids: Array) -> Iterable[str]:
    return map(id_key, ids.tolist())


def scanned(column: Reader) -> Iterator[tuple[int, Array]]:
    n_rows, step = column.shape[0], max(_SCANNED_ROWS // column.grain, 1) * column.grain
    for start in range(0, n_rows, step):
        yield start, column.read(start, min(start + step, n_rows))
