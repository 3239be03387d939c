"""Whether a fit gives the bits of threads after a worker is killed, or its link is cut."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bench.cluster.cases import SHAPES, Case, on_a_network
from bench.cluster.network import FORK
from bench.cluster.rig import Rig, rig_for
from bench.harness import Options, Record

WORKERS, PASSES, CUT_SECONDS = 3, 2, 8
# Slow enough that the fault falls within a wave.
LINK_RATE = 5e7


@on_a_network
def run(options: Options) -> Iterator[Record]:
    for shape in SHAPES:
        with options.scratch() as folder:
            case = Case.made(shape, folder, options.size(1, 0.125))
            case.load_kernels()
            with rig_for(case, 0) as rig:
                expected = rig.fit_on_threads(max_passes=PASSES)["bits"]
            for fault in ("killed", "cut"):
                with rig_for(case, WORKERS, LINK_RATE) as rig:
                    bits = _fitted_with(fault, rig)["bits"]
                yield case.facts | {"fault": fault, "same_bits": bits == expected}


def _fitted_with(fault: str, rig: Rig) -> Record:
    """The fault strikes the worker that merges, as soon as it fetches rows for a wave."""
    in_wave, (host, process) = FORK.Event(), rig.workers[0]

    @contextmanager
    def watcher(title: str, _: Any) -> Iterator[Any]:
        if "wave" in title or "stepping" in title:
            in_wave.set()
        yield lambda _: None

    wait = rig.begin_fit(watcher=watcher, max_passes=PASSES)
    if not in_wave.wait(600):
        raise RuntimeError("The fit took no wave. Give it a larger store.")
    before, deadline = rig.sent[host.number], time.monotonic() + 600
    while rig.sent[host.number] == before:
        if time.monotonic() > deadline:
            raise RuntimeError("The first worker read nothing in any wave.")
        time.sleep(0.002)
    if fault == "killed":
        os.kill(process.pid, signal.SIGKILL)
    else:
        host.plug(False)
        time.sleep(CUT_SECONDS)
        host.plug(True)
    return wait()[1]
