"""Labels in a file of their own, handed out as the rows of features arrive."""

import numpy as np

from streamhs.files.table import LabelCells, Selection, Table
from streamhs.support.errors import InputError
from streamhs.support.wording import counted


class LabelFile:
    def __init__(self, table: Table, position: int, features_name: str) -> None:
        self.name, self._features_name = table.columns.file, features_name
        self._batches = table.batches(Selection([], position), lambda _: None)
        self._rest = LabelCells([], np.empty(0, int))
        self._n_labels = self._n_rows = 0

    def take(self, n_rows: int) -> LabelCells:
        """The labels of the next rows."""
        self._n_rows += n_rows
        distinct, codes = list(self._rest.distinct), self._rest.codes
        while len(codes) < n_rows:
            if (more := self._next()) is None:
                raise self._mismatch("more rows")
            codes = np.concatenate([codes, more.codes + len(distinct)])
            distinct += more.distinct
            used, codes = np.unique(codes, return_inverse=True)
            distinct = [distinct[code] for code in used]
        self._rest = LabelCells(distinct, codes[n_rows:])
        return LabelCells(distinct, codes[:n_rows])

    def check_used_up(self) -> None:
        while self._next():
            pass
        if self._n_labels > self._n_rows:
            raise self._mismatch(counted(self._n_rows, "row"))

    def close(self) -> None:
        self._batches.close()

    def _next(self) -> LabelCells | None:
        batch = next(self._batches, None)
        if batch is None or batch.labels is None:
            return None
        self._n_labels += len(batch.labels.codes)
        return batch.labels

    def _mismatch(self, rows: str) -> InputError:
        return InputError(
            f"{self.name} has {counted(self._n_labels, 'label')}, and {self._features_name} has "
            f"{rows}. Give one label for each row, and check whether a header was taken for data."
        )
