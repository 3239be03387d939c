"""The large data that the timed benchmarks share. Each store is written once in a run."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import numpy as np
import zarr
from scipy.sparse import save_npz

import streamhs
from bench import sparse_rows
from bench.harness import GIB, Options
from bench.stores import rows_in
from streamhs.data.synthetic.oracle import write_examples

CLASSES = streamhs.Oracle(384, 0.2, "uniform", classes=100, overlap=0.33, correlation=0.9)


@dataclass(frozen=True)
class Planted:
    oracle: streamhs.Oracle
    rows: int
    dtype: str = "float32"

    @property
    def gib(self) -> float:
        return self.rows * self.oracle.features * np.dtype(self.dtype).itemsize / GIB

    def store(self, options: Options) -> Path:
        if not (path := options.shared / f"{joblib.hash(repr(self))}.zarr").exists():
            write_examples(self.oracle, path, self.rows, dtype=self.dtype)
            os.sync()  # Or the first measurement would share the machine with the writing.
        return path


def two_classes(
    options: Options, noise: str, gib: float = 4, features: int = 64, dtype: str = "float32"
) -> Planted:
    rows = rows_in(options.size(gib), features, dtype)
    return Planted(streamhs.Oracle(features, 0.05, noise, 1.0), rows, dtype)


def many_classes(options: Options) -> Planted:
    if options.quick:
        return Planted(replace(CLASSES, features=48, classes=12), 100_000)
    return Planted(CLASSES, 1_000_000)


def sparse_store(options: Options) -> Path:
    n_rows = sparse_rows.rows_for(options)
    if not (path := options.shared / f"sparse-{n_rows}.zarr").exists():
        with options.scratch() as folder:
            X, y, _ = sparse_rows.sample(n_rows, 0)
            save_npz(folder / "X.npz", X, compressed=False)
            np.save(folder / "y.npy", y)
            streamhs.ingest(folder / "X.npz", path, labels=folder / "y.npy", layout="sparse")
        os.sync()
    return path


def large_fits(options: Options) -> dict[str, Path]:
    """A store for each of the default solver's routes."""
    makers = {
        "two classes, `far`": lambda: two_classes(options, "far").store(options),
        "two classes, `margin`": lambda: two_classes(options, "margin").store(options),
        "many classes": lambda: many_classes(options).store(options),
        "sparse rows": lambda: sparse_store(options),
    }
    return {name: make() for name, make in makers.items() if options.only in name}


def with_default_label_codec(store: Path) -> Path:
    """The same files of X, with a `y` that zarr has compressed."""
    if not (path := store.with_suffix(".labels.zarr")).exists():
        y = zarr.open_array(store / "y", mode="r")
        zarr.create_group(path).create_array("y", data=y[:], chunks=y.chunks)
        shutil.copytree(store / "X", path / "X", copy_function=os.link)
    return path
