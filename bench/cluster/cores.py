"""Two one-thread workers against one, and against one lane on threads. All read a cached disk."""

import os
from collections.abc import Iterator

from bench.cluster.cases import TWO_CLASSES, Case, load_kernels, on_a_network, shapes
from bench.cluster.links import GIB_FULL, PASSES
from bench.cluster.rig import rig_for
from bench.harness import Options, Record

# Two classes take one quick pass, so they need a larger store to take as long as the others.
TWO_CLASS_GROWTH = 3


@on_a_network
def run(options: Options) -> Iterator[Record]:
    for shape in shapes(options):
        load_kernels(shape)
        with options.scratch() as folder:
            if shape == TWO_CLASSES:
                case = Case.made(shape, folder, TWO_CLASS_GROWTH * options.size(GIB_FULL))
            else:
                case = Case.made(shape, options.shared, options.size(GIB_FULL))
            os.sync()
            for file in filter(os.path.isfile, case.store.rglob("*")):
                file.read_bytes()
            one_lane = case.fitted(lanes=1, max_passes=PASSES)["seconds"]
            for workers in (1, 2):
                with rig_for(None, workers) as rig:
                    record = case.begin(rig, from_s3=False, max_passes=PASSES)()
                del record["stages"]
                yield record | {"one_lane_seconds": one_lane}
