"""What every benchmark shares: its options, its clock and its JSON."""

import json
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

GIB = 2**30
PACKAGES = (
    *("streamhs", "numpy", "numba", "zarr", "dask", "pyarrow", "scikit-learn"),
    *("dask-ml", "glum", "vowpalwabbit", "cleanlab", "onnxruntime", "lightgbm"),
)

Record = dict[str, Any]


@dataclass(frozen=True)
class Options:
    quick: bool
    data: Path
    """The folder of public data sets."""
    folder: Path | None = None
    """Where large stores are written."""
    scheduler: str | None = None
    gib: float | None = None
    """The size of the stores, in place of each benchmark's own."""
    time_cap: float = 120.0

    def size(self, full_gib: float, quick_gib: float = 0.25) -> int:
        return int(GIB * (self.gib or (quick_gib if self.quick else full_gib)))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="streamhs-bench-", dir=self.folder) as folder:
            yield Path(folder)


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def best_seconds(*actions: Callable[[], object], repeats: int = 5) -> list[float]:
    """The fastest time of each action. They take turns, so that noise falls on all alike."""
    rounds = [[seconds(action) for action in actions] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def save(path: Path, options: Options, records: list[Record]) -> None:
    head = {"size": "quick" if options.quick else "full", "machine": _machine()}
    lines = ",\n".join(f"  {json.dumps(record, default=lambda n: n.item())}" for record in records)
    path.write_text(f'{json.dumps(head, indent=1)[:-2]},\n "records": [\n{lines}\n ]\n}}\n')


def _machine() -> Record:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    cpu = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line for line in lines if line.startswith("model name")).split(": ")[1]
    return {
        "cpu": cpu,
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / GIB, 1),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
    }
