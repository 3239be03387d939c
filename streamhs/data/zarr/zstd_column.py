"""Decodes a local column in zarr's default codec without zarr's event loop.

A chunk of labels is so small that the loop takes ten times as long as decoding it, under the GIL.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numcodecs import Zstd
from zarr.codecs import BytesCodec, ZstdCodec

from streamhs.support.types import Array


@dataclass(frozen=True)
class ZstdColumn:
    folder: str
    metadata: Any
    chunk_rows: int
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, array: Any, folder: str) -> Self | None:
        metadata, dtype = array.metadata, array.dtype
        if array.ndim != 1 or dtype.kind not in "biuf":
            return None
        if metadata.zarr_format == 2:
            if metadata.filters or not isinstance(metadata.compressor, Zstd):
                return None
        elif tuple(map(type, metadata.codecs)) != (BytesCodec, ZstdCodec):
            return None
        else:
            endian = metadata.codecs[0].endian
            dtype = dtype.newbyteorder(">" if getattr(endian, "value", endian) == "big" else "<")
        return cls(folder, metadata, array.chunks[0], dtype)

    def read(self, start: int, stop: int) -> Array | None:
        """None if a chunk is absent or damaged. zarr then fills it in, or says what is wrong."""
        parts = []
        for chunk in range(start // self.chunk_rows, -(-stop // self.chunk_rows)):
            top = chunk * self.chunk_rows
            try:
                stored = Path(self.folder, self.metadata.encode_chunk_key((chunk,))).read_bytes()
                values = np.frombuffer(Zstd().decode(stored), self.dtype).reshape(self.chunk_rows)
            except (OSError, RuntimeError, ValueError):
                return None
            parts.append(values[max(start - top, 0) : stop - top])
        return np.concatenate(parts) if parts else None
