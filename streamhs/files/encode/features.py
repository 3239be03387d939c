"""Applies an encoder: a category becomes a 1, and a text a TF-IDF vector of length 1."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack, vstack

from streamhs.files.encode.terms import count_terms
from streamhs.model.encoder import Encoder, looked_up, term_key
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
        column, slices = self._encoder.columns[which], []
        for _, terms, counts in count_terms(cells, column.kind):
            keys = [term_key(term, column.kind) for term in terms]
            numbers = looked_up(keys, column.numbers)
            places = numbers + self._encoder.starts[which]
            if column.is_hashed:
                unknown = compress(keys, (numbers < 0).tolist())
                places[numbers < 0] = self._encoder.hashed_features(column, unknown)
            else:
                counts.data[numbers[counts.indices] < 0] = 0
                counts.eliminate_zeros()
                if column.kind == "category":
                    self._note_unseen(column.index, compress(terms, (numbers < 0).tolist()))
            if column.is_weighted:
                values = (1 + np.log(counts.data)) * column.idf_array[numbers[counts.indices]]
                rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
                counts.data = values / np.sqrt(np.bincount(rows, values**2))[rows]
            parts = counts.data, places[counts.indices] - self._encoder.n_numbers, counts.indptr
            slices.append(csr_array(parts, (counts.shape[0], self._width)))
        rows = vstack(slices, format="csr")
        rows.sum_duplicates()
        return rows

    def _note_unseen(self, index: int, terms: Iterable[str]) -> None:
        for term in terms:
            if len(self.unseen[index]) == _UNSEEN_EXAMPLES:
                return
            self.unseen[index][term] = None
