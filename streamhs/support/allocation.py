"""Gives freed memory back to the system, where the allocator would hold it against the budget."""

import ctypes
import mmap
import sys
from math import prod
from typing import Any

import numpy as np

from streamhs.support.types import Array

# A process may have only some tens of thousands of maps.
SMALLEST_UNPOOLED = 2**16


def return_freed_memory() -> None:
    """glibc keeps freed arrays of up to 32 MB for reuse."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def unpooled_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array whose memory goes back to the system as soon as it is dropped."""
    if (n_bytes := prod(shape) * dtype.itemsize) < SMALLEST_UNPOOLED:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY))
