"""Presents a column `e` of vectors as the columns `e[0]`, `e[1]` and so on, in any format."""

from collections.abc import Collection, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from streamhs.files.columns.vectors import as_matrix
from streamhs.files.table import Batch, Columns, Kind, Locate, Selection, Table, check_width
from streamhs.support.errors import InputError
from streamhs.support.events import Advance


def expanded(table: Table, counted_by_item: Collection[int], whole: Collection[str]) -> Table:
    """A vector has one position, as users count them, unless it is in `counted_by_item`.

    The columns named in `whole` are known to be one input, however much a text looks like a list.
    """
    names, vectors = table.columns.names, table.columns.vectors
    vectors = {p: length for p, length in vectors.items() if not (names and names[p] in whole)}
    return _ExpandedTable(table, vectors, counted_by_item) if vectors else table


class _ExpandedTable:
    def __init__(
        self, table: Table, vectors: dict[int, int], counted_by_item: Collection[int]
    ) -> None:
        self._table, stored = table, table.columns
        self._vectors = vectors
        widths = [self._vectors.get(field, 1) for field in range(len(stored))]
        check_width(stored.file, sum(widths))
        self._field_of: list[int] = np.repeat(np.arange(len(stored)), widths).tolist()
        self._starts: list[int] = np.cumsum([0, *widths]).tolist()
        header, kinds, is_new_place = [], [], []
        for position, field in enumerate(self._field_of):
            item, is_vector = position - self._starts[field], field in self._vectors
            if stored.header and stored.names:
                header.append(
                    f"{stored.names[field]}[{item}]" if is_vector else stored.header[field]
                )
            kinds.append(Kind.NUMBERS if is_vector else stored.kinds[field])
            is_new_place.append(item == 0 or field in counted_by_item)
        self.columns: Columns = replace(
            stored,
            kinds=kinds,
            header=header or None,
            vectors={},
            places=(np.cumsum(is_new_place) - 1).tolist(),
            categorical={self._starts[field] for field in stored.categorical},
        )

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        fields = dict.fromkeys(self._field_of[position] for position in selection.features)
        numbers = [field for field in fields if field not in self._vectors]
        vectors = [field for field in fields if field in self._vectors]
        # The numbers are read first and then each vector whole, which may not be the order wanted.
        read = [p for f in (*numbers, *vectors) for p in range(*self._starts[f : f + 2])]
        index = {position: j for j, position in enumerate(read)}
        order = None if read == selection.features else [index[p] for p in selection.features]
        stored = Selection(
            numbers,
            None if selection.label is None else self._whole_field(selection.label),
            [self._field_of[position] for position in selection.watched],
            cells=[*map(self._whole_field, selection.cells), *vectors],
        )
        with closing(self._table.batches(stored, advance)) as batches:
            for batch in batches:
                parts = [batch.features] if numbers or not vectors else []
                for field in vectors:
                    place = partial(self._place, batch.locate, field)
                    parts.append(as_matrix(batch.cells[field], self._vectors[field], place))
                features = np.hstack(parts) if len(parts) > 1 else parts[0]
                yield replace(
                    batch,
                    features=features if order is None else features[:, order],
                    cells={p: batch.cells[self._field_of[p]] for p in selection.cells},
                )

    def _place(self, locate: Locate, field: int, row: int) -> str:
        return f"{locate(row)}, {self._table.columns.title(field)}"

    def _whole_field(self, position: int) -> int:
        if self._vectors.get(self._field_of[position], 1) > 1:
            raise InputError(
                f"{self.columns.file}: {self.columns.title(position)} belongs to a list, and can "
                "only be a feature. If it was taken for the label, name that with --label, or "
                "give --labels or --votes."
            )
        return self._field_of[position]
