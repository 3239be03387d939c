"""Ingesting a large CSV file, against the time that Arrow needs only to parse it."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

import streamhs
from bench.harness import GIB, Options, Record, compared, seconds
from bench.processes import measured, peak_above_idle_mb
from bench.tuning import tuned
from streamhs.engine.memory_plan import wanted_threads
from streamhs.storage.targets import require_free_space

FEATURES, MEMORY = 32, "256MB"


def run(options: Options) -> Iterator[Record]:
    pa.set_cpu_count(threads := wanted_threads(None))
    n_bytes = options.size(1e9 / GIB)
    with options.scratch() as folder:
        large, tiny, store = folder / "large.csv", folder / "tiny.csv", folder / "out.zarr"
        require_free_space(large, 2 * n_bytes)
        write_csv(large, n_bytes // 4)
        block, _ = tuned("Arrow's block", lambda b: (seconds(_arrow(large, b)), None), 2**20, 4)
        write_csv(large, n_bytes)
        write_csv(tiny, 1, distinct_rows=100)
        ours = partial(streamhs.ingest, large, store, memory=MEMORY, overwrite=True)
        times = compared(ours, _arrow(large, block))
        idle, whole = (
            measured("ingest", path, "-o", store, "--overwrite", "--memory", MEMORY)
            for path in (tiny, large)
        )
        case = {"gb": large.stat().st_size / 1e9, "threads": threads, "memory": MEMORY}
        yield case | times | {"peak_above_idle_mb": peak_above_idle_mb(whole, idle)}


def _arrow(path: Path, block_bytes: float) -> partial:
    """`read_csv` is the reader that uses all threads. Knowing the types saves it a guess."""
    types = dict.fromkeys((f"f{j}" for j in range(FEATURES)), pa.float32())
    return partial(
        pyarrow.csv.read_csv,
        path,
        read_options=pyarrow.csv.ReadOptions(block_size=int(block_bytes)),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types),
    )


def write_csv(path: Path, n_bytes: int, distinct_rows: int = 50_000) -> None:
    X, y, _ = streamhs.Oracle(FEATURES).sample(distinct_rows)
    table = pa.table({f"f{j}": column for j, column in enumerate(X.T)} | {"label": y})
    pyarrow.csv.write_csv(table, text := io.BytesIO())
    header, rows = text.getvalue().split(b"\n", 1)
    write_repeated(path, header + b"\n", rows, n_bytes)


def write_repeated(path: Path, header: bytes, rows: bytes, n_bytes: int) -> None:
    with path.open("wb") as file:
        file.write(header)
        for _ in range(-(-n_bytes // len(rows))):
            file.write(rows)
