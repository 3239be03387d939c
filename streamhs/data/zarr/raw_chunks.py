"""Reads uncompressed local chunks straight from their files, several times faster than zarr."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Literal, Self

import numpy as np
from crc32c import crc32c
from zarr.codecs import BytesCodec, Crc32cCodec, TransposeCodec

from streamhs.kernels.files import read_files
from streamhs.support.errors import DamageError
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

CHECKSUM_BYTES = 4
# Mapping costs more than it saves on less than this.
SMALLEST_MAP = MIB // 4
# A huge chunk is checked through windows of this size, to keep it out of memory.
CHECK_WINDOW = 4 * MIB
# Linux heeds only the start of a longer request to read ahead.
READ_AHEAD_STEP = MIB


def damaged(where: str, cause: str) -> DamageError:
    return DamageError(f"{where} {cause}. Restore the store from a copy, or write it again.")


@dataclass(frozen=True)
class RawChunks:
    folder: str
    metadata: Any
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"]
    has_checksum: bool
    absent_value: Any
    """What a missing chunk holds, or None if no chunk may be missing."""

    @classmethod
    def of(cls, array: Any, folder: str, absent_value: Any) -> Self | None:
        """A reader for `array`, if its codecs prove that its files hold plain values."""
        metadata, dtype = array.metadata, array.dtype
        if dtype.kind not in "biuf":
            return None
        if metadata.zarr_format == 2:
            if metadata.compressor or metadata.filters:
                return None
            order, has_checksum = metadata.order, False
        else:
            codecs, order = list(metadata.codecs), "C"
            if has_checksum := isinstance(codecs[-1], Crc32cCodec):
                codecs.pop()
            if isinstance(codecs[0], TransposeCodec):
                order = "F" if codecs.pop(0).order == (1, 0) else "C"
            if len(codecs) != 1 or not isinstance(codecs[0], BytesCodec):
                return None
            endian = getattr(codecs[0].endian, "value", codecs[0].endian)
            dtype = dtype.newbyteorder(">" if endian == "big" else "<")
        shapes = array.shape, array.chunks
        return cls(folder, metadata, *shapes, dtype, order, has_checksum, absent_value)

    @property
    def chunk_bytes(self) -> int:
        return prod(self.chunks) * self.dtype.itemsize

    @property
    def file_bytes(self) -> int:
        return self.chunk_bytes + CHECKSUM_BYTES * self.has_checksum

    @property
    def holds_whole_rows(self) -> bool:
        return self.order == "C" and self.chunks[1:] == self.shape[1:]

    def read(self, start: int, stop: int, verify: bool, mapped: bool = True) -> Array:
        """Rows start to stop. Within one chunk they are a view, unmapped when it is dropped."""
        pieces = list(self._pieces(start, stop))
        if len(pieces) == 1 and self.chunks[1:] == self.shape[1:]:
            return self._read_chunk(*pieces[0], verify, mapped)
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        done = self._read_whole_chunks(start, rows, verify)
        for coords, low, high in pieces[done:]:
            top = coords[0] * self.chunks[0] + low - start
            target = rows[top : top + high - low]
            values = self._read_chunk(coords, low, high, verify, mapped)
            if len(coords) == 2:
                target = target[:, coords[1] * self.chunks[1] :][:, : self.chunks[1]]
                values = values[:, : target.shape[1]]
            target[...] = values
        return rows

    def prefetch(self, start: int, stop: int) -> None:
        """Have the disk fetch these rows while the kernel works on the ones before."""
        if self.order == "F" or not hasattr(os, "posix_fadvise"):
            return
        if min(stop - start, self.chunks[0]) * self._row_bytes < SMALLEST_MAP:
            return
        with suppress(FileNotFoundError):
            coords, _, high = next(self._pieces(stop - 1, stop))
            if _is_cached(self._path(coords), high * self._row_bytes - 1):
                return  # If the last byte comes at once, the rest most likely will.
            for coords, low, high in self._pieces(start, stop):
                _read_ahead(self._path(coords), low * self._row_bytes, high * self._row_bytes)

    @property
    def _row_bytes(self) -> int:
        return prod(self.chunks[1:]) * self.dtype.itemsize

    def _path(self, coords: tuple[int, ...]) -> str:
        return f"{self.folder}/{self.metadata.encode_chunk_key(coords)}"

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[tuple[int, ...], int, int]]:
        """Each chunk that holds some of the rows, and which of its own rows those are."""
        height = self.chunks[0]
        across = [range(-(-n // c)) for n, c in zip(self.shape[1:], self.chunks[1:], strict=True)]
        for coords in product(range(start // height, -(-stop // height)), *across):
            top = coords[0] * height
            yield coords, max(start - top, 0), min(stop - top, height)

    def _read_whole_chunks(self, start: int, rows: Array, verify: bool) -> int:
        """Fill `rows` in one compiled call, up to any chunk that needs care. Returns the count."""
        first, cut = divmod(start, self.chunks[0])
        count = len(rows) // self.chunks[0]
        if cut or not count or not self.holds_whole_rows:
            return 0
        paths = [self._path((first + k, 0)[: len(self.shape)]) for k in range(count)]
        bodies = rows[: count * self.chunks[0]].view(np.uint8).reshape(count, -1)
        checksums = read_files(paths, bodies, CHECKSUM_BYTES * self.has_checksum)
        if verify and self.has_checksum:
            for k, checksum in enumerate(checksums):
                if crc32c(bodies[k].data) != int.from_bytes(checksum, "little"):
                    return k
        return len(checksums)

    def _read_chunk(
        self, coords: tuple[int, ...], low: int, high: int, verify: bool, mapped: bool
    ) -> Array:
        path, shape = self._path(coords), (high - low, *self.chunks[1:])
        try:
            with _opened(path) as file:
                # Touching a map beyond the end of its file would kill the process.
                if (size := os.fstat(file).st_size) != self.file_bytes:
                    raise damaged(path, f"has {size} bytes and should have {self.file_bytes}")
                data = self._row_data(file, low, high, mapped)
                if verify and low == 0 and self.has_checksum:
                    is_whole = high == self.chunks[0] and self.order == "C"
                    self._verify(file, path, data if is_whole else None)
        except FileNotFoundError:
            if self.absent_value is None:
                raise damaged(path, "is missing") from None
            return np.full(shape, self.absent_value, self.dtype)
        return np.frombuffer(data, self.dtype).reshape(shape, order=self.order)

    def _row_data(self, file: int, low: int, high: int, mapped: bool) -> bytes | memoryview:
        if self.order == "C":
            return _bytes_at(file, low * self._row_bytes, (high - low) * self._row_bytes, mapped)
        size, height = self.dtype.itemsize, self.chunks[0]
        columns = range(prod(self.chunks[1:]))
        return b"".join(
            _bytes_at(file, (j * height + low) * size, (high - low) * size, False) for j in columns
        )

    def _verify(self, file: int, path: str, whole: bytes | memoryview | None) -> None:
        length, checksum = self.file_bytes - CHECKSUM_BYTES, 0
        if whole is not None:
            checksum = crc32c(whole)
        else:
            for offset in range(0, length, CHECK_WINDOW):
                window = _bytes_at(file, offset, min(CHECK_WINDOW, length - offset), True)
                checksum = crc32c(window, checksum)
        if checksum != int.from_bytes(_bytes_at(file, length, CHECKSUM_BYTES, False), "little"):
            raise damaged(path, "fails its checksum")


@contextmanager
def _opened(path: str) -> Iterator[int]:
    file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        yield file
    finally:
        os.close(file)


def _is_cached(path: str, offset: int) -> bool:
    with suppress(OSError, AttributeError), _opened(path) as file:
        return bool(os.preadv(file, [bytearray(1)], offset, os.RWF_NOWAIT))
    return False


def _read_ahead(path: str, start: int, stop: int) -> None:
    with _opened(path) as file:
        for offset in range(start, stop, READ_AHEAD_STEP):
            length = min(READ_AHEAD_STEP, stop - offset)
            os.posix_fadvise(file, offset, length, os.POSIX_FADV_WILLNEED)


def _bytes_at(file: int, offset: int, length: int, mapped: bool) -> bytes | memoryview:
    if not mapped or length < SMALLEST_MAP:
        os.lseek(file, offset, os.SEEK_SET)
        return os.read(file, length)
    lead = offset % mmap.ALLOCATIONGRANULARITY
    # MAP_POPULATE is slower: it visits every page, where a fault maps many at once.
    view = mmap.mmap(file, lead + length, access=mmap.ACCESS_READ, offset=offset - lead)
    return memoryview(view)[lead:]
