"""The user's own columns, which a store holds as text beside the features, for the outputs."""

from collections.abc import Mapping

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.zarr.store_writer import Appender, StoreWriter, rows_per_chunk
from streamhs.support.types import Array

TEXT = np.dtypes.StringDType()

# zarr makes a Python string of each value, and several copies of a chunk's bytes.
_VALUE_BYTES, _COPIES = 100, 4


def kept_array(number: int) -> str:
    return f"kept_{number}"


class KeptWriter:
    """Column n goes to the array `kept_n`, and the names to the attribute `kept`."""

    def __init__(self, store: StoreWriter, compression: str, memory: int) -> None:
        self._store, self._compression, self._memory = store, compression, memory
        self._arrays: list[Appender] = []

    def append(self, columns: Mapping[str, Array]) -> None:
        if columns and not self._arrays:
            self._store.attributes["kept"] = list(columns)
            lengths = [np.strings.str_len(values).mean() for values in columns.values()]
            row_bytes = sum(_VALUE_BYTES + _COPIES * int(length) for length in lengths)
            chunk = (rows_per_chunk(row_bytes, self._memory),)
            for name in map(kept_array, range(len(columns))):
                self._arrays.append(self._store.array(name, TEXT, chunk, self._compression))
        for array, values in zip(self._arrays, columns.values(), strict=True):
            array.append(values)


def with_kept(columns: dict[str, Array], dataset: Dataset, positions: Array) -> dict[str, Array]:
    """An output's columns, and then the kept ones. A name that is taken gets a suffix."""
    columns = dict(columns)
    for name, values in dataset.kept_at(positions).items():
        while name in columns:
            name += "_kept"
        columns[name] = values.astype(object)
    return columns
