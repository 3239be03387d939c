"""Gives a table the model's columns that it lacks, as columns in which every value is missing."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamhs.files.table import Batch, Kind, Locate, Selection, Table, batch_rows
from streamhs.support.events import Advance


class PaddedTable:
    """It is only for prediction, and so reads no labels."""

    def __init__(self, table: Table, names: Sequence[str], memory: int) -> None:
        self._table, self._memory, own = table, memory, table.columns
        self.columns = replace(
            own,
            kinds=[*own.kinds, *[Kind.EMPTY] * len(names)],
            header=[*(own.header or ()), *names],
            places=own.places and [*own.places, *[own.places[-1]] * len(names)],
        )

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        width = len(self._table.columns)
        is_own = np.array(selection.features, int) < width
        own = replace(
            selection,
            features=[position for position in selection.features if position < width],
            cells=[position for position in selection.cells if position < width],
        )
        step = batch_rows(len(self.columns), self._memory)
        with closing(self._table.batches(own, advance)) as batches:
            for batch in batches:
                for first in range(0, batch.n_rows, step):
                    numbers = batch.features[first : first + step]
                    features = np.full((len(numbers), len(is_own)), np.nan)
                    features[:, is_own] = numbers
                    cells = dict.fromkeys(selection.cells, pa.nulls(len(numbers), pa.string()))
                    cells |= {p: text.slice(first, step) for p, text in batch.cells.items()}
                    yield Batch(features, None, partial(_later, batch.locate, first), cells=cells)


def _later(locate: Locate, first: int, row: int) -> str:
    return locate(first + row)
