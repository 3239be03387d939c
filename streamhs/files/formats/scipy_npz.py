"""Reads the sparse matrices that `scipy.sparse.save_npz` writes."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamhs.files.formats.npy import opened_values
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
from streamhs.support.errors import BudgetError, InputError
from streamhs.support.events import Advance
from streamhs.support.sizes import format_size

# A matrix that is not CSR is held as it is stored and as CSR, beside the batches.
_COPIES = 3


class ScipyTable:
    """CSR is streamed. The other formats do not keep their rows together, and are loaded whole."""

    def __init__(self, file: InputFile, arrays: Mapping[str, InputFile], memory: int) -> None:
        self._file, self._arrays, self._memory = file, arrays, memory
        with opened_values(arrays["shape"]) as shape, opened_values(arrays["format"]) as kind:
            self.n_rows, self._n_columns = map(int, shape(2))
            self._is_csr = kind(1).astype(str)[0] == "csr"
        check_width(file.name, self._n_columns)
        self.columns = Columns(file.name, [Kind.NUMBERS] * self._n_columns)

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        start, step = 0, batch_rows(self._n_columns, self._memory)
        for rows in self._streamed(step) if self._is_csr else self._loaded(step):
            values = rows.toarray()
            labels = None
            if selection.label is not None:
                labels = encode_labels(pa.array(values[:, selection.label]))
            cells = {position: pa.array(values[:, position]) for position in selection.cells}
            locate = partial(locate_row, self._file.name, start)
            yield Batch(values[:, selection.features], labels, locate, cells=cells)
            start += rows.shape[0]
        advance(self._file.size)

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
                n_values, shape = max(starts[-1] - starts[0], 0), (len(starts) - 1, self._n_columns)
                parts = next_values(n_values), next_indexes(n_values), starts - starts[0]
                yield self._checked(partial(csr_array, parts, shape))

    def _loaded(self, step: int) -> Iterator[Any]:
        from scipy.sparse import load_npz

        if (need := _COPIES * sum(array.size for array in self._arrays.values())) > self._memory:
            raise BudgetError(
                f"{self._file.name} is not in the CSR format, so it must be loaded whole. That "
                f"needs a memory of {format_size(need)}. Raise --memory, or save X.tocsr()."
            )
        with self._file.stored() as stored:
            matrix = self._checked(partial(load_npz, stored)).tocsr()
        return (matrix[top : top + step] for top in range(0, self.n_rows, step))

    def _checked(self, build: Any) -> Any:
        try:
            matrix = build()
            if hasattr(matrix, "check_format"):
                matrix.check_format()
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{self._file.name} is a broken sparse matrix ({error}). Save it again."
            ) from None
        return matrix
