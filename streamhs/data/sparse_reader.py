"""Readers of sparse rows, and the checks that make their arrays safe for the kernels."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from streamhs.data.delegation import from_workers
from streamhs.data.reader import ArrayReader, DerivedReader, Reader, dense
from streamhs.kernels.csr import CsrMatrix
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# `indptr` is scanned this many rows at a time.
SCAN_ROWS = 2**17
# No span crosses a multiple of this, so that workers can cut these stretches side by side.
STRETCH_ROWS = 2**22
# Wanted rows that lie further apart than this are read apart, unless the runs are too many.
RUN_GAP = MOST_RUNS = 64


class SparseReader(Reader):
    """Rows that are stored as their non-zeros. `read` and `take` fill in the zeros."""

    @property
    @abstractmethod
    def n_values(self) -> int: ...

    @property
    @abstractmethod
    def longest_row(self) -> int:
        """The most values that a span of one row may hold."""

    @abstractmethod
    def bounds(self, rows: int, values: int) -> Array:
        """Where to cut spans of at most this many rows, and values unless one row has more."""

    def expect_bounds(self, rows: int, values: int) -> None:
        """Hint at the next call of `bounds`, so that one scan may also find `longest_row`."""

    @abstractmethod
    def sparse_rows(self, start: int, stop: int, verify: bool = False) -> CsrMatrix: ...

    def sparse_take(self, positions: Array) -> CsrMatrix:
        runs = np.split(positions, np.flatnonzero(np.diff(positions) > RUN_GAP) + 1)
        if self.decoded_bytes or len(runs) > MOST_RUNS:
            runs = [positions]
        first, *later = (self.sparse_rows(r[0], r[-1] + 1).take(r - r[0]) for r in runs)
        return first.followed_by(later) if later else first

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        return self._filled(self.sparse_rows(start, stop, verify))

    def take(self, positions: Array) -> Array:
        return self._filled(self.sparse_take(positions))

    def _filled(self, rows: CsrMatrix) -> Array:
        """Memory was planned for the stored dtype, which may be narrower than the kernels'."""
        dtype = self.dtype if self.dtype.itemsize == 1 else rows.dtype
        return np.asarray(rows.to_scipy().astype(dtype, copy=False).toarray())


class CsrReader(DerivedReader, SparseReader):
    """The three arrays of the CSR format, wherever they lie, for the rows from `first` on."""

    def __init__(
        self,
        indptr: Reader,
        indices: Reader,
        data: Reader,
        shape: tuple[int, int],
        name: str = "X",
        first: int = 0,
    ) -> None:
        super().__init__(indptr, indices, data)
        self._indptr, self._indices, self._data = indptr, indices, data
        self._name, self._first = name, first
        self._expected: dict[tuple[int, int], Array] = {}
        self.shape, self.dtype = (first + shape[0], shape[1]), data.dtype
        if any(len(part.shape) != 1 for part in self.arrays):
            raise self._broken("its data, indices and indptr must each have one dimension")
        if indptr.dtype.kind not in "iu" or indices.dtype.kind not in "iu":
            raise self._broken(f"indptr holds {indptr.dtype} and indices {indices.dtype}")
        if indptr.shape[0] != shape[0] + 1:
            raise self._broken(f"indptr has {indptr.shape[0]} entries for {shape[0]} rows")
        if indices.shape != data.shape:
            raise self._broken(f"it has {indices.shape[0]} indices for {data.shape[0]} values")

    @classmethod
    def of(cls, rows: CsrMatrix) -> Self:
        starts, indices, values = map(ArrayReader, rows.arrays)
        return cls(starts, indices, values, rows.shape)

    @classmethod
    def of_matrix(cls, matrix: Any, name: str = "X", first: int = 0) -> Self:
        """A sparse matrix in any of SciPy's formats. One in CSR is not copied."""
        rows = as_csr(matrix, name)
        indptr, indices, data = map(ArrayReader, (rows.indptr, rows.indices, rows.data))
        return cls(indptr, indices, data, rows.shape, name, first)

    @property
    def arrays(self) -> tuple[Reader, Reader, Reader]:
        return self._indptr, self._indices, self._data

    @property
    def is_fast(self) -> bool:
        return not self.decoded_bytes

    @property
    def n_values(self) -> int:
        return self._data.shape[0]

    def layout(self) -> dict[str, Any]:
        return (self._data if self.n_values else self._indptr).layout()

    @cached_property
    def longest_row(self) -> int:
        return self._cut(STRETCH_ROWS, self.n_values)[1]

    def expect_bounds(self, rows: int, values: int) -> None:
        if "longest_row" not in vars(self):
            self._expected[rows, values] = self.bounds(rows, values)

    def bounds(self, rows: int, values: int) -> Array:
        if (found := self._expected.pop((rows, values), None)) is not None:
            return found
        bounds, vars(self)["longest_row"] = self._cut(rows, values)
        return bounds

    def sparse_rows(self, start: int, stop: int, verify: bool = False) -> CsrMatrix:
        starts, d = self._starts(start, stop, verify), self.shape[1]
        low, high = int(starts[0]), int(starts[-1])
        indices, values = (
            part.read(low, high, verify) if low < high else np.empty(0, part.dtype)
            for part in (self._indices, self._data)
        )
        if (entry := _first_outside(indices, d)) is not None:
            self.verify(start, stop)  # Damage would be the real cause.
            row = start + int(np.searchsorted(starts, low + entry, side="right")) - 1
            raise self._broken(f"row {row} has index {indices[entry]}, and there are {d} columns")
        values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        return CsrMatrix(starts - low, indices.astype(np.int32, copy=False), values, d)

    def verify(self, start: int, stop: int) -> None:
        self._indptr.verify(start - self._first, stop - self._first + 1)
        low, high = self._value_range(start, stop)
        self._indices.verify(low, high)
        self._data.verify(low, high)

    def prefetch(self, start: int, stop: int) -> None:
        if self.portable and self.is_fast:
            low, high = self._value_range(start, stop)
            self._indices.prefetch(low, high)
            self._data.prefetch(low, high)

    def _cut(self, rows: int, values: int) -> tuple[Array, int]:
        """The bounds of the spans, and the most values in a row."""
        n_rows = self.shape[0] - self._first
        parts = list(pairwise([*range(0, max(n_rows, 1), STRETCH_ROWS), n_rows]))
        cut = partial(self._cut_stretch, rows, values)
        tops, longest = zip(*(from_workers(cut, parts, [self]) or map(cut, parts)), strict=True)
        return np.concatenate([*tops, [self.shape[0]]]), max(longest)

    def _cut_stretch(self, rows: int, values: int, part: tuple[int, int]) -> tuple[list[int], int]:
        tops, first_value, longest = [self._first + part[0]], None, 0
        for top, starts in self._scan(part[0], part[1] + 1):
            first_value = int(starts[0]) if first_value is None else first_value
            longest = max(longest, int(np.diff(starts).max(initial=0)))
            while True:
                fitting = top + int(np.searchsorted(starts, first_value + values, side="right")) - 1
                stop = max(min(fitting, tops[-1] + rows), tops[-1] + 1)
                if stop >= top + len(starts) - 1:  # The span may go on into the rows that follow.
                    break
                tops.append(stop)
                first_value = int(starts[stop - top])
        return tops, longest

    def _scan(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Part of `indptr`, checked: each piece's first row, and its rows' starts and last end."""
        top, starts = self._first + start, np.empty(0, np.int64)
        for low in range(start, stop, SCAN_ROWS):  # Overlapping pieces would fetch chunks twice.
            stored = self._indptr.read(low, min(low + SCAN_ROWS, stop), True).astype(np.int64)
            starts = np.concatenate([starts[-1:], stored])
            yield top, self._checked(starts, top)
            top += len(starts) - 1

    def _starts(self, start: int, stop: int, verify: bool = False) -> Array:
        stored = self._indptr.read(start - self._first, stop - self._first + 1, verify)
        return self._checked(stored.astype(np.int64), start)

    def _checked(self, starts: Array, start: int) -> Array:
        if fault := _fault_of_indptr(starts, start, start == self._first, self.n_values):
            raise self._broken(fault)
        if start + len(starts) - 1 == self.shape[0] and starts[-1] != self.n_values:
            raise self._broken(f"indptr ends at {starts[-1]}, and there are {self.n_values} values")
        return starts

    def _value_range(self, start: int, stop: int) -> tuple[int, int]:
        low, high = self._starts(start, stop)[[0, -1]].tolist()
        return low, high

    def _broken(self, fault: str) -> InputError:
        return _broken(self._name, fault)


def is_sparse(X: Any) -> bool:
    """Whether it is a sparse table of SciPy's, or of the `sparse` package's."""
    converts = hasattr(type(X), "tocsr") or hasattr(type(X), "to_scipy_sparse")
    return bool(converts and X.ndim == 2 and getattr(X, "fill_value", 0) == 0)


def chunk_reader(chunk: Any, first: int) -> Reader:
    """A chunk that dask computed, standing for the rows from `first` on."""
    if is_sparse(chunk):
        return CsrReader.of_matrix(chunk, first=first)
    return ArrayReader(dense(chunk), first)


def as_csr(matrix: Any, name: str = "X") -> Any:
    """As SciPy's CSR. SciPy converts without checking, and a bad index would crash it."""
    matrix, fault = matrix.to_scipy_sparse() if hasattr(matrix, "to_scipy_sparse") else matrix, None
    if matrix.format in ("csc", "bsr"):
        outer, inner = matrix.shape[::-1]
        if matrix.format == "bsr":
            outer, inner = np.floor_divide(matrix.shape, matrix.blocksize)
        n_values = min(len(matrix.indices), len(matrix.data))
        if len(matrix.indptr) != outer + 1:
            fault = f"indptr has {len(matrix.indptr)} entries and should have {outer + 1}"
        fault = fault or _fault_of_indptr(matrix.indptr, 0, True, n_values)
        fault = fault or _fault_of_indices([matrix.indices], [inner])
    elif matrix.format == "coo":
        fault = _fault_of_indices(matrix.coords, matrix.shape)
    if fault:
        raise _broken(name, fault)
    return matrix.tocsr()


def _fault_of_indptr(starts: Array, first: int, is_beginning: bool, n_values: int) -> str | None:
    if starts[0] < 0 or (is_beginning and starts[0]):
        return f"indptr[{first}] is {starts[0]}"
    for i in np.flatnonzero(starts[1:] < starts[:-1])[:1]:
        return f"indptr falls from {starts[i]} to {starts[i + 1]} at entry {first + i + 1}"
    if starts[-1] > n_values:
        return f"indptr reaches {starts[-1]}, and there are {n_values} values"
    return None


def _fault_of_indices(axes: Any, sizes: Any) -> str | None:
    for indices, size in zip(axes, sizes, strict=True):
        if (entry := _first_outside(indices, size)) is not None:
            return f"entry {entry} has index {indices[entry]}, on an axis of {size}"
    return None


def _first_outside(indices: Array, size: int) -> int | None:
    if not len(indices) or (indices.min() >= 0 and indices.max() < size):
        return None
    return int(((indices < 0) | (indices >= size)).argmax())


def _broken(name: str, fault: str) -> InputError:
    return InputError(f"{name} is a broken sparse matrix: {fault}. Build or write it again.")
