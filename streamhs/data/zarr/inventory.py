"""Which chunks of a zarr array are stored, and what would show that they are damaged or changed.

zarr reads a missing chunk as the fill value and says nothing, so presence is checked here.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.codecs import BytesCodec, Crc32cCodec
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from streamhs.data.delegation import from_workers
from streamhs.data.zarr.grid import Grid
from streamhs.data.zarr.nodes import open_array
from streamhs.data.zarr.raw_chunks import CHECKSUM_BYTES, damaged
from streamhs.data.zarr.remote_store import RemoteStore
from streamhs.storage.drivers import Entry, Location, Version, filesystem, is_web
from streamhs.storage.failures import ask
from streamhs.storage.listing import can_list_by_prefix, files_below, files_with_prefix
from streamhs.support.errors import MissingError
from streamhs.support.paths import is_url

BLOSC_HEADER_BYTES = 16
# A cluster's workers share the listing of an array with this many objects.
SHARED_LISTING_FROM = 4096

Coords = tuple[int, ...]


class Stored(NamedTuple):
    """Checkpoints hold a digest of its repr, so its names must stay."""

    size: int | None
    version: Any
    """A time or a tag that changes when the chunk is written again."""


class Snapshot(NamedTuple):
    """Digests of an Inventory, which change when a chunk is written, added or removed."""

    whole: str
    all_but_last: str


def snapshot(objects: Iterable[tuple[Coords, Stored | None]]) -> Snapshot:
    digest, last = hashlib.sha256(), b""
    for _, stored in objects:
        digest.update(last)
        last = repr(stored).encode()
    all_but_last = digest.hexdigest()
    digest.update(last)
    return Snapshot(digest.hexdigest(), all_but_last)


class Inventory:
    """The stored objects of one array: its chunks, or its shards if it has them."""

    def __init__(self, array: Any, url: str | None) -> None:
        self._array, self._url, self._grid = array, url, Grid(array)
        self.had_to_read = False
        """Whether the storage gave no version for some object, which was hashed instead."""

    def key(self, coords: Coords) -> str:
        return f"{self._array.path}/{self._array.metadata.encode_chunk_key(coords)}".lstrip("/")

    def name(self, coords: Coords) -> str:
        return f"{self._url or self._array.store}/{self.key(coords)}"

    def __iter__(self) -> Iterator[tuple[Coords, Stored | None]]:
        look_up = self._listed_by_workers() or self._lister()
        return ((coords, look_up(coords)) for coords in self._grid.objects())

    def find(self, coords: Coords) -> Stored | None:
        """One object, without listing the others. For a folder or a bucket."""
        assert self._url is not None
        if is_url(self._url):
            return self._stored(coords, (Location.of(self._url) / self.key(coords)).entry("read"))
        return _stat(self.name(coords))

    def checksums(self) -> str | None:
        """A digest that is the same for a copy of the store, if it is local and has checksums."""
        if not (isinstance(self._array.store, LocalStore) and self._ends_in_checksum):
            return None
        digest = hashlib.sha256()
        for coords in self._grid.objects():
            digest.update(self._get(coords, SuffixByteRequest(CHECKSUM_BYTES)) or b"absent")
        return digest.hexdigest()

    def count_chunks(self, coords: Coords, stored: Stored | None) -> tuple[int, int]:
        """How many chunks this object should hold, and how many read as the fill value."""
        grid = self._grid
        if grid.shards is None:
            return 1, int(stored is None)
        extents = zip(grid.region(coords), grid.chunks, strict=True)
        used = [-(-(part.stop - part.start) // size) for part, size in extents]
        if stored is None:
            return prod(used), prod(used)
        is_absent = self._absent_in_shard(coords, stored)
        return prod(used), 0 if is_absent is None else int(is_absent[*map(slice, used)].sum())

    def check_blosc_lengths(self, start: int, stop: int) -> None:
        """Blosc decodes a truncated chunk into wrong values, so compare its header and size."""
        names = [type(codec).__name__ for codec in self._array.compressors]
        if self._shard_codec is not None or names not in (["Blosc"], ["BloscCodec"]):
            return
        for coords in self._grid.objects(start, stop):
            header = self._get(coords, RangeByteRequest(0, BLOSC_HEADER_BYTES))
            if header is not None:
                size = sync(self._array.store.getsize(self.key(coords)))
                if size != int.from_bytes(header[12:BLOSC_HEADER_BYTES], "little"):
                    raise damaged(self.name(coords), "is cut short")

    @property
    def _codecs(self) -> tuple[Any, ...]:
        return tuple(getattr(self._array.metadata, "codecs", [None]))

    @property
    def _ends_in_checksum(self) -> bool:
        return isinstance(self._codecs[-1], Crc32cCodec)

    @property
    def _shard_codec(self) -> Any:
        return next((codec for codec in self._codecs if hasattr(codec, "index_codecs")), None)

    def _absent_in_shard(self, coords: Coords, stored: Stored) -> Any:
        """A mask over the shard's chunks, or None if only zarr can decode its index."""
        shard = self._shard_codec
        first, *checksums = shard.index_codecs
        is_plain = isinstance(first, BytesCodec) and len(self._codecs) == 1
        if not (is_plain and all(isinstance(codec, Crc32cCodec) for codec in checksums)):
            return None
        sizes = zip(self._grid.shards or (), self._grid.chunks, strict=True)
        shape = [outer // inner for outer, inner in sizes]
        length = 16 * prod(shape) + CHECKSUM_BYTES * len(checksums)
        at_end = _value(shard.index_location) == "end"
        index = self._get(
            coords, SuffixByteRequest(length) if at_end else RangeByteRequest(0, length)
        )
        if index is None or len(index) < length:
            raise damaged(self.name(coords), "is cut short")
        dtype = ">u8" if _value(first.endian) == "big" else "<u8"
        offsets, lengths = np.frombuffer(index, dtype, 2 * prod(shape)).reshape(-1, 2).T
        is_absent = offsets == 2**64 - 1
        if stored.size is not None and ((offsets + lengths)[~is_absent] > stored.size).any():
            raise damaged(self.name(coords), "is cut short, or its index is corrupt")
        return is_absent.reshape(shape)

    def _get(self, coords: Coords, part: Any) -> bytes | None:
        path = self._array.store_path / self._array.metadata.encode_chunk_key(coords)
        data = sync(path.get(byte_range=part))
        return None if data is None else bytes(data.to_bytes())

    def _listed_by_workers(self) -> Callable[[Coords], Stored | None] | None:
        """What gives the objects in their order, if workers can list them and see this store.

        A bucket lists by prefix, so each task gets the numbers that begin with the same digits.
        """
        counts, url = self._grid.counts, self._url
        if prod(counts) < SHARED_LISTING_FROM or url is None:
            return None
        is_folder = isinstance(self._array.store, LocalStore)
        if not (is_folder or can_list_by_prefix(filesystem(url)[0])):
            return None
        digits = min(max(len(str(counts[0])) - 3, 1), 3)
        leads = [None, *range(10 ** (digits - 1), min(10**digits, counts[0]))]
        parts = from_workers(partial(_list_part, url, self._array.path, counts, digits), leads)
        first = parts and self.find((0,) * len(counts))
        if not parts or not first or any(part.first != first for part in parts):
            return None
        self.had_to_read = any(part.had_to_read for part in parts)
        found = {str(lead): iter(part.objects) for lead, part in zip(leads, parts, strict=True)}
        return lambda coords: next(found.get(str(coords[0])[:digits], found["None"]))

    def _lister_of_part(self, lead: int | None) -> Callable[[Coords], Stored | None]:
        if lead is None or not is_url(str(self._url)):
            return self.find
        system, root = filesystem(str(self._url))
        found = files_with_prefix(system, f"{root}/{self.key((lead,))}")
        return lambda coords: self._stored(coords, found.get(f"{root}/{self.key(coords)}"))

    def _lister(self) -> Callable[[Coords], Stored | None]:
        store = self._array.store
        if isinstance(store, LocalStore):
            root = str(store.root)
            return lambda coords: _stat(f"{root}/{self.key(coords)}")
        if isinstance(store, RemoteStore) and is_web(str(store)):  # It need not list its files.
            return lambda coords: self._stored(coords, _ask_for(store.inner, self.key(coords)))
        if self._url is not None and is_url(self._url):
            system, root = filesystem(self._url)
            found = files_below(system, f"{root}/{self._array.path}".rstrip("/"))
            return lambda coords: self._stored(coords, found.get(f"{root}/{self.key(coords)}"))
        # A zip file changes as a whole. Other stores tell only which keys they have.
        whole = Stored(None, self._url and _stat(self._url))
        keys = sync(_keys(store, self._array.path))
        return lambda coords: whole if self.key(coords) in keys else None

    def _stored(self, coords: Coords, entry: Entry | None) -> Stored | None:
        if entry is None:
            return None
        size, mark = Version.of(entry)
        if mark is None:
            self.had_to_read = True
            part = SuffixByteRequest(CHECKSUM_BYTES) if self._ends_in_checksum else None
            mark = hashlib.sha256(self._get(coords, part) or b"").hexdigest()
        return Stored(size, mark)


class _Part(NamedTuple):
    objects: list[Stored | None]
    first: Stored | None
    """The array's first object, which shows whether the worker sees the client's store."""
    had_to_read: bool


def _list_part(url: str, path: str, counts: Coords, digits: int, lead: int | None) -> _Part:
    """The objects whose first coordinate begins with `lead`, or with None has too few digits."""
    tops = list(range(10 ** (digits - 1)))
    if lead is not None:
        scales = (10**power for power in range(len(str(counts[0]))))
        tops = [top for s in scales for top in range(lead * s, min((lead + 1) * s, counts[0]))]
    inventory = Inventory(open_array(url, path), url)
    objects = list(map(inventory._lister_of_part(lead), product(tops, *map(range, counts[1:]))))
    return _Part(objects, inventory.find((0,) * len(counts)), inventory.had_to_read)


def _value(option: Any) -> Any:
    """zarr holds a codec's options as enums in some versions, and as text in others."""
    return getattr(option, "value", option)


async def _keys(store: Any, prefix: str) -> set[str]:
    return {key async for key in store.list_prefix(prefix)}


def _stat(path: str) -> Stored | None:
    try:
        status = os.stat(path)  # noqa: PTH116  (a Path for each chunk would triple the time)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stored(status.st_size, status.st_mtime_ns)


def _ask_for(store: FsspecStore, key: str) -> Entry | None:
    url = f"{store.path}/{key}"
    with suppress(MissingError):
        return dict(ask(lambda: sync(store.fs._info(url)), url))
    return None
