"""Writes stores in the fast layout: zarr v3, whole-row chunks, crc32c."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, Self

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec
from zarr.core.sync import sync

from streamhs.data.zarr.remote_store import RemoteStore
from streamhs.model.classes import must_stay_typed
from streamhs.model.encoder import FORMAT_2_KINDS
from streamhs.storage.transactions import transaction
from streamhs.support.errors import InputError
from streamhs.support.paths import PathLike, is_url
from streamhs.support.sizes import MIB

STORE_FORMAT_VERSION = 3
COMPRESSIONS = ("none", "zstd", "blosc")

# Large enough to hide the cost of opening a chunk, small enough to hold one per thread.
CHUNK_BYTES = 16 * MIB
# Narrow rows cost more in scores and row numbers than in features.
MAX_CHUNK_ROWS = 2**18

# Whatever is left unsaid, zarr takes from the user's global configuration.
_ZARR_FORMAT: Final = 3
WRITE_CONFIG: Any = {"write_empty_chunks": True, "order": "C"}


def rows_per_chunk(row_bytes: int, memory: int) -> int:
    """Rows in a chunk of ours, which is also the most that a kernel is given at once."""
    fitting = min(min(CHUNK_BYTES, memory // 32) // row_bytes, MAX_CHUNK_ROWS, memory // 2048)
    return 1 << (max(fitting, 1).bit_length() - 1)


class Appender:
    """An array that grows by rows and holds at most one chunk in memory."""

    def __init__(
        self, location: str, dtype: DTypeLike, chunk_shape: tuple[int, ...], compression: str
    ) -> None:
        if compression not in COMPRESSIONS:
            raise InputError(
                f"compression={compression!r} is unknown. Choose from {', '.join(COMPRESSIONS)}."
            )
        self._location = location
        self._compression = compression
        self._buffer = np.empty(chunk_shape, dtype)
        self._buffered = 0
        self._array: Any = None
        self.n_rows = 0

    @classmethod
    def within(cls, location: str, first_row: int) -> Self:
        """For an array that was reserved, from the start of a chunk on. End it with `flush`."""
        array = zarr.open_array(_writable(location), mode="r+", zarr_format=_ZARR_FORMAT)
        appender = cls(location, array.dtype, array.chunks, "none")
        appender._array, appender.n_rows = array, first_row
        return appender

    @property
    def chunk_rows(self) -> int:
        return len(self._buffer)

    @property
    def row_bytes(self) -> int:
        return self._buffer[:1].nbytes

    def reserve(self, n_rows: int) -> str:
        """Create it with all its rows, for other processes to write `within` this location."""
        self._array = self._create(n_rows, n_rows)
        self._buffered, self.n_rows = 0, n_rows
        return self._location

    def append(self, rows: NDArray[Any]) -> None:
        """Add rows, cast to the array's dtype."""
        while len(rows):
            taken, rows = np.split(rows, [len(self._buffer) - self._buffered])
            self._buffer[self._buffered : self._buffered + len(taken)] = taken
            self._buffered += len(taken)
            self.n_rows += len(taken)
            if self._buffered == len(self._buffer):
                self.flush()

    def flush(self) -> None:
        if self._array is None:
            self._array = self._create(0, self._buffered)
        if self._buffered:
            # `resize` would walk every chunk each time, so the shape is stored only at the end.
            shape = (self.n_rows, *self._buffer.shape[1:])
            metadata, place = self._array.metadata.update_shape(shape), self._array.store_path
            self._array = zarr.Array(zarr.AsyncArray(metadata, place, config=WRITE_CONFIG))
            self._array[self.n_rows - self._buffered :] = self._buffer[: self._buffered]
            self._buffered = 0

    def finish(self) -> None:
        self.flush()
        self._array.resize(self._array.shape)

    def _create(self, n_rows: int, known_rows: int) -> Any:
        codecs = {"none": [], "zstd": [ZstdCodec(level=1)], "blosc": [BloscCodec(cname="lz4")]}
        row_shape = self._buffer.shape[1:]
        return zarr.create_array(
            _writable(self._location),
            zarr_format=_ZARR_FORMAT,
            config=WRITE_CONFIG,
            shape=(n_rows, *row_shape),
            # An array that ends within its first chunk is not padded to a whole one.
            chunks=(max(min(known_rows, self.chunk_rows), 1), *row_shape),
            dtype=self._buffer.dtype,
            fill_value=unlikely_value(self._buffer.dtype),
            compressors=[*codecs[self._compression], Crc32cCodec()],  # type: ignore[misc]
        )


class StoreWriter:
    """The arrays and attributes of a store that is being written."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.arrays: dict[str, Appender] = {}
        self.attributes: dict[str, Any] = {}
        self.groups: dict[str, Callable[[], dict[str, Any]]] = {}
        """For each group of arrays, such as a sparse X: what gives its attributes at the end."""

    def array(
        self, name: str, dtype: DTypeLike, chunk_shape: tuple[int, ...], compression: str = "none"
    ) -> Appender:
        self.arrays[name] = Appender(f"{self.location}/{name}", dtype, chunk_shape, compression)
        return self.arrays[name]

    def finish(self) -> None:
        for array in self.arrays.values():
            array.finish()
        for name, attributes in self.groups.items():
            place = _writable(f"{self.location}/{name}")
            zarr.create_group(place, zarr_format=_ZARR_FORMAT, attributes=attributes())
        # Format 1 has two classes, dense rows of numbers, and no weights or other columns.
        has_new_keys = self.attributes.keys() & {"n_classes", "encoder", "kept"}
        is_new = "weight" in self.arrays or has_new_keys or self.groups
        columns = self.attributes.get("encoder", {}).get("columns", [])
        has_new_kinds = any(column["kind"] not in FORMAT_2_KINDS for column in columns)
        version = (
            3 if has_new_kinds or has_codes_for_labels(self.attributes) else 2 if is_new else 1
        )
        ours = {"creator": "streamhs", "format_version": version}
        # The group is written last, so that what a killed run leaves is not a store.
        zarr.create_group(
            _writable(self.location), zarr_format=_ZARR_FORMAT, attributes=self.attributes | ours
        )


def has_codes_for_labels(attributes: dict[str, Any]) -> bool:
    """Readers of format 2 would take such labels as `4.1` and `4.10` for one."""
    is_typed = attributes.get("reading", {}).get("label_type") == "text"
    return is_typed and must_stay_typed(attributes.get("labels") or ())


@contextmanager
def new_store(target: PathLike, overwrite: bool = False) -> Iterator[StoreWriter]:
    """Write a store that appears under its name only once it is complete.

    No other writer gets in meanwhile, so the store may be made from the one that it replaces.
    """
    with transaction(target, overwrite) as change:
        writer = StoreWriter(change.draft.url)
        try:
            yield writer
            writer.finish()
        except (KeyboardInterrupt, SystemExit):
            sync(_writes_in_flight())  # They would bring the draft back after it is removed.
            raise
        change.replace(overwrite)


def _writable(location: str) -> Any:
    return RemoteStore.at(location, read_only=False) if is_url(location) else Path(location)


async def _writes_in_flight() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others, timeout=1)


def unlikely_value(dtype: np.dtype[Any]) -> Any:
    """A fill value that other programs will not take for data, where the dtype has one."""
    if dtype.kind == "f":
        return np.nan
    return np.iinfo(dtype).min if dtype.kind == "i" else None
