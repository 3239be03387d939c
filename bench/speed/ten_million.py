"""A plain fit, an audit, and fits with reviewed rows and with votes, on ten million rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

import streamhs
from bench.data.crowds import simulated_crowd
from bench.harness import GIB, Options, Record
from bench.processes import idle, measured, peak_above_idle_mb
from bench.stores import rows_in

ROWS, FEATURES, REVIEWED, MEMORY = 10_000_000, 384, 2000, "1GB"


def run(options: Options) -> Iterator[Record]:
    (tiny, large), seconds = prepare(options), {}
    measured(*large["`fit`"])  # Compiles the kernels, and fills the page cache.
    for work, arguments in large.items():
        at_rest, whole = idle(*tiny[work]), measured(*arguments)
        seconds[work] = whole.seconds
        yield {
            "work": work,
            "data": f"{_rows(options):,} × {FEATURES}, float16",
            "memory": MEMORY,
            "peak_above_idle_mb": peak_above_idle_mb(whole, at_rest),
            "passes": whole.result.get("passes"),
            "seconds": whole.seconds,
            "times_plain_fit": whole.seconds / seconds["`fit`"],
        }


def prepare(options: Options) -> list[dict[str, tuple]]:
    return [_commands(options.shared / f"votes-{rows}", rows) for rows in (500, _rows(options))]


def _rows(options: Options) -> int:
    return rows_in(options.size(ROWS * FEATURES * 2 / GIB), FEATURES, "float16")


def _write(store: Path, sheet: Path, votes: Path, rows: int) -> None:
    """A third of one class is mislabelled, and a row has 3 votes on average."""
    streamhs.generate(store, rows, FEATURES, 0, dtype="float16", overwrite=True)
    group, random = zarr.open_group(store), np.random.default_rng(0)
    true = np.unique(group["y"][:], return_inverse=True)[1]
    group.create_array("given", data=np.where(random.random(rows) < 1 / 3, 1, true))
    checked = random.choice(rows, min(REVIEWED, rows // 2), replace=False)
    pd.DataFrame({"row": checked, "corrected": true[checked], "spot_check": 1}).to_csv(sheet)
    simulated_crowd(true, 0, most_votes=5).sample(frac=1, random_state=0).to_parquet(votes)


def _commands(folder: Path, rows: int) -> dict[str, tuple]:
    store, sheet, votes = folder / "rows.zarr", folder / "sheet.csv", folder / "votes.parquet"
    if not votes.exists():
        folder.mkdir(exist_ok=True)
        _write(store, sheet, votes, rows)
    model, common = folder / "model.json", ("--memory", MEMORY)
    fit, given = ("fit", store, "-o", model, *common), ("--y-name", "given")
    audit = "audit", model, store, *given, "-o", folder / "suspects.csv", *common
    return {
        "`fit`": (*fit, *given),
        "`audit`": (*audit, "--top", 1000, "--overwrite"),
        "`fit --reviewed`": (*fit, *given, "--reviewed", sheet),
        "`fit --votes`": (*fit, "--votes", votes),
    }
