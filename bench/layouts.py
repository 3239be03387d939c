"""Stores as other programs write them, beside the same rows in our own layout."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import zarr

import streamhs
from bench.harness import GIB, Options, Record, best_seconds
from bench.stores import rows_in

FEATURES = 64
# The first is a whole number of pages of memory, and the second is not.
RAW_CHUNK_ROWS = (4096, 4099, 8192)


def run(options: Options) -> Iterator[Record]:
    n_bytes = options.size(1)
    case = {"gib": n_bytes / GIB}
    with options.scratch() as folder:
        ours, theirs = folder / "ours.zarr", folder / "theirs.zarr"
        streamhs.generate(ours, rows_in(n_bytes, FEATURES), FEATURES, threshold=1.0)
        opgd = streamhs.HalfspaceClassifier("opgd", epsilon=0.05)
        for rows in RAW_CHUNK_ROWS:
            _copy(ours, theirs, chunks=(rows, FEATURES), compressors=None)
            fits = (partial(opgd.fit, store) for store in (ours, theirs))
            large, small = best_seconds(*fits, repeats=4)
            yield case | {"chunk_rows": rows, "seconds": small, "speed": large / small}

        X, default = _copy(ours, theirs), streamhs.HalfspaceClassifier()
        decodings = da.from_zarr(X).sum().compute, partial(X.__getitem__, ...)
        fit, *decoding = best_seconds(partial(default.fit, theirs), *decodings, repeats=3)
        costs = {"passes": default.n_passes_, "seconds": fit, "times_decoding": fit / min(decoding)}
        yield case | {"chunks": " × ".join(map(str, X.chunks))} | costs


def _copy(source: Path, target: Path, **layout: Any) -> zarr.Array:
    shutil.rmtree(target, ignore_errors=True)
    old, new = zarr.open_group(source, mode="r"), zarr.create_group(target)
    new.create_array("y", data=old["y"][:])
    X = new.create_array("X", data=old["X"][:], **layout)
    os.sync()  # Or the first measurement would share the machine with the writing.
    return X
