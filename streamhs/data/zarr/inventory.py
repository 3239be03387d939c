"""Which chunks of a zarr array are stored, and what would show that they are damaged or changed.

zarr reads a missing chunk as the fill value and says nothing, so presence is checked here.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.codecs import Crc32cCodec
from zarr.core.sync import sync
from zarr.storage import LocalStore

from streamhs.data.zarr.raw_chunks import CHECKSUM_BYTES, damaged
from streamhs.support.paths import filesystem, is_url

BLOSC_HEADER_BYTES = 16


class Stored(NamedTuple):
    size: int | None
    version: Any
    """A time or a tag that changes when the chunk is written again."""


class Inventory:
    """The stored objects of one array: its chunks, or its shards if it has them."""

    def __init__(self, array: Any, url: str | None) -> None:
        self._array, self._url = array, url
        self.object_shape: tuple[int, ...] = array.shards or array.chunks

    def coords(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, ...]]:
        """The objects that hold rows start to stop."""
        height, (rows, *rest) = self.object_shape[0], self._array.shape
        down = range(start // height, -(-(rows if stop is None else stop) // height))
        across = (range(-(-n // c)) for n, c in zip(rest, self.object_shape[1:], strict=True))
        return product(down, *across)

    def key(self, coords: tuple[int, ...]) -> str:
        return f"{self._array.path}/{self._array.metadata.encode_chunk_key(coords)}".lstrip("/")

    def name(self, coords: tuple[int, ...]) -> str:
        return f"{self._url or self._array.store}/{self.key(coords)}"

    def __iter__(self) -> Iterator[tuple[tuple[int, ...], Stored | None]]:
        look_up = self._lister()
        return ((coords, look_up(self.key(coords))) for coords in self.coords())

    def snapshot(self) -> str:
        """A digest that changes when any chunk is written, added or removed."""
        digest = hashlib.sha256()
        for _, stored in self:
            digest.update(repr(stored).encode())
        return digest.hexdigest()

    def fingerprint(self) -> str:
        """Like `snapshot`, but where checksums are at hand, the same for a copy of the store."""
        codecs = getattr(self._array.metadata, "codecs", [None])
        if not (isinstance(self._array.store, LocalStore) and isinstance(codecs[-1], Crc32cCodec)):
            return self.snapshot()
        digest = hashlib.sha256()
        for coords in self.coords():
            digest.update(self._get(coords, SuffixByteRequest(CHECKSUM_BYTES)) or b"absent")
        return digest.hexdigest()

    def absent_chunks(self, coords: tuple[int, ...], stored: Stored | None) -> int:
        """How many of the chunks in this object read as the fill value."""
        array = self._array
        if array.shards is None:
            return int(stored is None)
        grid = [s // c for s, c in zip(array.shards, array.chunks, strict=True)]
        extents = zip(array.shape, coords, array.shards, array.chunks, strict=True)
        used = [-(-min(n - i * s, s) // c) for n, i, s, c in extents]
        if stored is None:
            return prod(used)
        shard = array.metadata.codecs[0]
        checksums = sum(isinstance(codec, Crc32cCodec) for codec in shard.index_codecs)
        length = 16 * prod(grid) + CHECKSUM_BYTES * checksums
        at_end = getattr(shard.index_location, "value", shard.index_location) == "end"
        index = self._get(
            coords, SuffixByteRequest(length) if at_end else RangeByteRequest(0, length)
        )
        if index is None or len(index) < length:
            raise damaged(self.name(coords), "is cut short")
        offsets, lengths = np.frombuffer(index, "<u8", 2 * prod(grid)).reshape(-1, 2).T
        is_absent = offsets == 2**64 - 1
        if stored.size is not None and ((offsets + lengths)[~is_absent] > stored.size).any():
            raise damaged(self.name(coords), "is cut short, or its index is corrupt")
        return int(is_absent.reshape(grid)[tuple(map(slice, used))].sum())

    def check_blosc_lengths(self, start: int, stop: int) -> None:
        """Blosc decodes a truncated chunk into wrong values, so compare its header and size."""
        names = [type(codec).__name__ for codec in self._array.compressors]
        if self._array.shards or names not in (["Blosc"], ["BloscCodec"]):
            return
        for coords in self.coords(start, stop):
            header = self._get(coords, RangeByteRequest(0, BLOSC_HEADER_BYTES))
            if header is not None:
                size = sync(self._array.store.getsize(self.key(coords)))
                if size != int.from_bytes(header[12:], "little"):
                    raise damaged(self.name(coords), "is cut short")

    def _get(self, coords: tuple[int, ...], part: Any) -> bytes | None:
        path = self._array.store_path / self._array.metadata.encode_chunk_key(coords)
        data = sync(path.get(byte_range=part))
        return None if data is None else bytes(data.to_bytes())

    def _lister(self) -> Callable[[str], Stored | None]:
        store = self._array.store
        if isinstance(store, LocalStore):
            root = str(store.root)
            return lambda key: _stat(f"{root}/{key}")
        if self._url is not None and is_url(self._url):
            system, root = filesystem(self._url)
            if self._url.startswith("http"):  # A web server need not list its files.
                return lambda key: _ask_for(system, f"{root}/{key}")
            found = system.find(f"{root}/{self._array.path}".rstrip("/"), detail=True)
            return lambda key: _from_listing(found.get(f"{root}/{key}"))
        # A zip file changes as a whole. Other stores tell only which keys they have.
        whole = Stored(None, self._url and _stat(self._url))
        keys = sync(_keys(store, self._array.path))
        return lambda key: whole if key in keys else None


async def _keys(store: Any, prefix: str) -> set[str]:
    return {key async for key in store.list_prefix(prefix)}


def _stat(path: str) -> Stored | None:
    try:
        status = os.stat(path)  # noqa: PTH116  (a Path for each chunk would triple the time)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stored(status.st_size, status.st_mtime_ns)


def _ask_for(system: Any, path: str) -> Stored | None:
    try:
        return _from_listing(system.info(path))
    except FileNotFoundError:
        return None


def _from_listing(entry: dict[str, Any] | None) -> Stored | None:
    if entry is None:
        return None
    tags = (entry.get(name) for name in ("ETag", "etag", "mtime", "LastModified", "created"))
    return Stored(entry["size"], next((str(tag) for tag in tags if tag), None))
