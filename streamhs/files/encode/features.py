"""Applies an encoder to a batch of a table's columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack, vstack

from streamhs.files.encode.terms import slices
from streamhs.model.encoder import Encoder
from streamhs.model.features import cell_features
from streamhs.support.errors import InputError
from streamhs.support.types import Array

_UNSEEN_EXAMPLES = 5


class FeatureMaker:
    def __init__(self, encoder: Encoder, dtype: np.dtype[Any]) -> None:
        if dtype.kind != "f" and any(column.is_weighted for column in encoder.columns):
            raise InputError(f"Text gives fractions, which {dtype} cannot hold. Use --dtype auto.")
        self._encoder = encoder
        self.unseen: dict[int, dict[str, None]] = defaultdict(dict)
        """A few categories that have no feature, by their column's index among the inputs."""
        self._width = encoder.n_features - encoder.n_numbers

    def __call__(self, numbers: Array, cells: Sequence[pa.Array]) -> Any:
        """A CSR matrix, from the numeric inputs and a column of text for each encoded one."""
        first, *others = (self._encoded(which, column) for which, column in enumerate(cells))
        # Zeros are stored too, so that the numbers keep their places among the columns in use.
        n_rows, width = numbers.shape
        entries = (
            np.tile(np.arange(width, dtype="i4"), n_rows),
            width * np.arange(n_rows + 1, dtype="i4"),
        )
        stored = csr_array((numbers.astype(float).ravel(), *entries), numbers.shape)
        return hstack([stored, sum(others, first)], format="csr")

    def _encoded(self, which: int, cells: pa.Array) -> Any:
        encoder, parts = self._encoder, []
        column = encoder.columns[which]
        for _, distinct, places in slices(cells):
            starts, indices, values, unseen = cell_features(encoder, which, distinct)
            if column.kind == "category":
                self._note_unseen(column.index, unseen)
            entries = values, indices - encoder.n_numbers, starts.astype("i4")
            parts.append(csr_array(entries, (len(distinct), self._width))[places])
        rows = vstack(parts, format="csr")
        rows.sum_duplicates()
        return rows

    def _note_unseen(self, index: int, terms: Iterable[str]) -> None:
        for term in terms:
            if len(self.unseen[index]) == _UNSEEN_EXAMPLES:
                return
            self.unseen[index][term] = None
