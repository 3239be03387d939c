"""A zarr array of any layout, as a Reader."""

import functools
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np
from crc32c import crc32c
from zarr.storage import LocalStore

from streamhs.data.reader import Reader
from streamhs.data.zarr.grid import Grid
from streamhs.data.zarr.inventory import Coords, Inventory, Stored, snapshot
from streamhs.data.zarr.nodes import open_array, with_metadata
from streamhs.data.zarr.packing import Packing
from streamhs.data.zarr.raw_chunks import RawChunks, damaged
from streamhs.data.zarr.remote_store import through_remote_store
from streamhs.data.zarr.zstd_column import ZstdColumn
from streamhs.storage.failures import storage_errors
from streamhs.storage.reading import changed
from streamhs.support.errors import DamageError, InputError, StreamhsError
from streamhs.support.events import notice, warn
from streamhs.support.paths import absolute, is_url
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

# zarr decodes all the chunks of a read at once, so one read asks for no more than these.
DECODE_BATCH_BYTES = 2 * MIB
DECODE_BATCH_CHUNKS = 256
# Small raw chunks are copied together. A copy this small stays in the CPU's cache until it is used.
COPY_BATCH_BYTES = 4 * MIB
# Of an array with this many chunks, a worker compares only the 1st, 2nd, 4th and so on.
MANY_CHUNKS = 128


@functools.lru_cache(maxsize=16)
def _reopen(url: str, path: str, run: str) -> Any:
    return open_array(url, path)


class _RecentChunk(threading.local):
    top: int | None = None
    rows: Array

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class ZarrReader(Reader):
    def __init__(
        self, array: Any, url: str | None, is_ours: bool = False, omits_chunks: bool = False
    ) -> None:
        """`url` is where the store can be opened again. In one of ours, no chunk may be absent.

        In another, absent chunks get a warning, unless its writer `omits_chunks` as a rule.
        """
        self._handle, self._url, self._path = array, url, array.path
        self._run, self._recent = uuid.uuid4().hex, _RecentChunk()
        self.name = f"{url or array.store}/{array.path}".rstrip("/")
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(f"{self.name} has shape {array.shape}. Store one row per sample.")
        self.portable, self.remote = url is not None, url is not None and is_url(url)
        self._grid = Grid(array)
        self.shape, self.grain = array.shape, self._grid.chunks[0]
        self._packing = Packing.of(array)
        self.dtype = np.dtype(np.float64) if self._packing else array.dtype
        self._raw, self._column = None, None
        if isinstance(array.store, LocalStore) and self._grid.is_regular:
            absent_value = None if is_ours else array.fill_value or 0
            self._raw = RawChunks.of(array, self.name, absent_value)
            self._column = ZstdColumn.of(array, self.name)
        self.decoded_bytes = 0 if self._raw else prod(self._grid.chunks) * array.dtype.itemsize
        if self._raw and self._raw.holds_whole_rows:
            self.rows_at_once = COPY_BATCH_BYTES // self._raw.chunk_bytes * self.grain or None
        self._landmarks: dict[Coords, Stored | None] = {}
        with storage_errors(self.name, "read"):
            self._snapshot = snapshot(self._checked_for_presence(is_ours, omits_chunks))
        # An append reshapes our arrays and writes their last chunk again. These rows stay readable.
        self._metadata = array.metadata if is_ours else None
        self._last_rows = self._checksum_of_last_rows() if is_ours else None

    @classmethod
    def of(cls, array: Any, is_ours: bool = False, omits_chunks: bool = False) -> Self:
        """A user's own array. Only a local one is sent to workers: others may hold credentials."""
        is_local = isinstance(array.store, LocalStore)
        url = absolute(array.store.root) if is_local else None
        return cls(through_remote_store(array), url, is_ours, omits_chunks)

    @property
    def is_fast(self) -> bool:
        raw = self._raw
        if raw is None or self._packing or not raw.dtype.isnative:
            return False
        return raw.holds_whole_rows and raw.file_bytes >= MIB

    def layout(self) -> dict[str, Any]:
        array = self._array
        codecs = [type(codec).__name__.removesuffix("Codec").lower() for codec in array.compressors]
        return {
            "zarr_format": array.metadata.zarr_format,
            "chunks": list(self._grid.chunks),
            "shards": self._grid.shards and list(self._grid.shards),
            "codecs": codecs,
            "mapped": self._raw is not None,
        }

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        with storage_errors(self.name, "read"):
            if self._raw:
                return self._unpacked(self._raw.read(start, stop, verify))
            if verify:
                self._inventory.check_blosc_lengths(start, stop)
            if prod(self.shape[1:]) == 1 and stop - start < self.grain:
                return self._unpacked(self._from_recent_chunks(start, stop))
            return self._unpacked(self._decode(start, stop))

    def verify(self, start: int, stop: int) -> None:
        if self._raw:  # Decoding verifies as it goes.
            for top in range(start // self.grain * self.grain, stop, self.grain):
                self.read(top, top + 1, verify=True)

    def take(self, positions: Array) -> Array:
        # A gap is read through where that is cheaper than another read, as it is for labels.
        gap = max(64, 2**14 // (prod(self.shape[1:]) * self.dtype.itemsize))
        runs = np.split(positions, np.flatnonzero(np.diff(positions) > gap) + 1)
        if self._raw is None or len(runs) > 64:
            return super().take(positions)
        # On a cold disk, a map would pull in far more than the rows that are wanted.
        with storage_errors(self.name, "read"):
            rows = [self._raw.read(r[0], r[-1] + 1, False, mapped=False)[r - r[0]] for r in runs]
        return self._unpacked(np.concatenate(rows))

    def prefetch(self, start: int, stop: int) -> None:
        if self._raw:
            self._raw.prefetch(start, stop)

    def fingerprint(self) -> str | None:
        if self._url is None:
            return None
        with storage_errors(self.name, "read"):
            return f"{self._inventory.checksums() or self._snapshot.whole} {self._packing}"

    def check_unchanged(self) -> None:
        with storage_errors(self.name, "read"):
            now = snapshot(self._inventory)
        if now == self._snapshot:
            return
        if self._last_rows is not None and now.all_but_last == self._snapshot.all_but_last:
            with suppress(DamageError):
                if self._checksum_of_last_rows() == self._last_rows:
                    return
        raise changed(self.name)

    def check_shared(self) -> None:
        if self._url and len(self._landmarks) >= MANY_CHUNKS.bit_length():
            with storage_errors(self.name, "read"):
                if all(self._inventory.find(c) == found for c, found in self._landmarks.items()):
                    return
        self.check_unchanged()

    def __getstate__(self) -> dict[str, Any]:
        # An open array would carry its credentials along. Each process opens its own.
        return self.__dict__ | {"_handle": None}

    @property
    def _array(self) -> Any:
        if self._handle is None and self._url is not None:
            array = _reopen(self._url, self._path, self._run)
            self._handle = array if self._metadata is None else with_metadata(array, self._metadata)
        return self._handle

    @property
    def _inventory(self) -> Inventory:
        return Inventory(self._array, self._url)

    def _checksum_of_last_rows(self) -> int | None:
        """Of those in a last chunk that has room for more."""
        stop = self.shape[0]
        if (start := stop - stop % self.grain) == stop:
            return None
        with storage_errors(self.name, "read"):
            rows = self._raw.read(start, stop, False) if self._raw else self._decode(start, stop)
        if rows.dtype.kind == "T":
            return crc32c(repr(rows.tolist()).encode())
        return crc32c(np.ascontiguousarray(rows).data)

    def _checked_for_presence(self, is_ours: bool, omits_chunks: bool) -> Iterator[Any]:
        """The inventory's entries, checked as they pass so that the store is listed once."""
        inventory, total, absent = self._inventory, 0, 0
        for number, (coords, stored) in enumerate(inventory, 1):
            if number.bit_count() == 1:
                self._landmarks[coords] = stored
            if stored is None and is_ours:
                raise damaged(inventory.name(coords), "is missing")
            n_chunks, n_absent = inventory.count_chunks(coords, stored)
            total, absent = total + n_chunks, absent + n_absent
            yield coords, stored
        if absent and not omits_chunks:
            warn(
                f"{self.name}: {absent} of {total} chunks are not stored and read as "
                f"the fill value {self._array.fill_value}. That is right if they held nothing else."
            )
        if inventory.had_to_read:
            notice(
                f"{self.name}: the server gives no ETag or date, so chunks are read again to see "
                "whether they changed. A local copy would be faster."
            )

    def _from_recent_chunks(self, start: int, stop: int) -> Array:
        """One chunk of labels may serve thousands of spans, so each thread keeps its last."""
        recent, parts = self._recent, []
        for top in range(start // self.grain * self.grain, stop, self.grain):
            if recent.top != top:
                bottom = min(top + self.grain, self.shape[0])
                recent.rows, recent.top = self._select(slice(top, bottom)), top
            parts.append(recent.rows[max(start - top, 0) : stop - top].copy())
        if stop == self.shape[0]:  # Among many stores, the kept chunks would add up.
            self._recent = _RecentChunk()
        return np.concatenate(parts)

    def _decode(self, start: int, stop: int) -> Array:
        chunks = self._grid.chunks
        per_batch = min(max(DECODE_BATCH_BYTES // self.decoded_bytes, 1), DECODE_BATCH_CHUNKS)
        across = -(-prod(self.shape[1:]) // prod(chunks[1:]))
        height = max(per_batch // across, 1) * self.grain
        tops = [start, *range(start // self.grain * self.grain + height, stop, height), stop]
        strips: list[tuple[slice, ...]] = [()]
        if per_batch < across:
            width = per_batch * chunks[1]
            strips = [(slice(left, left + width),) for left in range(0, self.shape[1], width)]
        if len(tops) == 2 and len(strips) == 1:
            return self._select(slice(start, stop))
        rows = np.empty((stop - start, *self.shape[1:]), self._array.dtype)
        for top, bottom in pairwise(tops):
            for strip in strips:
                part = self._select(slice(top, bottom), *strip)
                rows[(slice(top - start, bottom - start), *strip)] = part
        return rows

    def _select(self, rows: slice, *columns: slice) -> Array:
        if self._column and (values := self._column.read(rows.start, rows.stop)) is not None:
            return values
        try:
            return np.asarray(self._array[(rows, *columns)])
        except Exception as error:
            if failure := _failure_of_storage(error):
                raise failure from failure.__cause__
            raise damaged(self._culprit(rows), f"cannot be decoded ({error})") from error

    def _culprit(self, rows: slice) -> str:
        """Codecs do not say which chunk they failed on, so try them one by one."""
        for coords in self._grid.objects(rows.start, rows.stop):
            held, *columns = self._grid.region(coords)
            try:
                self._array[slice(max(held.start, rows.start), min(held.stop, rows.stop)), *columns]
            except Exception as error:
                if not _failure_of_storage(error):
                    return self._inventory.name(coords)
        return self.name

    def _unpacked(self, values: Array) -> Array:
        return self._packing.unpack(values) if self._packing else values


def _failure_of_storage(error: Exception) -> Exception | None:
    """The error, unless a codec raised it. gzip and bz2 raise OSErrors too, but with no number."""
    if isinstance(error, ExceptionGroup):  # zarr fetches the parts of a shard together.
        return next(filter(None, map(_failure_of_storage, error.exceptions)), None)
    is_ours = isinstance(error, MemoryError | StreamhsError)
    return error if is_ours or getattr(error, "errno", None) else None
