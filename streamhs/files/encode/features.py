"""Applies an encoder to a batch of a table's columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamhs.files.encode.terms import slices
from streamhs.model.encoder import Encoder
from streamhs.model.features import cell_features
from streamhs.model.light.scores import SparseRows, side_by_side, stacked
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

    def __call__(self, numbers: Array, cells: Sequence[pa.Array]) -> SparseRows:
        """From the numeric inputs, and a column of text for each encoded one."""
        # Zeros are stored too, so that the numbers keep their places among the columns in use.
        return side_by_side(numbers, [self._encoded(*column) for column in enumerate(cells)])

    def to_scipy(self, rows: SparseRows) -> Any:
        from scipy.sparse import csr_array  # Slow to import.

        shape = rows.n_rows, self._encoder.n_features
        matrix = csr_array((rows.values, rows.indices, rows.starts.astype(np.int32)), shape)
        matrix.sum_duplicates()
        return matrix

    def _encoded(self, which: int, cells: pa.Array) -> SparseRows:
        column, parts = self._encoder.columns[which], []
        for _, distinct, places in slices(cells):
            features, unseen = cell_features(self._encoder, which, distinct)
            parts.append(features.take(places))
            if column.kind == "category":
                self._note_unseen(column.index, unseen)
        return stacked(parts)

    def _note_unseen(self, index: int, terms: Iterable[str]) -> None:
        for term in terms:
            if len(self.unseen[index]) == _UNSEEN_EXAMPLES:
                return
            self.unseen[index][term] = None
