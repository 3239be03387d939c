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
from bench.harness import Options, Record, compared, seconds
from bench.speed.cases import two_classes

# About 1 MiB. The first is a whole number of pages of memory, and the second is not.
RAW_CHUNK_ROWS = (4096, 4099)


def run(options: Options) -> Iterator[Record]:
    case = two_classes(options, "far", gib=1)
    ours, default = case.store(options), streamhs.HalfspaceClassifier()
    fits = {"An `opgd`": streamhs.HalfspaceClassifier("opgd", epsilon=0.05), "A default": default}
    for clf in fits.values():
        clf.fit(ours)  # Loads the kernels, which would spoil the worst turn.
    with options.scratch() as folder:
        theirs = folder / "theirs.zarr"
        for rows in RAW_CHUNK_ROWS:
            _copy(ours, theirs, chunks=(rows, case.oracle.features), compressors=None)
            for name, clf in fits.items():
                work = {"case": f"{name} fit, raw chunks of {rows:,} rows", "gib": case.gib}
                times = compared(partial(clf.fit, theirs), partial(clf.fit, ours))
                yield work | {"against": "our chunks of 16 MiB"} | times

        X = _copy(ours, theirs)
        decoding = min(da.from_zarr(X).sum().compute, partial(X.__getitem__, ...), key=seconds)
        work = {"case": "A default fit, zarr's default codec and chunks", "gib": case.gib}
        default.fit(theirs)
        times = compared(partial(default.fit, theirs), decoding)
        yield work | {"against": "decoding them once", "passes": default.n_passes_} | times


def _copy(source: Path, target: Path, **layout: Any) -> zarr.Array:
    shutil.rmtree(target, ignore_errors=True)
    old, new = zarr.open_group(source, mode="r"), zarr.create_group(target)
    new.create_array("y", data=old["y"][:])
    X = new.create_array("X", data=old["X"][:], **layout)
    os.sync()  # Or the first measurement would share the machine with the writing.
    return X
