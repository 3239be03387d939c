"""Whether a fit gives the bits of threads after a worker is killed, or its link is cut."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bench.cluster.cases import Case, load_kernels, on_a_network, shapes
from bench.cluster.network import FORK
from bench.cluster.rig import Rig, rig_for
from bench.harness import Options, Record
from streamhs.support.events import watched_by

WORKERS, PASSES, CUT_SECONDS = 3, 2, 8
# Slow enough that the fault falls within a wave.
LINK_RATE = 5e7


@on_a_network
def run(options: Options) -> Iterator[Record]:
    for shape in shapes(options):
        load_kernels(shape)
        with options.scratch() as folder:
            case = Case.made(shape, folder, options.size(0.25, 0.125))
            # From S3 too, since rows are sampled and dealt in another way where chunks come whole.
            with rig_for(case.store.parent, 0) as rig:
                expected = case.begin(rig, max_passes=PASSES)()["bits"]
            for fault in ("killed", "cut"):
                with rig_for(case.store.parent, WORKERS, LINK_RATE) as rig:
                    same_bits = _fitted_with(fault, case, rig)["bits"] == expected
                yield {
                    "shape": shape,
                    "bytes": case.n_bytes,
                    "fault": fault,
                    "same_bits": same_bits,
                }


def _fitted_with(fault: str, case: Case, rig: Rig) -> Record:
    """The fault strikes the worker that merges, as soon as it fetches rows for a wave."""
    in_wave, (host, process) = FORK.Event(), rig.workers[0]

    @contextmanager
    def watcher(title: str, _: Any) -> Iterator[Any]:
        if "wave" in title or "stepping" in title:
            in_wave.set()
        yield lambda _: None

    with watched_by(watcher):  # The client is forked, and so inherits it.
        wait = case.begin(rig, max_passes=PASSES)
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
    return wait()
