"""Time and peak memory of a fit from a sparse store, and from one ten times as large."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import save_npz

import streamhs
from bench.harness import Options, Record
from bench.processes import measured
from bench.sparse_rows import ROW_BYTES, rows_for, sample
from streamhs.storage.targets import require_free_space

MEMORY, GROWTH = "256MB", 10


def run(options: Options) -> Iterator[Record]:
    n_rows, test = rows_for(options), sample(2**19, 1)
    with options.scratch() as folder:
        store, tiny, model = folder / "store.zarr", folder / "tiny.zarr", folder / "model.json"
        require_free_space(store, (GROWTH + 2) * n_rows * ROW_BYTES)
        fit = "-o", model, "--memory", MEMORY
        _append(tiny, test.X[:100, :2048], test.given[:100])
        measured("fit", tiny, *fit)  # Compiles the kernels.
        idle = measured("fit", tiny, *fit)
        first = None
        for part in range(1, GROWTH + 1):
            _append(store, *sample(n_rows, part + 1)[:2])
            if part in (1, GROWTH):
                os.sync()
                runs = [measured("fit", store, *fit) for _ in range(2)]
                seconds, result = min(run.seconds for run in runs), runs[0].result
                first = first or seconds
                yield {
                    "rows": result["rows"],
                    "memory": MEMORY,
                    "passes": result["passes"],
                    "seconds": seconds,
                    "ratio": seconds / first,
                    "peak_above_idle_mb": (max(r.peak_bytes for r in runs) - idle.peak_bytes) / 1e6,
                    "error": 1 - streamhs.load(model).score(test.X, test.true),
                }


def _append(store: Path, X: Any, y: NDArray) -> None:
    rows, labels = store.with_suffix(".npz"), store.with_suffix(".npy")
    save_npz(rows, X, compressed=False)
    np.save(labels, y)
    streamhs.ingest(rows, store, labels=labels, layout="sparse", append=True)
