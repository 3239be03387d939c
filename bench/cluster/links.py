"""Fits from S3 with each worker behind a slow link, which lets many gain on few cores.

Each fit stops after two passes. Fits that mostly wait for their links run at the same time, on
networks of their own. Those on 16 workers run alone.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack

from bench.cluster.cases import SHAPES, Case, on_a_network
from bench.cluster.rig import rig_for
from bench.harness import Options, Record

# A link takes this long to carry the store once, for two classes and for the others.
QUICK_SECONDS, FULL_SECONDS = (45, 12), (600, 200)
PASSES = 2
# The cost model is checked on the run with this many workers, whose links have another rate too.
CHECK_WORKERS, CHECK_SPEED = 8, 0.75


@on_a_network
def run(options: Options) -> Iterator[Record]:
    with options.scratch() as folder:
        cases = [Case.made(shape, folder, options.size(4)) for shape in SHAPES]
        os.sync()
        for case in cases:
            case.load_kernels()
        yield from _at_once([(case, workers) for case in cases for workers in (1, 4)], options)
        yield from _at_once([(case, CHECK_WORKERS) for case in cases], options)
        for case in cases:
            yield from _at_once([(case, 16)], options)


def _at_once(runs: list[tuple[Case, int]], options: Options) -> Iterator[Record]:
    with ExitStack() as stack:
        rigs = []
        for case, workers in runs:
            seconds = (QUICK_SECONDS if options.quick else FULL_SECONDS)[case.shape != SHAPES[0]]
            rate = case.n_bytes / seconds * (CHECK_SPEED if workers == CHECK_WORKERS else 1)
            rigs.append((stack.enter_context(rig_for(case, workers, rate)), rate))
        for wait, rate in [(rig.begin_fit(max_passes=PASSES), rate) for rig, rate in rigs]:
            record = wait()[1]
            is_check = record["workers"] == CHECK_WORKERS
            yield record | {"link_rate": rate, "cores": os.cpu_count(), "is_check": is_check}
