"""Ingesting a large CSV file, against the time that Arrow needs only to stream it.

Then each kind of input beside the last release. A ratio above 1 means the working tree is slower.
"""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import streamhs
from bench.harness import Options, Record, best_seconds
from bench.processes import measured
from bench.release import RELEASE, Version, compared, versions
from streamhs.storage.targets import require_free_space

FEATURES = 32
TURNS = 5


def run(options: Options) -> Iterator[Record]:
    yield from _beside_arrow(options)
    yield from _beside_release(options)


def _beside_arrow(options: Options) -> Iterator[Record]:
    with options.scratch() as folder:
        large, tiny, store = folder / "large.csv", folder / "tiny.csv", folder / "out.zarr"
        require_free_space(large, 2 * options.size(2))
        _write(large, options.size(2e9 / 2**30), 50_000)
        _write(tiny, 1, 100)
        idle = measured("ingest", tiny, "-o", store).peak_bytes
        for memory in ("1GB", "256MB"):
            ours, arrow = best_seconds(
                lambda memory=memory: streamhs.ingest(large, store, memory=memory, overwrite=True),
                lambda: sum(batch.num_rows for batch in pyarrow.csv.open_csv(large)),
                repeats=2,
            )
            peak = measured(
                "ingest", large, "-o", store, "--overwrite", "--memory", memory
            ).peak_bytes
            yield {
                "gb": large.stat().st_size / 1e9,
                "memory": memory,
                "seconds": ours,
                "arrow_seconds": arrow,
                "ratio": ours / arrow,
                "peak_above_idle_mb": (peak - idle) / 1e6,
            }


def _beside_release(options: Options) -> Iterator[Record]:
    n_bytes = options.size(0.25, 0.02)
    with options.scratch() as folder, versions(RELEASE, folder) as (release, current):
        require_free_space(folder, 8 * n_bytes)
        for kind, (path, reading) in _inputs(folder, n_bytes).items():
            arguments = {"path": path, "out": folder / "out.zarr", **reading}
            times = compared(release, current, partial(_ingest, arguments), TURNS)
            yield {"input": kind} | {key: value for key, value in times.items() if value}


def _ingest(arguments: Record, version: Version) -> Record:
    return version("ingest", **arguments)


def _inputs(folder: Path, n_bytes: int) -> dict[str, tuple[Path, Record]]:
    """One for each route to a store. Text and LIBSVM are slower to read, and so are smaller."""
    csv, parquet, text, svm, store = (folder / name for name in ("c", "p", "t", "l", "s.zarr"))
    _write(csv, n_bytes, 50_000)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(csv), parquet, row_group_size=2**16)
    streamhs.ingest(csv, store)
    words = np.random.default_rng(0).zipf(1.3, (5000, 20)) % 2**20 + 1
    notes = (f"{' '.join(f'w{word}' for word in row)},{i % 2}\n" for i, row in enumerate(words))
    _repeat(text, b"note,label\n", "".join(notes).encode(), n_bytes // 16)
    pairs = (" ".join(f"{word}:0.5" for word in np.unique(row)) for row in words)
    lines = "".join(f"{i % 2} {row}\n" for i, row in enumerate(pairs))
    _repeat(svm, b"", lines.encode(), n_bytes // 4)
    return {
        "CSV": (csv, {}),
        "Parquet": (parquet, {}),
        "CSV of text": (text, {"encode": "auto"}),
        "LIBSVM": (svm, {"layout": "sparse"}),
        "store": (store, {}),
    }


def _write(path: Path, n_bytes: int, distinct_rows: int) -> None:
    X, y, _ = streamhs.Oracle(FEATURES).sample(distinct_rows)
    table = pa.table({f"f{j}": column for j, column in enumerate(X.T)} | {"label": y})
    pyarrow.csv.write_csv(table, text := io.BytesIO())
    header, rows = text.getvalue().split(b"\n", 1)
    _repeat(path, header + b"\n", rows, n_bytes)


def _repeat(path: Path, header: bytes, rows: bytes, n_bytes: int) -> None:
    with path.open("wb") as file:
        file.write(header)
        for _ in range(-(-n_bytes // len(rows))):
            file.write(rows)
