"""Columns that hold a vector in each row: lists, lists written as text, and Spark ML's struct."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamhs.files.columns.arrow_types import as_numbers, as_text, is_list, is_number, is_text
from streamhs.files.table import Kind
from streamhs.files.text.cells import are_missing, kind_of, parse_column
from streamhs.support.errors import InputError

Place = Callable[[int], str]

SHORTENED = (
    "the vector was shortened with '...' when it was saved, so most of its values are lost. Save "
    "the table as Parquet or the vectors with .tolist(), or leave the column out with --drop."
)
_SPARK_FIELDS = {"type", "size", "indices", "values"}
_TRIAL_VECTORS = 4


def vector_length(sample: pa.Array) -> int | None:
    """The length of the vectors in a column, if its first cells hold any."""
    if _is_spark(sample.type) and not is_text(sample.type["values"].type.value_type):
        lengths = _spark_lengths(sample)
    elif is_list(sample.type) and is_number(sample.type.value_type):
        lengths = pc.list_value_length(sample)
    elif (words := _written_numbers(sample)) is not None:
        lengths = pc.list_value_length(words)
    else:
        return None
    # Lists of many lengths are tokens or tags. A few odd lengths are errors, found later.
    usual = pc.mode(lengths).to_pylist()
    if usual and usual[0]["count"] >= 0.75 * len(lengths.drop_null()):
        return usual[0]["mode"] if usual[0]["mode"] > is_text(sample.type) else None
    return None


def is_shortened(sample: pa.Array) -> bool:
    """Whether these are long vectors as NumPy prints them: `[1. 2. 3. ... 7. 8. 9.]`."""
    words = _written_numbers(sample)
    return words is not None and pc.index(words.flatten(), "...").as_py() >= 0


def as_matrix(cells: pa.Array, length: int, place: Place) -> NDArray[Any]:
    """A column of vectors as rows, with NaN for a missing vector."""
    if cells.null_count == len(cells):
        return np.full((len(cells), length), np.nan)
    if _is_spark(cells.type):
        return _from_spark(cells, length, place)
    lists = cells if is_list(cells.type) else _split(as_text(cells))
    items, rows = lists.flatten(), np.flatnonzero(lists.is_valid().to_numpy(False))
    if is_text(items.type) and (item := pc.index(items, "...").as_py()) >= 0:
        raise InputError(f"{place(pc.list_parent_indices(lists)[item].as_py())}: {SHORTENED}")
    _check_lengths(pc.list_value_length(lists), length, place)
    if is_number(items.type):
        numbers = as_numbers(items)
    else:
        numbers = parse_column(as_text(items), lambda item: place(int(rows[item // length])))
    if not lists.null_count:
        return numbers.reshape(-1, length)
    matrix = np.full((len(lists), length), np.nan)
    matrix[rows] = numbers.reshape(-1, length)
    return matrix


def _check_lengths(lengths: pa.Array, length: int, place: Place) -> None:
    if (row := pc.index(pc.not_equal(lengths, length), True).as_py()) >= 0:
        raise InputError(
            f"{place(row)}: a list of length {lengths[row]}, where the other rows have {length}. "
            "Fix the row, or leave the column out with --drop."
        )


def _written_numbers(sample: pa.Array) -> pa.Array | None:
    """The items of each cell, if most cells are numbers between square brackets."""
    if not is_text(sample.type):
        return None
    text = as_text(sample)
    bracketed = text.filter(pc.match_substring_regex(text, r"(?s)^\s*\[.*\]\s*$"))
    if not len(bracketed) or 2 * len(bracketed) < len(text.filter(pc.invert(are_missing(text)))):
        return None
    words = _split(bracketed)
    return words if kind_of(words[:_TRIAL_VECTORS].flatten().tolist()) is Kind.NUMBERS else None


def _split(text: pa.Array) -> pa.Array:
    text = pc.if_else(are_missing(text), None, text)
    if pc.any(pc.ends_with(text, ")]")).as_py():  # Python prints list(array) as [np.float32(1.5)].
        text = pc.replace_substring_regex(text, r"np\.\w+\(|\)", "")
    return pc.ascii_split_whitespace(
        pc.ascii_trim(pc.replace_substring(text, ",", " "), "[] \t\r\n")
    )


def _is_spark(stored: pa.DataType) -> bool:
    """Spark's JSON writer leaves out the null fields, which are those of a sparse vector."""
    names = {field.name for field in stored} if pa.types.is_struct(stored) else set()
    return (
        {"type", "values"} <= names <= _SPARK_FIELDS
        and is_list(stored["values"].type)
        and (names == _SPARK_FIELDS or pa.types.is_integer(stored["type"].type))
    )


def _spark_field(vectors: pa.Array, name: str, wanted: pa.DataType) -> pa.Array:
    is_absent = vectors.type.get_field_index(name) < 0
    return (
        pa.nulls(len(vectors), wanted) if is_absent else pc.struct_field(vectors, name).cast(wanted)
    )


def _spark_lengths(vectors: pa.Array) -> pa.Array:
    """Only a sparse vector states its size."""
    counts = pc.list_value_length(pc.struct_field(vectors, "values")).cast(pa.int64())
    return pc.coalesce(_spark_field(vectors, "size", pa.int64()), counts)


def _from_spark(vectors: pa.Array, length: int, place: Place) -> NDArray[np.float64]:
    _check_lengths(_spark_lengths(vectors), length, place)
    values = pc.struct_field(vectors, "values")
    indexes = _spark_field(vectors, "indices", pa.list_(pa.int64()))
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    is_sparse = indexes.is_valid().to_numpy(False)
    expected = pc.list_value_length(indexes).fill_null(length).to_numpy()
    faults = values.is_valid().to_numpy(False) & (counts != expected)
    rows = np.repeat(np.arange(len(vectors)), counts)
    columns = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    if not faults.any():
        columns[is_sparse[rows]] = indexes.flatten().fill_null(-1).to_numpy()
        faults[rows[(columns < 0) | (columns >= length)]] = True
    if faults.any():
        raise InputError(
            f"{place(int(faults.argmax()))}: the vector's indices do not fit its values and its "
            f"size of {length}. Fix the row."
        )
    matrix = np.zeros((len(vectors), length))
    matrix[rows, columns] = as_numbers(values.flatten())
    matrix[values.is_null().to_numpy(False)] = np.nan
    return matrix
