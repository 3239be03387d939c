"""The part of a default fit that more cores cannot speed up, and what Amdahl's law makes of it.

A fit runs on one thread. Time within a pass over the store could be shared, less the pilot's. The
rest could not: opening, the pilot, and the solves in memory. A cluster adds its cost for each task.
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
from bench.rounds import rounds
from bench.stores import rows_in
from streamhs.engine.cluster.connection import connected
from streamhs.engine.cluster.graph import TASKS_PER_THREAD
from streamhs.engine.gather import Gather
from streamhs.engine.memory_plan import LARGEST_TASK
from streamhs.engine.schedulers import Threads
from streamhs.engine.task_graph import Work

FEATURES, TURNS = 64, 3
CORES, WORKERS = (16, 64), 100
MODELLED_GIB = 1024


def run(options: Options) -> Iterator[Record]:
    n_bytes = options.size(4)
    with options.scratch() as folder:
        store = folder / "store.zarr"
        for adversary in ("far", "margin"):
            rows = rows_in(n_bytes, FEATURES)
            streamhs.generate(store, rows, FEATURES, 0.05, adversary, 1.0, overwrite=True)
            os.sync()
            if adversary == "far":
                task_seconds = _seconds_for_a_task(folder)
            turns = [_split(store) for _ in range(TURNS + 1)][1:]
            serial, shared, waves = map(median, zip(*turns, strict=True))
            yield _modelled(adversary, n_bytes, serial, shared, waves, task_seconds)
            # Waves grow fourfold, and each ends with a solve on a sample of bounded size.
            growth = MODELLED_GIB * GIB / n_bytes
            more_waves = waves + int(growth).bit_length() // 2
            larger = serial * more_waves / waves, shared * growth, more_waves
            yield _modelled(adversary, MODELLED_GIB * GIB, *larger, task_seconds)


def _modelled(
    noise: str, n_bytes: int, serial: float, shared: float, waves: float, task_seconds: float
) -> Record:
    total, tasks = serial + shared, max(waves * TASKS_PER_THREAD * WORKERS, n_bytes / LARGEST_TASK)
    on_workers = serial + shared / WORKERS + tasks * task_seconds
    return {
        "noise": noise,
        "gib": n_bytes / GIB,
        "serial_seconds": serial,
        "serial_share": serial / total,
        **{f"on_{cores}_cores": total / (serial + shared / cores) for cores in CORES},
        "on_workers": total / on_workers,
        "task_ms": 1000 * task_seconds,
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


def _seconds_for_a_task(folder: Path) -> float:
    """The processor time that the client and the scheduler, both in this process, spend on one."""
    store, spans = folder / "tiny.zarr", 200
    streamhs.generate(store, spans * 2**10, 8)
    with (
        patch("streamhs.engine.memory_plan.rows_per_chunk", return_value=2**10),
        patch("streamhs.engine.cluster.graph.TASKS_PER_THREAD", spans),
        connected(None, 1, None),
        rounds(store) as one_round,
    ):
        started = time.process_time()
        for _ in range(TURNS):
            one_round()
        return (time.process_time() - started) / TURNS / spans
