"""From rows as a Python program holds them to a model's features."""

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamhs.model.alignment import match_names
from streamhs.model.encoder import Encoder
from streamhs.model.features import cell_features
from streamhs.model.light.scores import Rows, SparseRows, side_by_side
from streamhs.model.terms import MISSING_NUMBERS
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted


class Column(NamedTuple):
    """A column as its user sees it. A vector `e` is one, and fills the inputs `e[0]`, `e[1]`…"""

    name: str
    inputs: range
    kind: str
    """`number`, `vector`, or the kind of an encoded column."""
    place: int
    """Its first feature if it is numeric, and else its place among the encoder's columns."""

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "vector")

    @property
    def features(self) -> slice:
        """Of a numeric column."""
        return slice(self.place, self.place + len(self.inputs))


@dataclass(frozen=True, eq=False)
class Inputs:
    """The values that a model takes from a row, before any are encoded."""

    n_inputs: int
    names: list[str] | None
    encoder: Encoder | None
    fills: Array | None
    """What stands for a missing value in each numeric input. Without these, one is an error."""

    def name(self, index: int) -> str:
        return self.names[index] if self.names else f"x{index}"

    def number_name(self, feature: int) -> str:
        return self.name(self._numeric_inputs[feature])

    def column_name(self, feature: int) -> str:
        """That of a numeric feature's vector, or else its own."""
        if not self.names:
            return self.number_name(feature)
        index = self._numeric_inputs[feature]
        return self.columns[bisect(self.columns, index, key=lambda c: c.inputs.start) - 1].name

    @cached_property
    def columns(self) -> list[Column]:
        encoded = enumerate(self.encoder.columns if self.encoder else [])
        known = {column.index: (column.kind, which) for which, column in encoded}
        columns, first, n_numbers = [], 0, 0
        while first < self.n_inputs:
            name, stop = self.name(first), first + 1
            kind, place = known.get(first, ("number", n_numbers))
            if kind == "number" and name.endswith("[0]"):
                name, kind = name.removesuffix("[0]"), "vector"
                while stop < self.n_inputs and self.name(stop) == f"{name}[{stop - first}]":
                    stop += 1
            columns.append(Column(name, range(first, stop), kind, place))
            first, n_numbers = stop, n_numbers + (stop - first) * (first not in known)
        return columns

    def features(self, rows: Any, first_row: int = 0) -> Rows:
        """Of some dicts, lists or texts, an array, a frame or a sparse matrix. Not of none."""
        if hasattr(rows, "tocsr") and not self.encoder:
            self._check_width(rows.shape[1])
            rows = rows.tocsr()
            return SparseRows(rows.indptr, rows.indices, rows.data)
        if self.names and hasattr(rows, "columns") and isinstance(rows.columns[0], str):
            cells = self._by_name(list(rows.columns), lambda name: list(rows[name]))
        elif hasattr(rows, "shape") or not isinstance(rows[0], Mapping):
            if (table := self._table(rows)).dtype.kind in "biuf" and not self.encoder:
                return self._filled(table.astype(float), first_row)
            cells = list(table.T.tolist())
        elif not all(isinstance(row, Mapping) for row in rows):
            raise InputError("Some rows are dicts and some are not. Give them all in one form.")
        elif self.names or self.encoder:
            given = list(map(str, dict.fromkeys(chain.from_iterable(rows))))
            cells = self._by_name(given, lambda name: [row.get(name) for row in rows])
        else:
            return self._by_position(rows)
        return self._encoded(cells, first_row)

    def _table(self, rows: Any) -> Array:
        table = np.asarray(rows, None if hasattr(rows, "shape") else object)
        if table.ndim == 1 and self.encoder and self.n_inputs == 1:
            return table[:, None]
        if table.ndim != 2:
            raise InputError(
                "The rows must be a list of dicts, or a table whose rows are equally long. "
                "Put a single row in a list."
            )
        self._check_width(table.shape[1])
        return table

    def _check_width(self, width: int) -> None:
        if width != self.n_inputs:
            raise InputError(
                f"The rows have {width} values, and the model takes {self.n_inputs}. "
                "Give the columns that it was trained on, in their order."
            )

    def _by_name(self, given: list[str], cells_of: Any) -> list[Sequence[Any]]:
        """The cells of each input. A vector may come whole, or as a column for each item."""
        cells: list[Sequence[Any]] = []
        lacking, places = [], match_names([c.name for c in self.columns], given, "The rows")
        for column, place in zip(self.columns, places.tolist(), strict=True):
            if place >= 0 and column.kind == "vector":
                cells += _items(cells_of(given[place]), column)
            elif place >= 0:
                cells.append(cells_of(given[place]))
            elif {*(items := list(map(self.name, column.inputs)))} <= {*given}:
                cells += map(cells_of, items)
            else:
                lacking.append(quoted(column.name))
        if lacking:
            raise InputError(
                f"The rows lack {len(lacking)} of the model's columns: {listing(lacking)}. "
                "Check their spelling, or give None for a missing value."
            )
        return cells

    def _by_position(self, rows: Sequence[Mapping[Any, Any]]) -> SparseRows:
        keys = list(chain.from_iterable(rows))
        for key in keys:
            if not (str(key).isdecimal() and int(key) < self.n_inputs):
                raise InputError(
                    f"A row has the key {quoted(key)}, but the model's columns have no names. Give "
                    f"an array, or dicts from positions below {self.n_inputs} to values."
                )
        values = np.array([value for row in rows for value in row.values()], float)
        starts = np.cumsum([0, *map(len, rows)])
        return SparseRows(starts, np.array(list(map(int, keys)), np.intp), values)

    def _encoded(self, cells: Sequence[Sequence[Any]], first_row: int) -> Rows:
        n_rows, numeric = len(cells[0]), self._numeric_inputs
        try:
            numbers = np.array([cells[index] for index in numeric], float)
            numbers = numbers.reshape(len(numeric), n_rows)
        except (ValueError, TypeError, OverflowError):
            numbers = np.array([self._parsed(cells[i], i, first_row) for i in numeric])
        numbers = self._filled(numbers.T, first_row)
        if not (encoder := self.encoder):
            return numbers
        texts = (list(map(_cell_text, cells[column.index])) for column in encoder.columns)
        parts = [cell_features(encoder, which, own)[0] for which, own in enumerate(texts)]
        return side_by_side(numbers, parts)

    @cached_property
    def _numeric_inputs(self) -> Sequence[int]:
        return self.encoder.numeric_inputs.tolist() if self.encoder else range(self.n_inputs)

    def _parsed(self, cells: Sequence[Any], index: int, first_row: int) -> list[float]:
        numbers = []
        for row, cell in enumerate(cells, first_row):
            text = (_cell_text(cell) or "").strip().lower()
            try:
                number = {"true": 1, "false": 0}.get(text, text)
                numbers.append(math.nan if text in MISSING_NUMBERS else float(number))
            except ValueError:
                place = f"Row {row}, {quoted(self.name(index))}"
                raise InputError(f"{place}: {quoted(text)} is not a number. Fix it.") from None
        return numbers

    def _filled(self, numbers: Array, first_row: int) -> Array:
        if self.fills is not None:
            numbers = np.where(np.isnan(numbers), self.fills, numbers)
        if not np.isfinite(numbers).all():
            row, feature = np.argwhere(~np.isfinite(numbers))[0].tolist()
            fault = "infinite. Fix it"
            if np.isnan(numbers[row, feature]):
                fault = "missing. Give one, or fit the model with --missing mean"
            name = quoted(self.number_name(feature))
            raise InputError(f"Row {first_row + row}, {name}: the value is {fault}.")
        return numbers


def _items(vectors: Sequence[Any], column: Column) -> list[Sequence[Any]]:
    length = len(column.inputs)
    vectors = [[None] * length if vector is None else vector for vector in vectors]
    if any(np.shape(vector) != (length,) for vector in vectors):
        raise InputError(f"{quoted(column.name)} must be a list of {length} numbers in each row.")
    return list(zip(*vectors, strict=True))


def _cell_text(cell: Any) -> str | None:
    """A value as it would stand in a file."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating):
        return np.format_float_positional(cell, trim="-")
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return None if text == "NaT" else text
