"""Stores to measure on, and the limits that the hardware sets on reading them."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
from numpy.typing import NDArray

import streamhs
from streamhs.data.zarr.store_writer import new_store, rows_per_chunk
from streamhs.storage.targets import require_free_space

DISTINCT_BYTES = 2**26


def rows_in(n_bytes: int, features: int, dtype: str = "float32") -> int:
    return n_bytes // (features * np.dtype(dtype).itemsize)


def repeating_store(
    path: Path, n_bytes: int, features: int, dtype: str = "float32", compression: str = "none"
) -> int:
    """A store of a few chunks' worth of rows, repeated. It is quick to make. Returns its bytes."""
    require_free_space(path, n_bytes)
    X, y, _ = streamhs.Oracle(features).sample(
        rows_in(min(n_bytes, DISTINCT_BYTES), features, dtype)
    )
    X = (X * 30 if dtype == "int8" else X).astype(dtype)
    chunk_rows, repeats = rows_per_chunk(X[0].nbytes, 10**9), max(n_bytes // DISTINCT_BYTES, 1)
    with new_store(path) as store:
        arrays = store.array("X", dtype, (chunk_rows, features), compression)
        labels = store.array("y", np.int8, (chunk_rows,))
        for _ in range(repeats):
            arrays.append(X)
            labels.append(y)
    os.sync()  # Or the first measurement would share the machine with the writing.
    return X.nbytes * repeats


def chunk_files(store: Path) -> list[Path]:
    return sorted((store / "X" / "c").glob("*/0"), key=lambda file: int(file.parent.name))


def sum_mapped(files: list[Path], threads: int) -> int:
    """The limit when the files are cached: map each, and add up its bytes."""

    def total(file: Path) -> int:
        with file.open("rb") as opened:
            mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        return _sum(np.frombuffer(mapped, np.int64, len(mapped) // 8))

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(total, files))


def read_files(files: list[Path], threads: int) -> None:
    """The limit when they are not: read each into a buffer that is used again."""

    def read(share: list[Path]) -> None:
        buffer = bytearray(2**22)
        for file in share:
            with file.open("rb", buffering=0) as opened:
                while opened.readinto(buffer):
                    pass

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, (files[k::threads] for k in range(threads))))


def evict(store: Path) -> None:
    """Drop a store from the page cache. This needs no privileges."""
    os.sync()
    for file in store.rglob("*"):
        if file.is_file():
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@numba.njit(nogil=True)
def _sum(words: NDArray) -> int:
    total = 0
    for i in range(len(words)):
        total += words[i]
    return total
