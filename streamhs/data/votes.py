"""Annotators' votes, in the order of their rows, so that a block can look up its own."""

import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from crc32c import crc32c

from streamhs.data.reader import DerivedReader, Reader
from streamhs.model.classes import Label
from streamhs.support.errors import StorageError
from streamhs.support.types import Array

VOTE = np.dtype([("annotator", np.int32), ("label", np.int16)])


class SpilledArray(Reader):
    """Values in memory, which travel with a task, or in a temporary file if they are many."""

    portable = True

    def __init__(self, parts: Iterable[Array], dtype: Any, room: int) -> None:
        self.dtype, self._checksum = np.dtype(dtype), 0
        with tempfile.NamedTemporaryFile(prefix="streamhs-", delete=False) as file:
            self._path = Path(file.name)
            remove = weakref.finalize(self, self._path.unlink, missing_ok=True)
            for part in parts:
                data = np.ascontiguousarray(part, dtype).view(np.uint8).data
                self._checksum = crc32c(data, self._checksum)
                file.write(data)
            size = file.tell()
        self.shape = (size // self.dtype.itemsize,)
        self._values = np.fromfile(self._path, dtype) if size <= room else None
        if self._values is not None:
            remove()

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        if self._values is not None:
            return self._values[start:stop]
        return np.fromfile(self._path, self.dtype, stop - start, offset=start * self.dtype.itemsize)

    def take(self, positions: Array) -> Array:
        if self._values is not None:
            return np.asarray(self._values[positions])
        if len(positions) and positions[-1] - positions[0] < 2 * len(positions):
            return super().take(positions)
        return np.asarray(np.memmap(self._path, self.dtype, "r")[positions])

    def fingerprint(self) -> str:
        return str(self._checksum)

    def check_unchanged(self) -> None:
        if self._values is None and not self._path.exists():
            raise StorageError(
                f"The sorted votes in {self._path} cannot be read. Set TMPDIR to a folder that all "
                "workers share."
            )


class _WithOnes(DerivedReader):
    def __init__(self, source: Reader, positions: Array) -> None:
        super().__init__(source)
        self._source, self._positions = source, positions
        self.shape, self.dtype = source.shape, source.dtype

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        is_added = np.isin(np.arange(start, stop), self._positions)
        return np.asarray(self._source.read(start, stop) | is_added)


class Cast(NamedTuple):
    """The votes on some rows."""

    rows: Array
    """Each vote's index among those rows, rising."""
    annotators: Array
    labels: Array


@dataclass(frozen=True, eq=False)
class Votes:
    annotators: tuple[Label, ...]
    labels: tuple[Label, ...]
    """What the votes' numbers stand for."""
    starts: SpilledArray
    """(N + 1,) the votes of the row at position i are records starts[i] to starts[i + 1]."""
    records: SpilledArray
    """Of the type VOTE."""
    counted: Reader
    """1 for a row with a vote or an answer, and 0 for one that counts nowhere."""

    def counting(self, positions: Array) -> Self:
        """With these rising positions counted too."""
        return replace(self, counted=_WithOnes(self.counted, positions))

    def on(self, positions: Array) -> Cast:
        firsts = self.starts.take(positions)
        counts = self.starts.take(positions + 1) - firsts
        rows = np.repeat(np.arange(len(positions)), counts)
        shifts = firsts - (np.cumsum(counts) - counts)
        records = self.records.take(np.arange(len(rows)) + shifts[rows])
        return Cast(rows, records["annotator"].astype(np.intp), records["label"])
