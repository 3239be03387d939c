"""Fits from S3 with each worker behind a slow link, which lets many gain on few cores.

Each has a network of its own, and the long ones, which mostly wait, run beside the others.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from bench.cluster.cases import SPARSE, TWO_CLASSES, Case, load_kernels, on_a_network, shapes
from bench.cluster.rig import rig_for
from bench.harness import Options, Record

GIB_FULL, PASSES = 3, 2
# One worker's link carries all that a fit reads in about this long.
QUICK_SECONDS, FULL_SECONDS = 40, 480
# The cost model is checked on the run with this many workers, whose links have another rate too.
CHECK_WORKERS, CHECK_SPEED = 8, 1.5


@on_a_network
def run(options: Options) -> Iterator[Record]:
    cases = [Case.made(shape, options.shared, options.size(GIB_FULL)) for shape in shapes(options)]
    for case in cases:
        load_kernels(case.shape)
    os.sync()
    runs = [(case, workers) for workers in (1, CHECK_WORKERS, 16) for case in cases]
    long = [(case, workers) for case, workers in runs if workers == 1 or case.shape == SPARSE]
    with ExitStack() as background:
        waits = [_begun(background, case, workers, options) for case, workers in long]
        for case, workers in (run for run in runs if run not in long):
            with ExitStack() as stack:
                yield _begun(stack, case, workers, options)()
        yield from (wait() for wait in waits)


def _begun(stack: ExitStack, case: Case, workers: int, options: Options) -> Callable[[], Record]:
    # Two classes take one pass. The pilot of many classes touches every chunk of so small a store.
    readings = {TWO_CLASSES: 1, SPARSE: PASSES}.get(case.shape, PASSES + 1)
    rate = readings * case.n_bytes / (QUICK_SECONDS if options.quick else FULL_SECONDS)
    rate *= CHECK_SPEED if workers == CHECK_WORKERS else 1
    rig = stack.enter_context(rig_for(case.store.parent, workers, rate))
    wait = case.begin(rig, max_passes=PASSES)
    facts = {"link_rate": rate, "cores": os.cpu_count(), "is_check": workers == CHECK_WORKERS}
    return lambda: wait() | facts
