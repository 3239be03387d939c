"""What every benchmark shares: its options, its clock and its JSON."""

import json
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

GIB = 2**30
PACKAGES = (
    *("streamhs", "numpy", "numba", "zarr", "dask", "pyarrow", "scikit-learn"),
    *("dask-ml", "glum", "vowpalwabbit", "cleanlab", "onnxruntime", "lightgbm", "fasttext"),
)

# Timed actions take the fewest turns, and then more while they have had under this many seconds.
FEWEST_TURNS, MOST_TURNS, TURNS_SECONDS = 3, 21, 5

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
    shared: Path | None = None
    """Where the stores lie that several benchmarks read."""
    only: str = ""
    """Cases whose names lack this text are left out."""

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


def alternating(*actions: Callable[[], object]) -> NDArray:
    """For each action, its seconds in each turn. Taking turns lets noise fall on all alike."""
    turns: list[list[float]] = []
    while len(turns) < FEWEST_TURNS or (len(turns) < MOST_TURNS and np.sum(turns) < TURNS_SECONDS):
        turns.append([seconds(action) for action in actions])
    return np.transpose(turns)


def compared(ours: Callable[[], object], theirs: Callable[[], object]) -> Record:
    """Medians of alternating turns. They outvote a first turn that has to load kernels."""
    own, other = alternating(ours, theirs)
    return {
        "seconds": np.median(own),
        "against_seconds": np.median(other),
        "speed_up": np.median(other / own),
        "lowest_speed_up": np.min(other / own),
        "turns": len(own),
    }


def save(path: Path, options: Options, records: list[Record], **facts: object) -> None:
    head = {"size": "quick" if options.quick else "full", **facts, "machine": _machine()}
    lines = ",\n".join(f"  {json.dumps(record, default=lambda n: n.item())}" for record in records)
    path.write_text(f'{json.dumps(head, indent=1)[:-2]},\n "records": [\n{lines}\n ]\n}}\n')


@cache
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
