"""Reads the sparse matrices that `scipy.sparse.save_npz` writes."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from streamhs.files.formats.npy import opened_values, read_header
from streamhs.files.locations import InputFile
from streamhs.files.table import (
    Batch,
    Columns,
    Kind,
    Selection,
    batch_rows,
    check_width,
    locate_row,
)
from streamhs.files.text.cells import encode_labels
from streamhs.model.schema import MAX_SPARSE_FEATURES
from streamhs.support.errors import BudgetError, InputError
from streamhs.support.events import Advance
from streamhs.support.sizes import format_size

# A matrix that is not CSR is held as it is stored and as CSR, beside the batches.
_COPIES = 3


class ScipyTable:
    """CSR is streamed. The other formats do not keep their rows together, and are loaded whole."""

    has_labels = False

    def __init__(self, file: InputFile, arrays: Mapping[str, InputFile], memory: int) -> None:
        self._file, self._arrays, self._memory = file, arrays, memory
        with opened_values(arrays["shape"]) as sizes, opened_values(arrays["format"]) as kind:
            shape = tuple(sizes(prod(read_header(arrays["shape"]).shape)).tolist())
            self._is_csr = kind(1).astype(str)[0] == "csr"
        values = read_header(arrays["data"])
        if len(shape) != 2 or values.dtype.kind not in "biuf":
            raise InputError(
                f"{file.name} holds a sparse array of {values.dtype} with shape {shape}. "
                "Save a matrix of real numbers with a row for each example."
            )
        self.n_rows, self.n_columns, self.n_values = (
            int(shape[0]),
            int(shape[1]),
            prod(values.shape),
        )
        if self.n_columns > MAX_SPARSE_FEATURES:
            raise InputError(
                f"{file.name} has {self.n_columns:,} columns, and the limit is "
                f"{MAX_SPARSE_FEATURES:,}. Select or hash the features first."
            )

    @cached_property
    def columns(self) -> Columns:
        check_width(self._file.name, self.n_columns)
        return Columns(self._file.name, [Kind.NUMBERS] * self.n_columns)

    def sparse_batches(self, labels: bool, advance: Advance) -> Generator[Batch]:
        start = 0
        for rows in self._rows(batch_rows(0, self._memory)):
            yield Batch(rows, None, partial(locate_row, self._file.name, start))
            start += rows.shape[0]
        advance(self._file.size)

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        start, step = 0, batch_rows(self.n_columns, self._memory)
        for rows in self._rows(step):
            values = rows.toarray()
            labels = None
            if selection.label is not None:
                labels = encode_labels(pa.array(values[:, selection.label]))
            cells = {position: pa.array(values[:, position]) for position in selection.cells}
            locate = partial(locate_row, self._file.name, start)
            yield Batch(values[:, selection.features], labels, locate, cells=cells)
            start += rows.shape[0]
        advance(self._file.size)

    def _rows(self, step: int) -> Iterator[Any]:
        """Checked CSR matrices, of at most `step` rows and about a batch's worth of values."""
        return self._streamed(step) if self._is_csr else self._loaded(step)

    def _cuts(self, starts: Any) -> Iterator[tuple[int, int]]:
        filled = np.diff(starts[:-1] // batch_rows(0, self._memory) // 2)
        return pairwise([0, *(np.flatnonzero(filled) + 1).tolist(), len(starts) - 1])

    def _streamed(self, step: int) -> Iterator[Any]:
        from scipy.sparse import csr_array

        with ExitStack() as stack:
            next_starts, next_indexes, next_values = (
                stack.enter_context(opened_values(self._arrays[name]))
                for name in ("indptr", "indices", "data")
            )
            starts = next_starts(1)
            for top in range(0, self.n_rows, step):
                starts = np.append(starts[-1], next_starts(min(step, self.n_rows - top)))
                if (
                    (np.diff(starts) < 0).any()
                    or starts[-1] > self.n_values
                    or (starts[0] and not top)
                ):
                    raise self._broken("indptr does not rise from 0 to the number of values")
                for first, last in self._cuts(starts):
                    own = starts[first : last + 1] - starts[first]
                    parts = next_values(own[-1]), next_indexes(own[-1]), own
                    yield self._checked(partial(csr_array, parts, (last - first, self.n_columns)))

    def _loaded(self, step: int) -> Iterator[Any]:
        from scipy.sparse import load_npz

        from streamhs.data.sparse_reader import as_csr

        if (need := _COPIES * sum(array.size for array in self._arrays.values())) > self._memory:
            raise BudgetError(
                f"{self._file.name} is not in the CSR format, so it must be loaded whole. That "
                f"needs a memory of {format_size(need)}. Raise --memory, or save X.tocsr()."
            )
        with self._file.stored() as stored:
            matrix = as_csr(self._checked(partial(load_npz, stored)), self._file.name)
        for top in range(0, self.n_rows, step):
            for first, last in self._cuts(matrix.indptr[top : top + step + 1]):
                yield matrix[top + first : top + last]

    def _checked(self, build: Any) -> Any:
        try:
            matrix = build()
            if hasattr(matrix, "check_format"):
                matrix.check_format()
        except (ValueError, KeyError) as error:
            raise self._broken(error) from None
        return matrix

    def _broken(self, fault: object) -> InputError:
        return InputError(f"{self._file.name} is a broken sparse matrix ({fault}). Save it again.")
