"""Arrow's many types, as the few that matter here: numbers, text and lists."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamhs.files.text.cells import as_floats


def is_number(plain: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(plain) for test in tests)


def is_text(plain: pa.DataType) -> bool:
    return plain in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())


def is_list(plain: pa.DataType) -> bool:
    return isinstance(plain, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_period(stored: pa.DataType, metadata: dict[bytes, bytes] | None = None) -> bool:
    """pandas stores a Period as an integer. Unless pandas is loaded, only metadata names it."""
    name = (metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return getattr(stored, "extension_name", name) == "pandas.period"


def decoded(cells: pa.Array) -> pa.Array:
    """The values themselves, where they are wrapped or stored in a dictionary."""
    if isinstance(cells, pa.ExtensionArray):
        return cells.storage
    if pa.types.is_dictionary(cells.type):
        return decoded(cells.dictionary).take(cells.indices)
    return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells


def as_numbers(values: pa.Array) -> NDArray[Any]:
    return np.asarray(values.to_numpy(False)) if values.type == pa.float32() else as_floats(values)


def as_text(cells: pa.Array) -> pa.Array:
    """A whole number has the same digits as a float, to which pandas turns a column with gaps."""
    if pa.types.is_floating(cells.type):
        wide = cells.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less_equal(pc.abs(wide), 2.0**53))
        digits = wide.cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(is_whole, digits, cells.cast(pa.string()))
    try:
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Images, hashes and nested values.
        return _printed(cells.tolist())


def from_objects(values: Sequence[Any]) -> pa.Array:
    """Python's values as a column. Values of several types become text, as in a CSV file."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        return _printed(values)


def valid_text(text: str) -> str:
    """JSON allows half of a surrogate pair, as in a text that was cut within an emoji."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _printed(values: Sequence[Any]) -> pa.Array:
    plain = (value.tolist() if isinstance(value, np.ndarray) else value for value in values)
    return pa.array(
        [None if value is None else valid_text(str(value)) for value in plain], pa.string()
    )
