"""Fits with reviewed rows and with votes, on a store far larger than the budget."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

import streamhs
from bench.harness import Options, Record
from bench.processes import measured
from bench.stores import rows_in
from bench.votes import simulated_crowd

ROWS, FEATURES, REVIEWED, MEMORY = 10_000_000, 384, 2000, "1GB"


def run(options: Options) -> Iterator[Record]:
    rows = rows_in(options.size(ROWS * FEATURES * 2 / 2**30), FEATURES, "float16")
    with options.scratch() as folder:
        tiny, large = (_written(folder / name, n) for name, n in (("tiny", 500), ("large", rows)))
        common = "fit", "--memory", MEMORY, "-o", folder / "model.json"
        measured(*common, *large["plain"])  # Compiles the kernels, and fills the page cache.
        seconds = {}
        for work, arguments in large.items():
            idle, fit = measured(*common, *tiny[work]), measured(*common, *arguments)
            seconds[work] = fit.seconds
            yield {
                "work": work,
                "rows": rows,
                "passes": fit.result["passes"],
                "seconds": fit.seconds,
                "ratio": fit.seconds / seconds["plain"],
                "peak_above_idle_mb": (fit.peak_bytes - idle.peak_bytes) / 1e6,
                "against": fit.result["validation"]["against"],
            }


def _written(folder: Path, rows: int) -> dict[str, tuple[object, ...]]:
    """The arguments of each fit. A third of one class is mislabelled, and a row has 3 votes."""
    store, sheet, votes = folder / "rows.zarr", folder / "sheet.csv", folder / "votes.parquet"
    folder.mkdir()
    streamhs.generate(store, rows, FEATURES, 0, dtype="float16")
    group, random = zarr.open_group(store), np.random.default_rng(0)
    true = np.unique(group["y"][:], return_inverse=True)[1]
    group.create_array("given", data=np.where(random.random(rows) < 1 / 3, 1, true))
    checked = random.choice(rows, min(REVIEWED, rows // 2), replace=False)
    pd.DataFrame({"row": checked, "corrected": true[checked], "spot_check": 1}).to_csv(sheet)
    simulated_crowd(true, 0, most_votes=5).sample(frac=1, random_state=0).to_parquet(votes)
    plain = store, "--y-name", "given"
    return {
        "plain": plain,
        "reviewed": (*plain, "--reviewed", sheet),
        "votes": (store, "--votes", votes),
    }
