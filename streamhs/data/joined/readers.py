"""Readers whose rows come from several others in turn."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from streamhs.data.joined.translation import Translation
from streamhs.data.reader import DerivedReader, Reader
from streamhs.data.sparse_reader import CsrReader, SparseReader
from streamhs.kernels.csr import CsrMatrix
from streamhs.support.types import Array


class Segment(NamedTuple):
    reader: Reader
    convert: Callable[[Array], Array] = np.asarray
    """Puts its values in the terms that all the parts share. It travels to workers."""


class JoinedReader(DerivedReader):
    def __init__(
        self, parts: Sequence[Segment], dtype: DTypeLike, row_shape: tuple[int, ...] = ()
    ) -> None:
        self._parts, readers = parts, [part.reader for part in parts]
        super().__init__(*readers)
        self._tops: list[int] = np.cumsum([0, *(reader.shape[0] for reader in readers)]).tolist()
        self.shape, self.dtype = (self._tops[-1], *row_shape), np.dtype(dtype)
        self.grain = max(reader.grain for reader in readers)
        self.decoded_bytes = max(reader.decoded_bytes for reader in readers)

    @property
    def is_fast(self) -> bool:
        return all(part.reader.is_fast for part in self._parts)

    @property
    def parts(self) -> list[tuple[int, Reader]]:
        return [(top, part.reader) for top, part in zip(self._tops, self._parts, strict=False)]

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        return self._stacked(
            [
                self._parts[i].convert(reader.read(low, high, verify))
                for i, reader, low, high in self._pieces(start, stop)
            ]
        )

    def take(self, positions: Array) -> Array:
        shares = self._shares(positions)
        return self._stacked(
            [self._parts[i].convert(reader.take(own)) for i, reader, own in shares]
        )

    def verify(self, start: int, stop: int) -> None:
        for _, reader, low, high in self._pieces(start, stop):
            reader.verify(low, high)

    def prefetch(self, start: int, stop: int) -> None:
        for _, reader, low, high in self._pieces(start, stop):
            reader.prefetch(low, high)

    def rows_touched(self, start: int, stop: int, wanted: int) -> int:
        pieces = self._pieces(start, stop)
        return max(int(reader.rows_touched(low, high, wanted)) for _, reader, low, high in pieces)

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[int, Any, int, int]]:
        """The index and reader of each part that has some of the rows, and which of its own."""
        first, last = np.searchsorted(self._tops, [start, stop - 1], side="right") - 1
        for i in range(first, last + 1):
            top, bottom = self._tops[i : i + 2]
            yield i, self._parts[i].reader, max(start, top) - top, min(stop, bottom) - top

    def _shares(self, positions: Array) -> Iterator[tuple[int, Any, Array]]:
        for i, (low, high) in enumerate(pairwise(np.searchsorted(positions, self._tops))):
            if low < high:
                yield i, self._parts[i].reader, positions[low:high] - self._tops[i]

    def _stacked(self, pieces: list[Array]) -> Array:
        """Rows from a single part stay a view of its mapped chunk."""
        pieces = [piece.reshape(-1, *self.shape[1:]) for piece in pieces]
        rows = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return rows.astype(self.dtype, copy=False)


class JoinedSparseReader(JoinedReader, SparseReader):
    """Sparse features, of which some parts may be stored dense."""

    def __init__(
        self, parts: Sequence[tuple[Reader, Translation | None]], dtype: DTypeLike, n_columns: int
    ) -> None:
        """Each reader comes with a translation, unless its features are the shared ones."""
        self._readers = [r if isinstance(r, SparseReader) else _AsSparse(r) for r, _ in parts]
        self._translations = [translation for _, translation in parts]
        self._n_filled = max(len(moved.filled) if moved else 0 for _, moved in parts)
        super().__init__([Segment(reader) for reader in self._readers], dtype, (n_columns,))

    read, take = SparseReader.read, SparseReader.take

    @property
    def n_values(self) -> int:
        return sum(reader.n_values for reader in self._readers) + self._n_filled * self.shape[0]

    @cached_property
    def longest_row(self) -> int:
        return max(reader.longest_row for reader in self._readers) + self._n_filled

    def bounds(self, rows: int, values: int) -> Array:
        if self._n_filled:  # The means get half of the room.
            values = max(values // 2, 1)
            rows = min(rows, max(values // self._n_filled, 1))
        tops = zip(self._tops, self._readers, strict=False)
        return np.concatenate(
            [[0], *(top + reader.bounds(rows, values)[1:] for top, reader in tops)]
        )

    def sparse_rows(self, start: int, stop: int, verify: bool = False) -> CsrMatrix:
        first, *later = (
            self._in_shared_terms(i, reader.sparse_rows(low, high, verify))
            for i, reader, low, high in self._pieces(start, stop)
        )
        return first.followed_by(later) if later else first

    def csr_arrays(self) -> tuple[Reader, Reader, Reader]:
        """The `indptr`, `indices` and `data` of all the rows. Every part must be stored so."""
        indptr, indices, data, n_values = [Segment(Positions(1))], [], [], 0
        for reader, moved in zip(self._readers, self._translations, strict=True):
            assert isinstance(reader, CsrReader)
            assert moved is None or moved.only_moves
            starts, columns, values = reader.arrays
            indptr.append(Segment(_AllButFirst(starts), partial(np.add, n_values)))
            indices.append(Segment(columns, np.asarray if moved is None else moved.targets.take))
            data.append(Segment(values))
            n_values += reader.n_values
        dtype = data[0].reader.dtype
        return (
            JoinedReader(indptr, np.int64),
            JoinedReader(indices, np.int32),
            JoinedReader(data, dtype),
        )

    @property
    def keeps_first_columns(self) -> bool:
        """Whether each column of the first part has the index that it is stored with."""
        moved = self._translations[0]
        return moved is None or np.array_equal(moved.targets, np.arange(len(moved.targets)))

    def _in_shared_terms(self, i: int, rows: CsrMatrix) -> CsrMatrix:
        values = rows.values.astype(np.result_type(self.dtype, np.float32), copy=False)
        rows, moved = (
            CsrMatrix(rows.starts, rows.indices, values, self.shape[1]),
            self._translations[i],
        )
        return rows if moved is None else moved.of_sparse(rows)


class _AsSparse(JoinedReader, SparseReader):
    def __init__(self, dense: Reader) -> None:
        super().__init__([Segment(dense)], dense.dtype, dense.shape[1:])

    @property
    def n_values(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def longest_row(self) -> int:
        return self.shape[1]

    def bounds(self, rows: int, values: int) -> Array:
        step = max(min(rows, values // self.shape[1]), 1)
        return np.append(np.arange(0, self.shape[0], step), self.shape[0])

    def sparse_rows(self, start: int, stop: int, verify: bool = False) -> CsrMatrix:
        from scipy.sparse import csr_array

        rows = self.read(start, stop, verify)
        return CsrMatrix.of(csr_array(rows.astype(np.result_type(rows, np.float32), copy=False)))


class _AllButFirst(Reader):
    def __init__(self, reader: Reader) -> None:
        self._reader, self.shape, self.dtype = reader, (reader.shape[0] - 1,), reader.dtype

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        lead = 1 if start == 0 else 0  # A chunk is verified by the read that has its first row.
        return self._reader.read(start + 1 - lead, stop + 1, verify)[lead:]


class Positions(Reader):
    """The row numbers of data that has dropped no rows."""

    portable = True

    def __init__(self, n_rows: int) -> None:
        self.shape, self.dtype = (n_rows,), np.dtype(np.int64)

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        return np.arange(start, stop)

    def take(self, positions: Array) -> Array:
        return positions

    def fingerprint(self) -> str:
        return str(self.shape)
