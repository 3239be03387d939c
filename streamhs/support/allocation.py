"""Gives freed memory back to the system, where the allocator would hold it against the budget."""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import Any

import numpy as np

from streamhs.support.types import Array

# A process may have only some tens of thousands of maps.
SMALLEST_UNPOOLED = 2**16
# glibc keeps freed arrays for reuse, up to a size that it raises by itself as far as this.
LARGEST_POOLED = 2**25
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


@contextmanager
def unpooled_from(n_bytes: int) -> Iterator[None]:
    """Meanwhile, arrays of this size go back to the system as soon as they are dropped.

    Otherwise each thread's heap keeps its own, with holes between them. Fresh pages cost time.
    """
    _pool_up_to(min(max(n_bytes, SMALLEST_UNPOOLED), LARGEST_POOLED))
    try:
        yield
    finally:
        _pool_up_to(LARGEST_POOLED)


def unpooled_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array whose memory goes back to the system as soon as it is dropped."""
    if (n_bytes := prod(shape) * dtype.itemsize) < SMALLEST_UNPOOLED:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY))


def _pool_up_to(n_bytes: int) -> None:
    if libc := _glibc():
        libc.mallopt(M_MMAP_THRESHOLD, n_bytes)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * n_bytes)


@cache
def _glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    return libc if hasattr(libc, "malloc_trim") else None
