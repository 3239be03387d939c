"""A curved fit of a large table within a small budget, beside LightGBM with all of it in memory."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr
from numpy.typing import NDArray

import streamhs
from bench.harness import GIB, Options, Record
from bench.processes import measured, peak_above_idle_mb
from bench.rivals.trees import stopped_early
from bench.stores import rows_in

ROWS, TEST_ROWS, CHUNK_ROWS = 20_000_000, 200_000, 2**16
COLUMNS, FLIPS, MEMORY = 30, 0.1, "512MB"


def run(options: Options) -> Iterator[Record]:
    n_rows = rows_in(options.size(ROWS * COLUMNS * 4 / GIB, 0.1), COLUMNS)
    X_test, truth = rows(TEST_ROWS, seed=0, flips=0)
    with options.scratch() as folder:
        store, tiny, model = folder / "table.zarr", folder / "tiny.zarr", folder / "model.json"
        fit = "-o", model, "--boundary", "curved", "--memory", MEMORY
        _write(tiny, 100_000)
        measured("fit", tiny, *fit)  # Compiles the kernels.
        _write(tiny, 300)
        idle = measured("fit", tiny, *fit)
        _write(store, n_rows)
        ours = measured("fit", store, *fit)
        yield {
            "work": "`fit --boundary curved`",
            "data": f"{n_rows:,} × {COLUMNS}",
            "memory": MEMORY,
            "peak_above_idle_mb": peak_above_idle_mb(ours, idle),
            "passes": ours.result["passes"],
            "seconds": ours.seconds,
            "error": 1 - streamhs.load(model).score(X_test, truth),
        }
        X, y = (zarr.open_array(store / name, mode="r")[:] for name in ("X", "y"))
    held, rest = (X[:TEST_ROWS], y[:TEST_ROWS]), (X[TEST_ROWS:], y[TEST_ROWS:])
    started, cap = time.perf_counter(), min(options.time_cap, 2 * ours.seconds)
    # Tuning would take hours. With so many rows, it can afford large trees and long steps.
    trees = stopped_early(rest, held, started + cap, num_leaves=128, learning_rate=0.3)
    seconds = time.perf_counter() - started
    yield {
        "work": "LightGBM, in memory",
        "seconds": seconds,
        "was_stopped": seconds > cap,
        "rounds": trees.best_iteration_,
        "error": np.mean(trees.predict(X_test) != truth),
    }


def rows(n_rows: int, seed: int, flips: float) -> tuple[NDArray, NDArray]:
    """Curves, interactions and a rule, among skewed columns and a dozen that mean nothing."""
    random = np.random.default_rng(seed)
    Z = random.standard_normal((n_rows, COLUMNS), np.float32)
    score = np.sin(2 * Z[:, 5]) + Z[:, 11] ** 2 / 2 + 0.3 * Z[:, 12:18].sum(axis=1) - 0.7
    score += Z[:, 6] * Z[:, 7] + Z[:, 0] * (Z[:, 8] > 0.5) + np.tanh(Z[:, 2] + Z[:, 3] - Z[:, 4])
    score += 1.5 * ((Z[:, 9] > 0) & (Z[:, 10] > 0) & (Z[:, 1] < 0))
    Z[:, :5] = np.exp(Z[:, :5])
    y = (score + 0.3 * random.logistic(size=n_rows) > 0) ^ (random.random(n_rows) < flips)
    return Z, y.astype(np.int8)


def _write(path: Path, n_rows: int) -> None:
    group = zarr.create_group(path, overwrite=True)
    raw = {"compressors": None, "config": {"write_empty_chunks": True}}
    X = group.create_array(
        "X", shape=(n_rows, COLUMNS), chunks=(CHUNK_ROWS, COLUMNS), dtype="f4", **raw
    )
    y = group.create_array("y", shape=(n_rows,), chunks=(CHUNK_ROWS,), dtype="i1", **raw)
    for first in range(0, n_rows, CHUNK_ROWS):
        part = slice(first, min(first + CHUNK_ROWS, n_rows))
        X[part], y[part] = rows(part.stop - first, 1 + first, FLIPS)
