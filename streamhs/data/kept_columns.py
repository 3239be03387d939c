"""The user's own columns, which a store holds as text beside the features, for the outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.table_writer import beside_kept
from streamhs.data.zarr.store_writer import Appender, StoreWriter, rows_per_chunk
from streamhs.support.errors import InputError
from streamhs.support.types import TEXT, Array
from streamhs.support.wording import name_key

# zarr makes a Python string of each value, and several copies of a chunk's bytes.
_VALUE_BYTES, _COPIES = 100, 4


def kept_array(number: int) -> str:
    return f"kept_{number}"


class KeptWriter:
    """Column n goes to the array `kept_n`, and the names to the attribute `kept`."""

    def __init__(self, store: StoreWriter, compression: str, memory: int) -> None:
        self._store, self._compression, self._memory = store, compression, memory
        self._arrays: list[Appender] = []
        self.row_bytes = 0

    def expect(self, names: list[str], row_bytes: int) -> None:
        self._store.attributes["kept"], self.row_bytes = names, row_bytes
        chunk = (rows_per_chunk(row_bytes, self._memory),)
        for name in map(kept_array, range(len(names))):
            self._arrays.append(self._store.array(name, TEXT, chunk, self._compression))

    def append(self, columns: Mapping[str, Array]) -> None:
        if columns and not self._arrays:
            lengths = [np.strings.str_len(values).mean() for values in columns.values()]
            self.expect(list(columns), sum(_VALUE_BYTES + _COPIES * int(n) for n in lengths))
        for array, values in zip(self._arrays, columns.values(), strict=True):
            array.append(values)


def choose_kept(
    dataset: Dataset, keep: Sequence[str | int], roles: Mapping[str, str | int]
) -> Dataset:
    """A store has its kept columns already, so the options only choose among them."""
    names = {name_key(name): name for name in dataset.kept}

    def found(column: str | int, option: str) -> str:
        name = str(column) if str(column) in dataset.kept else names.get(name_key(str(column)))
        if name is None:
            raise InputError(
                f"{dataset.name or 'X'} has no kept column {column!r}. Give the file or frame "
                f"itself, or ingest it again with --{option}."
            )
        return name

    known = {role: name for role, name in dataset.schema.roles.items() if name in dataset.kept}
    known |= {role: found(column, role) for role, column in roles.items()}
    chosen = [found(column, "keep") for column in keep] or dataset.kept
    kept = {name: dataset.kept[name] for name in (*chosen, *known.values())}
    return replace(dataset, kept=kept, schema=replace(dataset.schema, roles=known))


def with_kept(columns: dict[str, Array], dataset: Dataset, positions: Array) -> dict[str, Array]:
    return beside_kept(columns, dataset.kept_at(positions))
