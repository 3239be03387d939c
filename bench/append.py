"""Appending 1% more rows to a store, against ingesting all its rows."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import streamhs
from bench.harness import Options, Record, seconds
from bench.stores import DISTINCT_BYTES, rows_in
from streamhs.storage.targets import require_free_space

FEATURES = 64
DAYS = 3


def run(options: Options) -> Iterator[Record]:
    rows = rows_in(options.size(4), FEATURES)
    with options.scratch() as folder:
        history, store = folder / "history.npy", folder / "store.zarr"
        require_free_space(history, options.size(4) * 21 // 10)
        days = [_write(folder / f"{day}.npy", rows // 100, day) for day in range(DAYS)]
        _write(history, rows, DAYS)
        streamhs.ingest(days[0], folder / "warm-up.zarr")
        os.sync()
        whole = seconds(partial(streamhs.ingest, history, store))
        for number, day in enumerate(days, start=1):
            os.sync()  # An append waits for the disk, which would still be writing the store.
            appending = seconds(partial(streamhs.ingest, day, store, append=True))
            yield {
                "gib": options.size(4) / 2**30,
                "append": number,
                "seconds": appending,
                "ingest_seconds": whole,
                "ratio": appending / whole,
            }


def _write(path: Path, rows: int, draw: int) -> Path:
    """Features, and the label in the last column. A large file repeats its rows."""
    X, y, _ = streamhs.Oracle(FEATURES).sample(min(rows, rows_in(DISTINCT_BYTES, FEATURES)), draw)
    distinct = np.column_stack([X, y]).astype(np.float32)
    table = np.lib.format.open_memmap(path, "w+", np.float32, (rows, FEATURES + 1))
    for top in range(0, rows, len(distinct)):
        table[top : top + len(distinct)] = distinct[: rows - top]
    return path
