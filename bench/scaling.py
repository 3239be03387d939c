"""Peak memory and time of every command under a small budget, as the rows grow tenfold."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from bench.harness import Options, Record
from bench.processes import measured
from bench.stores import rows_in

MEMORY, FEATURES = "256MB", 64


def run(options: Options) -> Iterator[Record]:
    largest = options.size(8e9 / 2**30, 1)
    with options.scratch() as folder:
        # A command's idle size is its peak on next to no rows, once its kernels are compiled.
        for _ in range(2):
            idle = {name: peak for name, _, peak, _ in _commands(folder, 1000, FEATURES)}
        for n_bytes, features in (
            (largest // 10, FEATURES),
            (largest, FEATURES),
            (largest // 10, 10_000),
        ):
            for name, time, peak, passes in _commands(folder, rows_in(n_bytes, features), features):
                yield {
                    "command": name,
                    "gb": n_bytes / 1e9,
                    "features": features,
                    "memory": MEMORY,
                    "peak_above_idle_mb": (peak - idle[name]) / 1e6,
                    "idle_mb": idle[name] / 1e6,
                    "seconds": time,
                    "passes": passes,
                }


def _commands(
    folder: Path, rows: int, features: int
) -> Iterator[tuple[str, float, int, float | None]]:
    store, model = folder / "store.zarr", folder / "model.json"
    commands = {
        "generate": ("generate", store, "--rows", rows, "--features", features),
        "fit --solver opgd": ("fit", store, "-o", model, "--solver", "opgd"),
        "fit --solver convex": ("fit", store, "-o", model, "--solver", "convex"),
        "fit": ("fit", store, "-o", model),
        "predict": ("predict", model, store, "-o", folder / "out.parquet"),
        "evaluate": ("evaluate", model, store),
        "audit": ("audit", model, store, "-o", folder / "out.parquet"),
        "certify": ("certify", model, store, "--epsilon", 0.05),
        "report": ("report", model, store, "-o", folder / "report.html"),
        "info --check": ("info", store, "--check"),
    }
    for name, arguments in commands.items():
        time, peak, result = measured(*arguments, "--memory", MEMORY)
        yield name, time, peak, result.get("passes")
    shutil.rmtree(store)
