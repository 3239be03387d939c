"""A Reader is an array that can be read by rows. How the bytes arrive is its secret."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamhs.support.types import Array


def dense(chunk: Any) -> Array:
    """A chunk that dask computed, as a plain array. Masked values become NaN, to be refused."""
    if np.ma.is_masked(chunk):
        return np.where(np.ma.getmaskarray(chunk), np.nan, np.ma.getdata(chunk))
    return np.asarray(chunk.todense() if hasattr(chunk, "todense") else chunk)


class Reader(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    grain: int = 1
    """Reads are cheapest when they start and stop at multiples of this."""
    decoded_bytes: int = 0
    """The least that must be decoded to read one value. 0 means that any row can be read alone."""
    rows_at_once: int | None = None
    """How many rows to read at a time, if fewer than a span's are faster."""
    portable: bool = False
    """Whether another process can read it from a pickled copy."""
    remote: bool = False
    lazy: bool = False
    """Whether dask must compute its rows."""

    @property
    def is_fast(self) -> bool:
        """Whether kernels can read its chunks where they lie."""
        return False

    @property
    def parts(self) -> list[tuple[int, "Reader"]]:
        """The arrays that hold its rows, each with its first row. Each has chunks of its own."""
        return [(0, self)]

    @abstractmethod
    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        """Rows start to stop. With `verify`, check the chunks that begin among them."""

    def take(self, positions: Array) -> Array:
        """A copy of the rows at these rising positions, which lie within one span."""
        first = int(positions[0])
        return self.read(first, int(positions[-1]) + 1).take(positions - first, axis=0)

    def verify(self, start: int, stop: int) -> None:  # noqa: B027
        """Check every chunk that holds some of these rows, wherever it begins."""

    def prefetch(self, start: int, stop: int) -> None:  # noqa: B027
        """Hint that these rows are wanted next."""

    def rows_touched(self, start: int, stop: int, wanted: int) -> int:
        """The rows that are really read to get `wanted` of those from start to stop."""
        if not self.decoded_bytes:
            return wanted
        end = min(-(-stop // self.grain) * self.grain, self.shape[0])
        return end - start // self.grain * self.grain

    def graph(self, bounds: Array) -> tuple[Mapping[Any, Any], list[Any]]:
        """For a lazy reader: a graph, and its key for each span."""
        raise TypeError(f"{type(self).__name__} is not lazy")

    def layout(self) -> dict[str, Any]:
        """How it is chunked and encoded, if it lies in a store."""
        return {}

    def fingerprint(self) -> str | None:
        """Text that differs when the values do, if that can be told without reading them."""
        return None

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if this process does not see what was there when the reader was opened."""

    def check_shared(self) -> None:
        """The same, for a worker. Each would list a whole store, so it may check only a sample."""
        self.check_unchanged()


class DerivedReader(Reader):
    """One whose values are worked out from those of others, and so change only when theirs do."""

    def __init__(self, *sources: Reader) -> None:
        self._sources = sources
        self.portable = all(source.portable for source in sources)
        self.remote = any(source.remote for source in sources)
        self.decoded_bytes = sum(source.decoded_bytes for source in sources)

    def fingerprint(self) -> str | None:
        marks = [source.fingerprint() for source in self._sources]
        return None if None in marks else str(marks)

    def check_unchanged(self) -> None:
        for source in self._sources:
            source.check_unchanged()

    def check_shared(self) -> None:
        for source in self._sources:
            source.check_shared()


class ArrayReader(Reader):
    """A NumPy array or memory map, standing for the rows from `first` on."""

    def __init__(self, array: Array, first: int = 0) -> None:
        self._array, self._first = array, first
        self.shape, self.dtype = (first + len(array), *array.shape[1:]), array.dtype

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        return self._array[start - self._first : stop - self._first]


class NoColumns(Reader):
    """Stands in for the features while only labels are read."""

    portable = True

    def __init__(self, n_rows: int, grain: int) -> None:
        self.shape, self.dtype, self.grain = (n_rows, 0), np.dtype(np.float32), grain

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        return np.empty((stop - start, 0), self.dtype)


def rows_of(reader: Reader, wanted: Array | range, verify: bool = False) -> Array:
    """A range of rows, or those at rising positions within one span."""
    if isinstance(wanted, range):
        return reader.read(wanted.start, wanted.stop, verify)
    return reader.take(wanted)


def scattered_rows(column: Reader, positions: Array) -> Array:
    """The values at any positions, in any order."""
    if not len(positions):
        return np.empty(0, column.dtype)
    rising, order = np.unique(positions, return_inverse=True)
    groups = np.split(rising, np.flatnonzero(np.diff(rising // column.grain)) + 1)
    return np.concatenate([column.take(group) for group in groups])[order]
