"""Ingesting a large CSV file, against the time that Arrow needs only to stream it."""

import io
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

import streamhs
from bench.harness import Options, Record, best_seconds
from bench.processes import measured
from streamhs.storage.targets import require_free_space

FEATURES = 32


def run(options: Options) -> Iterator[Record]:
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


def _write(path: Path, n_bytes: int, distinct_rows: int) -> None:
    X, y, _ = streamhs.Oracle(FEATURES).sample(distinct_rows)
    table = pa.table({f"f{j}": column for j, column in enumerate(X.T)} | {"label": y})
    pyarrow.csv.write_csv(table, text := io.BytesIO())
    header, rows = text.getvalue().split(b"\n", 1)
    with path.open("wb") as file:
        file.write(header + b"\n")
        for _ in range(-(-n_bytes // len(rows))):
            file.write(rows)
