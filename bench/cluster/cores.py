"""Two one-thread workers against one, and against one lane on threads.

All read a cached disk, and stop after two passes.
"""

import os
from collections.abc import Iterator

from bench.cluster.cases import SHAPES, Case, on_a_network
from bench.cluster.rig import rig_for
from bench.harness import Options, Record

# Two classes take one pass, so they need a larger store to take as long as the others.
TWO_CLASS_GROWTH = 4
PASSES = 2


@on_a_network
def run(options: Options) -> Iterator[Record]:
    for shape in SHAPES:
        with options.scratch() as folder:
            growth = TWO_CLASS_GROWTH if shape == "two classes" else 1
            case, times = Case.made(shape, folder, growth * options.size(2)), {}
            os.sync()
            case.load_kernels()
            times["one_lane"] = case.fitted(
                lanes=None if shape == "two classes" else 1, max_passes=PASSES
            )[1]["seconds"]
            for name, n_workers in (("one_worker", 1), ("two_workers", 2)):
                with rig_for(case, n_workers) as rig:
                    times[name] = rig.begin_fit(from_s3=False, max_passes=PASSES)()[1]["seconds"]
            yield case.facts | times
