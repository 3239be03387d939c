"""Adds rows to the arrays of a store, so that it always opens with the old rows or with all.

zarr can replace only one file at a time, so the root's `zarr.json` decides what readers see:

1. It is marked as `appending`, and given a copy of every array's metadata. Readers use the copy.
2. The new chunks are written, and then each array's own metadata. Old rows keep their values.
3. It is written again, without the mark and the copy. That commits the append.

What an unfinished append leaves is undone from the copy, by the same run or by the next.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import zarr
from zarr.storage import MemoryStore, StorePath

from streamhs.data.reader import Reader
from streamhs.data.zarr.grid import Grid
from streamhs.data.zarr.nodes import APPENDING
from streamhs.data.zarr.store_writer import WRITE_CONFIG, rows_per_chunk, unlikely_value
from streamhs.storage import objects
from streamhs.storage.drafts import is_draft, replace_file
from streamhs.storage.drivers import filesystem, url_of
from streamhs.storage.failures import ask
from streamhs.storage.listing import files_below
from streamhs.storage.locks import Claim
from streamhs.support.errors import BudgetError, StorageError
from streamhs.support.events import progress
from streamhs.support.paths import PathLike
from streamhs.support.sizes import format_size

METADATA = "zarr.json"
# The rows that are read, the chunk that zarr fills with them, and its encoded bytes.
CHUNK_COPIES = 3
# A store that began with few rows has chunks that small. Past this many, it gets larger ones.
MOST_SMALL_CHUNKS = 8
TEXT_BYTES = 500

Json = dict[str, Any]


class Grown(NamedTuple):
    """An array as it is to be."""

    rows: Reader
    """The old ones, and then the new."""
    keeps_old_values: bool = True


class GrowingStore:
    """A store whose lock is held."""

    def __init__(self, target: PathLike, claim: Claim, memory: int) -> None:
        self._name, self._claim, self._memory = target, claim, memory
        self._system, self._root = filesystem(target)

    def undo_unfinished(self) -> None:
        root = self._read(METADATA)
        if not (root["attributes"].get(APPENDING) and root.get("consolidated_metadata")):
            return
        changing, pinned = root["attributes"].pop(APPENDING), root.pop("consolidated_metadata")
        old = pinned["metadata"]
        for name in old.keys() & changing:
            self._write(f"{name}/{METADATA}", old[name])
        self._sweep({name: old.get(name) for name in changing}, self._keys())
        self._write(METADATA, root)

    def grow(self, arrays: Mapping[str, Grown], groups: Mapping[str, Json]) -> None:
        """`groups` has the attributes to change in each group. The root's name is empty."""
        root, keys = self._read(METADATA), self._keys()
        members = [key.removesuffix(f"/{METADATA}") for key in keys if key.endswith(f"/{METADATA}")]
        old = {name: self._read(f"{name}/{METADATA}") for name in members}
        new = {name: self._planned(name, old, grown) for name, grown in arrays.items()}
        changing = [*arrays, *filter(None, groups)]
        root.pop("consolidated_metadata", None)
        pin = {"kind": "inline", "must_understand": False, "metadata": old}
        self._sweep({name: old.get(name) for name in changing}, keys)
        try:
            self._write(
                METADATA, _with(root, {APPENDING: changing}) | {"consolidated_metadata": pin}
            )
            n_bytes = sum(_row_bytes(a) * (a.shape[0] - first) for a, first in new.values())
            with progress("Appending", n_bytes) as advance:
                for name, (array, first) in new.items():
                    for top in range(first, array.shape[0], _height(array)):
                        advance(self._write_chunk(name, array, top, arrays[name].rows))
            for name, (array, _) in new.items():
                self._put(f"{name}/{METADATA}", _metadata_bytes(array))
            for name in filter(None, groups):
                self._write(f"{name}/{METADATA}", _with(old[name], groups[name]))
            self._write(METADATA, _with(root, groups[""]))
        except BaseException:
            with suppress(StorageError):  # Readers see the old rows meanwhile.
                self.undo_unfinished()
            raise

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
                f"{self._name} has chunks that need {format_size(need)} to write, and memory is "
                f"{format_size(self._memory)}. Pass --memory {format_size(need)}."
            )
        return _array(old[name] | {"shape": rows.shape}), n_old // height * height

    def _write_chunk(self, name: str, array: Any, top: int, rows: Reader) -> int:
        """Old rows are verified as they are read, or damage would get a valid checksum."""
        stop, encoded = min(top + _height(array), array.shape[0]), dict[str, Any]()
        _array(array.metadata, encoded)[top:stop] = rows.read(top, stop, verify=True)
        for key, content in encoded.items():
            self._put(f"{name}/{key}", content.as_numpy_array().data)
        return (stop - top) * _row_bytes(array)

    def _sweep(self, members: Mapping[str, Json | None], keys: Iterable[str]) -> None:
        """Remove drafts, and those files of these arrays that their metadata does not name."""
        wanted: dict[str, set[str]] = {}
        for name, metadata in members.items():
            if metadata is None:
                wanted[name] = set()
            elif metadata["node_type"] == "array":
                array = _array(metadata)
                chunks = map(array.metadata.encode_chunk_key, Grid(array).objects())
                wanted[name] = {METADATA, *chunks}
        for key in keys:
            parts = re.fullmatch(rf"(.+?)/(c[./][\d./]+|{METADATA})", key)
            if is_draft(key) or (parts and parts[2] not in wanted.get(parts[1], [parts[2]])):
                self._claim.confirm()
                objects.remove(self._system, f"{self._root}/{key}")
        for name in members.keys() & wanted.keys():
            if not wanted[name]:
                objects.remove_folder(self._system, f"{self._root}/{name}")

    def _keys(self) -> list[str]:
        paths = files_below(self._system, self._root, "write")
        return [path.removeprefix(f"{self._root}/") for path in paths]

    def _read(self, key: str) -> Json:
        path = f"{self._root}/{key}"
        return dict(
            json.loads(ask(lambda: self._system.cat_file(path), url_of(self._system, path)))
        )

    def _write(self, key: str, metadata: Json) -> None:
        self._put(key, json.dumps(metadata, indent=2).encode())

    def _put(self, key: str, content: Any) -> None:
        self._claim.confirm()
        replace_file(url_of(self._system, f"{self._root}/{key}"), content)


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
