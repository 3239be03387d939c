"""The client's share of the bytes and of the processor time, and the error against one lane.

Other load on the machine hardly changes these. `--full` takes stores of 8 GB.
"""

from collections.abc import Iterator

from bench.cluster.cases import SHAPES, Case, on_a_network
from bench.cluster.rig import rig_for
from bench.harness import GIB, Options, Record

WORKERS = 2


@on_a_network
def run(options: Options) -> Iterator[Record]:
    for shape in SHAPES:
        with options.scratch() as folder:
            case = Case.made(shape, folder, options.size(8e9 / GIB))
            alone, seen = case.fitted(lanes=None if shape == "two classes" else 1)
            with rig_for(case, WORKERS) as rig:
                model, record = rig.begin_fit()()
            errors = {"error": case.error(model), "one_lane_error": case.error(alone)}
            yield record | errors | {"one_lane_passes": seen["passes"]}
