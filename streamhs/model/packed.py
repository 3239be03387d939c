"""An array of floats inside a JSON document, as base64 text with a checksum."""

import base64
import io
import json
from typing import IO, Annotated, Any, Literal

import numpy as np
from crc32c import crc32c
from msgspec import Meta, Struct

from streamhs.support.types import Array

# A multiple of 3, so that the pieces' base64 joins up without padding.
_PIECE_BYTES = 3 * 2**20

_Length = Annotated[int, Meta(ge=1)]


class PackedMatrix(Struct):
    dtype: Literal["<f4", "<f8"]
    shape: tuple[_Length, _Length]
    crc32c: int
    base64: bytes

    def unpacked(self, name: str) -> Array:
        """As float64. Damage is a ValueError."""
        size = self.shape[0] * self.shape[1] * np.dtype(self.dtype).itemsize
        if len(self.base64) != size or crc32c(self.base64) != self.crc32c:
            raise ValueError(f"`{name}` does not match its shape and checksum")
        values = np.frombuffer(self.base64, self.dtype).reshape(self.shape)
        if not np.isfinite(values).all():
            raise ValueError(f"`{name}` holds a number that is not finite")
        return values.astype(np.float64)


def narrowest(matrix: Array) -> Array:
    """In float32 where that loses nothing."""
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(matrix, "<f4")
    return values if np.array_equal(values, matrix) else np.ascontiguousarray(matrix, "<f8")


def packed(matrix: Array) -> Any:
    """A small `PackedMatrix`, as JSON values."""
    write_packed(matrix, text := io.BytesIO())
    return json.loads(text.getvalue())


def write_packed(matrix: Array, file: IO[bytes]) -> None:
    """Write the JSON of a `PackedMatrix`."""
    if not np.isfinite(matrix).all():
        raise ValueError("Coefficients that are not finite cannot be saved.")
    values = narrowest(matrix)
    data = values.reshape(-1).view(np.uint8).data
    layout = f'"dtype": "{values.dtype.str}", "shape": {list(values.shape)}'
    file.write(f'{{{layout}, "crc32c": {crc32c(data)}, "base64": "'.encode())
    for start in range(0, len(data), _PIECE_BYTES):
        file.write(base64.b64encode(data[start : start + _PIECE_BYTES]))
    file.write(b'"}')
