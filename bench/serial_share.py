"""The part of a default fit that more cores cannot speed up, and what Amdahl's law makes of it.

A fit runs on one thread. Time within a pass over the store could be shared, less the pilot's. The
rest could not: opening, the pilot, and the solves in memory.
"""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import streamhs
from bench.harness import GIB, Options, Record, seconds
from bench.stores import rows_in
from streamhs.engine.gather import Gather
from streamhs.engine.schedulers import Threads
from streamhs.engine.task_graph import Work

FEATURES, TURNS = 64, 3
CORES = 16, 64
MODELLED_GIB = 1024


def run(options: Options) -> Iterator[Record]:
    n_bytes = options.size(4)
    with options.scratch() as folder:
        store = folder / "store.zarr"
        for adversary in ("far", "margin"):
            rows = rows_in(n_bytes, FEATURES)
            streamhs.generate(store, rows, FEATURES, 0.05, adversary, 1.0, overwrite=True)
            os.sync()
            turns = [_split(store) for _ in range(TURNS + 1)][1:]
            serial, shared, waves = map(median, zip(*turns, strict=True))
            yield _modelled(adversary, n_bytes, serial, shared)
            # Waves grow fourfold, and each ends with a solve on a sample of bounded size.
            growth = MODELLED_GIB * GIB / n_bytes
            more_waves = waves + int(growth).bit_length() // 2
            larger = serial * more_waves / waves, shared * growth
            yield _modelled(adversary, MODELLED_GIB * GIB, *larger)


def _modelled(noise: str, n_bytes: int, serial: float, shared: float) -> Record:
    total = serial + shared
    return {
        "noise": noise,
        "gib": n_bytes / GIB,
        "serial_seconds": serial,
        "serial_share": serial / total,
        **{f"on_{cores}_cores": total / (serial + shared / cores) for cores in CORES},
    }


def _split(store: Path) -> tuple[float, float, int]:
    """The serial and the shared seconds of a fit, and its waves."""
    reduce, times, waves = Threads.reduce, [], []

    def timed(threads: Threads, work: Work, *arguments: Any) -> Any:
        started, result = time.perf_counter(), reduce(threads, work, *arguments)
        if work.pipeline.dataset.features.portable and not isinstance(work.job, Gather):
            times.append(time.perf_counter() - started)
            waves.append(work.pipeline.dataset.n_features > 0)
        return result

    with patch.object(Threads, "reduce", timed):
        total = seconds(partial(streamhs.HalfspaceClassifier(n_jobs=1).fit, store))
    return total - sum(times), sum(times), sum(waves)
