"""Adds rows to the arrays of a store, by drafting only the chunks and metadata that change."""

import json
import re
from collections.abc import Iterable, Mapping
from math import prod
from typing import Any, NamedTuple

import zarr
from zarr.storage import MemoryStore, StorePath

from streamhs.data.reader import Reader
from streamhs.data.zarr.grid import Grid
from streamhs.data.zarr.store_writer import WRITE_CONFIG, rows_per_chunk, unlikely_value
from streamhs.storage import objects
from streamhs.storage.drivers import METADATA
from streamhs.storage.listing import files_by_key
from streamhs.storage.marks import Json, encoded
from streamhs.storage.targets import refuse_linked_folders
from streamhs.storage.transactions import Transaction
from streamhs.support.errors import BudgetError
from streamhs.support.events import progress
from streamhs.support.sizes import format_size

# The rows that are read, the chunk that zarr fills with them, and its encoded bytes.
CHUNK_COPIES = 3
# A store that began with few rows has chunks that small. Past this many, it gets larger ones.
MOST_SMALL_CHUNKS = 8
TEXT_BYTES = 500


class Grown(NamedTuple):
    """An array as it is to be."""

    rows: Reader
    """The old ones, and then the new."""
    keeps_old_values: bool = True


class GrowingStore:
    def __init__(self, change: Transaction, memory: int) -> None:
        self._change, self._store, self._memory = change, change.store, memory

    def grow(self, arrays: Mapping[str, Grown], groups: Mapping[str, Json]) -> None:
        """`groups` has the attributes to change in each group. The root's name is empty."""
        refuse_linked_folders(self._store)
        keys = files_by_key(self._store)
        members = [key.removesuffix(f"/{METADATA}") for key in keys if key.endswith(f"/{METADATA}")]
        old = {name: self._read(f"{name}/{METADATA}") for name in members}
        new = {name: self._planned(name, old, grown) for name, grown in arrays.items()}
        n_bytes = sum(_row_bytes(a) * (a.shape[0] - first) for a, first in new.values())
        with progress("Appending", n_bytes) as advance:
            for name, (array, first) in new.items():
                for top in range(first, array.shape[0], _height(array)):
                    advance(self._write_chunk(name, array, top, arrays[name].rows))
                self._put(f"{name}/{METADATA}", _metadata_bytes(array))
        for name in filter(None, groups):
            self._put(f"{name}/{METADATA}", encoded(_with(old[name], groups[name])))
        root = _with(self._read(METADATA), groups[""])
        root.pop("consolidated_metadata", None)
        self._put(METADATA, encoded(root))
        self._change.extend(old, _unused({name: old.get(name) for name in arrays}, keys))

    def _planned(self, name: str, old: Mapping[str, Json], grown: Grown) -> tuple[Any, int]:
        """The array with its new shape, and the first row to write."""
        rows = grown.rows
        usual = rows_per_chunk(_row_bytes(rows), self._memory)
        if name not in old:
            return _laid_out(rows, usual, _array(old["X/data" if "X/data" in old else "X"]), "/"), 0
        array = _array(old[name])
        height, n_old = _height(array), array.shape[0]
        is_outgrown = n_old <= MOST_SMALL_CHUNKS * height < rows.shape[0] and 4 * height <= usual
        is_alike = (array.dtype, array.shape[1:]) == (rows.dtype, rows.shape[1:])
        if not (is_alike and grown.keeps_old_values) or is_outgrown:
            # Keys such as `c.0.0` in place of `c/0/0` leave the old chunks to their readers.
            separator = "." if array.metadata.chunk_key_encoding.separator == "/" else "/"
            return _laid_out(rows, usual, array, separator), 0
        need = CHUNK_COPIES * prod(array.shards or array.chunks) * array.dtype.itemsize
        if need > self._memory:
            raise BudgetError(
                f"{self._store} has chunks that need {format_size(need)} to write, and memory is "
                f"{format_size(self._memory)}. Pass --memory {format_size(need)}."
            )
        return _array(old[name] | {"shape": rows.shape}), n_old // height * height

    def _write_chunk(self, name: str, array: Any, top: int, rows: Reader) -> int:
        """Old rows are verified as they are read, or damage would get a valid checksum."""
        stop, chunks = min(top + _height(array), array.shape[0]), dict[str, Any]()
        _array(array.metadata, chunks)[top:stop] = rows.read(top, stop, verify=True)
        for key, content in chunks.items():
            self._put(f"{name}/{key}", content.as_numpy_array().data)
        return (stop - top) * _row_bytes(array)

    def _read(self, key: str) -> Json:
        return dict(json.loads((self._store / key).ask(self._store.system.cat_file, "read")))

    def _put(self, key: str, content: Any) -> None:
        objects.write(self._change.draft / key, content)


def _unused(arrays: Mapping[str, Json | None], keys: Iterable[str]) -> list[str]:
    """What earlier appends left: unfinished files, and chunks that their arrays do not name."""
    used: set[str] = set()
    for name, metadata in arrays.items():
        if metadata is not None:
            array = _array(metadata)
            chunks = map(array.metadata.encode_chunk_key, Grid(array).objects())
            used.update(f"{name}/{chunk}" for chunk in chunks)
    leftover = re.compile(rf"({'|'.join(map(re.escape, arrays))})/c[./][\d./]+|.*\.partial")
    return [key for key in keys if key not in used and leftover.fullmatch(key)]


def _array(metadata: Any, chunks: dict[str, Any] | None = None) -> Any:
    """An array that only encodes: what is written to it goes into `chunks`."""
    place = StorePath(MemoryStore({} if chunks is None else chunks))
    return zarr.Array(zarr.AsyncArray(metadata, place, config=WRITE_CONFIG))


def _laid_out(rows: Reader, usual: int, like: Any, separator: Any) -> Any:
    """A new array for all these rows, compressed as `like` is."""
    return zarr.create_array(
        MemoryStore(),
        zarr_format=3,
        shape=rows.shape,
        chunks=(max(min(usual, rows.shape[0]), 1), *rows.shape[1:]),
        dtype=rows.dtype,
        fill_value=unlikely_value(rows.dtype),
        compressors=like.compressors,
        chunk_key_encoding={"name": "default", "separator": separator},
    )


def _metadata_bytes(array: Any) -> bytes:
    prototype = zarr.core.buffer.default_buffer_prototype()
    return bytes(array.metadata.to_buffer_dict(prototype)[METADATA].to_bytes())


def _with(group: Json, attributes: Json) -> Json:
    return group | {"attributes": group["attributes"] | attributes}


def _height(array: Any) -> int:
    return int((array.shards or array.chunks)[0])


def _row_bytes(array: Any) -> int:
    return TEXT_BYTES if array.dtype.kind == "T" else prod(array.shape[1:]) * array.dtype.itemsize
