"""A zarr array of any layout, as a Reader."""

import functools
import threading
import uuid
from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import Any, Self, TypeVar

import numpy as np
from zarr.storage import LocalStore

from streamhs.data.reader import Reader
from streamhs.data.zarr.inventory import Inventory
from streamhs.data.zarr.nodes import open_array, retried
from streamhs.data.zarr.packing import Packing
from streamhs.data.zarr.raw_chunks import RawChunks, damaged
from streamhs.support.errors import DamageError, InputError, StreamhsError
from streamhs.support.events import warn
from streamhs.support.paths import absolute, is_transport_error, is_url, storage_errors
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

T = TypeVar("T")

# zarr decodes all the chunks of a read at once, so one read asks for no more than these.
DECODE_BATCH_BYTES = 2 * MIB
DECODE_BATCH_CHUNKS = 256


@functools.lru_cache(maxsize=16)
def _reopen(url: str, path: str, run: str) -> Any:
    return retried(lambda: open_array(url, path), is_url(url))


class _RecentChunk(threading.local):
    top: int | None = None
    rows: Array

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class ZarrReader(Reader):
    def __init__(self, array: Any, url: str | None, is_ours: bool = False) -> None:
        """`url` is where the store can be opened again. In one of ours, no chunk may be absent."""
        self._handle, self._url, self._path = array, url, array.path
        self._run, self._recent = uuid.uuid4().hex, _RecentChunk()
        self.name = f"{url or array.store}/{array.path}".rstrip("/")
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(f"{self.name} has shape {array.shape}. Store one row per sample.")
        self.portable, self.remote = url is not None, url is not None and is_url(url)
        self.shape, self.grain = array.shape, array.chunks[0]
        self._packing = Packing.of(array)
        self.dtype = np.dtype(np.float64) if self._packing else array.dtype
        self._raw = None
        if isinstance(array.store, LocalStore):
            absent_value = None if is_ours else array.fill_value or 0
            self._raw = RawChunks.of(array, self.name, absent_value)
        self.decoded_bytes = 0 if self._raw else prod(array.chunks) * array.dtype.itemsize
        with storage_errors(self.name, "read"):
            self._snapshot = self._retried(self._inventory.snapshot)
            self._retried(lambda: self._check_presence(is_ours))

    @classmethod
    def of(cls, array: Any, is_ours: bool = False) -> Self:
        """A user's own array. Only a local one is sent to workers: others may hold credentials."""
        is_local = isinstance(array.store, LocalStore)
        return cls(array, absolute(array.store.root) if is_local else None, is_ours)

    @property
    def is_fast(self) -> bool:
        raw = self._raw
        if raw is None or self._packing or raw.order != "C" or not raw.dtype.isnative:
            return False
        return raw.chunks[1:] == raw.shape[1:] and raw.file_bytes >= MIB

    def layout(self) -> dict[str, Any]:
        array = self._array
        codecs = [type(codec).__name__.removesuffix("Codec").lower() for codec in array.compressors]
        return {
            "zarr_format": array.metadata.zarr_format,
            "chunks": list(array.chunks),
            "shards": array.shards and list(array.shards),
            "codecs": codecs,
            "mapped": self._raw is not None,
        }

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        with storage_errors(self.name, "read"):
            if self._raw:
                return self._unpacked(self._raw.read(start, stop, verify))
            if verify:
                self._retried(lambda: self._inventory.check_blosc_lengths(start, stop))
            if prod(self.shape[1:]) == 1 and stop - start < self.grain:
                return self._unpacked(self._from_recent_chunks(start, stop))
            return self._unpacked(self._decode(start, stop))

    def verify(self, start: int, stop: int) -> None:
        if self._raw:  # Decoding verifies as it goes.
            for top in range(start // self.grain * self.grain, stop, self.grain):
                self.read(top, top + 1, verify=True)

    def take(self, positions: Array) -> Array:
        runs = np.split(positions, np.flatnonzero(np.diff(positions) > 64) + 1)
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
            return f"{self._retried(self._inventory.fingerprint)} {self._packing}"

    def check_unchanged(self) -> None:
        with storage_errors(self.name, "read"):
            if self._retried(self._inventory.snapshot) != self._snapshot:
                raise DamageError(
                    f"{self.name} changed while it was being read. "
                    "Wait until nothing writes to it, and run again."
                )

    def __getstate__(self) -> dict[str, Any]:
        # An open array would carry its credentials along. Each process opens its own.
        return self.__dict__ | {"_handle": None}

    @property
    def _array(self) -> Any:
        if self._handle is None and self._url is not None:
            self._handle = _reopen(self._url, self._path, self._run)
        return self._handle

    @property
    def _inventory(self) -> Inventory:
        return Inventory(self._array, self._url)

    def _check_presence(self, is_ours: bool) -> None:
        inventory, absent = self._inventory, 0
        for coords, stored in inventory:
            if stored is None and is_ours:
                raise damaged(inventory.name(coords), "is missing")
            absent += inventory.absent_chunks(coords, stored)
        if absent:
            warn(
                f"{self.name}: {absent} of {self._array.nchunks} chunks are not stored and read as "
                f"the fill value {self._array.fill_value}. That is right if they held nothing else."
            )

    def _from_recent_chunks(self, start: int, stop: int) -> Array:
        """One chunk of labels may serve thousands of spans, so each thread keeps its last."""
        recent, parts = self._recent, []
        for top in range(start // self.grain * self.grain, stop, self.grain):
            if recent.top != top:
                bottom = min(top + self.grain, self.shape[0])
                recent.rows, recent.top = self._select(slice(top, bottom)), top
            parts.append(recent.rows[max(start - top, 0) : stop - top].copy())
        return np.concatenate(parts)

    def _decode(self, start: int, stop: int) -> Array:
        array = self._array
        per_batch = min(max(DECODE_BATCH_BYTES // self.decoded_bytes, 1), DECODE_BATCH_CHUNKS)
        across = -(-prod(self.shape[1:]) // prod(array.chunks[1:]))
        height = max(per_batch // across, 1) * self.grain
        tops = [start, *range(start // self.grain * self.grain + height, stop, height), stop]
        strips: list[tuple[slice, ...]] = [()]
        if per_batch < across:
            width = per_batch * array.chunks[1]
            strips = [(slice(left, left + width),) for left in range(0, self.shape[1], width)]
        if len(tops) == 2 and len(strips) == 1:
            return self._select(slice(start, stop))
        rows = np.empty((stop - start, *self.shape[1:]), array.dtype)
        for top, bottom in pairwise(tops):
            for strip in strips:
                part = self._select(slice(top, bottom), *strip)
                rows[(slice(top - start, bottom - start), *strip)] = part
        return rows

    def _select(self, rows: slice, *columns: slice) -> Array:
        try:
            return np.asarray(self._retried(lambda: self._array[(rows, *columns)]))
        except Exception as error:
            if is_transport_error(error) or isinstance(error, MemoryError | StreamhsError):
                raise
            raise damaged(self._culprit(rows), f"cannot be decoded ({error})") from error

    def _culprit(self, rows: slice) -> str:
        """Codecs do not say which chunk they failed on, so try them one by one."""
        inventory = self._inventory
        for coords in inventory.coords(rows.start, rows.stop):
            extents = zip(coords, inventory.object_shape, strict=True)
            region = [slice(i * n, (i + 1) * n) for i, n in extents]
            region[0] = slice(max(region[0].start, rows.start), min(region[0].stop, rows.stop))
            try:
                self._array[tuple(region)]
            except Exception:
                return inventory.name(coords)
        return self.name

    def _retried(self, action: Callable[[], T]) -> T:
        return retried(action, self.remote)

    def _unpacked(self, values: Array) -> Array:
        return self._packing.unpack(values) if self._packing else values
