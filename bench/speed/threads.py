"""The default fit on all cores, against the same on one."""

from collections.abc import Iterator
from functools import partial

from threadpoolctl import threadpool_limits

import streamhs
from bench.harness import Options, Record, compared
from bench.speed.cases import large_fits
from streamhs.engine.memory_plan import wanted_threads


def run(options: Options) -> Iterator[Record]:
    threads = wanted_threads(None)
    for name, store in large_fits(options).items():
        times = compared(partial(_fit, store, threads), partial(_fit, store, 1))
        yield {"case": name, "threads": threads} | times


def _fit(store: object, threads: int) -> None:
    with threadpool_limits(threads):
        streamhs.HalfspaceClassifier(n_jobs=threads).fit(store)
