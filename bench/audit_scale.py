"""The top suspects of a store far larger than the budget, beside the default fit of that store."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import zarr

import streamhs
from bench.harness import Options, Record
from bench.processes import Measured, measured
from bench.stores import rows_in

ROWS, FEATURES, TOP, MEMORY, TURNS = 10_000_000, 384, 1000, "1GB", 3


def run(options: Options) -> Iterator[Record]:
    rows = rows_in(options.size(ROWS * FEATURES * 2 / 2**30), FEATURES, "float16")
    with options.scratch() as folder:
        model, suspects = folder / "model.json", folder / "suspects.csv"

        def fit_and_audit(name: str) -> tuple[Measured, Measured]:
            data = folder / name, "--memory", MEMORY
            fit = measured("fit", *data, "-o", model)
            return fit, measured("audit", model, *data, "-o", suspects, "--top", TOP, "--overwrite")

        for name, size in (("tiny.zarr", 500), ("store.zarr", rows)):
            oracle = streamhs.generate(folder / name, size, FEATURES, 0.05, "far", dtype="float16")
        fit_and_audit("store.zarr")  # Compiles the kernels, and fills the page cache.
        idle = fit_and_audit("tiny.zarr")[1].peak_bytes
        fits, audits = zip(*(fit_and_audit("store.zarr") for _ in range(TURNS)), strict=True)

        store, listed = (
            zarr.open_group(folder / "store.zarr"),
            np.sort(pd.read_csv(suspects)["row"]),
        )
        is_flipped = (store["X"].oindex[listed] @ oracle.coef > 0) != (
            store["y"].oindex[listed] > 0
        )
    fit_seconds, seconds = (min(turn.seconds for turn in turns) for turns in (fits, audits))
    yield {
        "rows": rows,
        "memory": MEMORY,
        "fit_seconds": fit_seconds,
        "seconds": seconds,
        "ratio": seconds / fit_seconds,
        "peak_above_idle_mb": (max(turn.peak_bytes for turn in audits) - idle) / 1e6,
        "precision": is_flipped.mean(),
    }
