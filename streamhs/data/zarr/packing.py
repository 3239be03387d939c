"""Packed values and marks for missing ones, which xarray writes and zarr does not apply."""

import base64
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.support.types import Array


class Packing(NamedTuple):
    scale: float
    offset: float
    missing: tuple[float, ...]

    @classmethod
    def of(cls, array: Any) -> Self | None:
        if array.dtype.kind not in "iuf":
            return None
        attributes = dict(array.attrs)
        scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
        is_packed = (scale, offset) != (1, 0)
        marks = [attributes.get("_FillValue"), *np.ravel(attributes.get("missing_value", []))]
        # In zarr v2, xarray keeps its mark for missing values as the array's own fill value.
        if "_ARRAY_DIMENSIONS" in attributes and (is_packed or array.fill_value != 0):
            marks.append(array.fill_value)
        numbers = (_decoded(mark) for mark in marks if mark is not None)
        missing = tuple(number for number in numbers if not np.isnan(number))
        return cls(scale, offset, missing) if is_packed or missing else None

    def unpack(self, stored: Array) -> Array:
        values = stored.astype(np.float64)
        values *= self.scale
        values += self.offset
        for mark in self.missing:
            values[stored == mark] = np.nan
        return values


def _decoded(mark: Any) -> float:
    try:
        return float(mark)
    except ValueError:  # In zarr v3, xarray writes a float as the base64 of its bytes.
        return float(np.frombuffer(base64.b64decode(mark), "<f8")[0])
