"""Whole fits: the client's share of the bytes and of the processor, and the error.

Other load on the machine hardly changes these.
"""

from collections.abc import Iterator

from bench.cluster.cases import SPARSE, TWO_CLASSES, Case, load_kernels, on_a_network, shapes
from bench.cluster.rig import rig_for
from bench.harness import GIB, Options, Record

WORKERS = 2


@on_a_network
def run(options: Options) -> Iterator[Record]:
    for shape in shapes(options):
        load_kernels(shape)
        with options.scratch() as folder:
            case = Case.made(shape, folder, options.size(8e9 / GIB))
            # From S3, the many passes over sparse rows would take several times as long.
            from_s3 = shape != SPARSE
            with rig_for(case.store.parent, WORKERS) as rig:
                record = case.begin(rig, from_s3)() | {"source": "S3" if from_s3 else "disk"}
            del record["stages"]
            if shape != TWO_CLASSES:
                alone = case.judged(case.fitted(lanes=1))
                record |= {f"one_lane_{name}": alone[name] for name in ("error", "passes")}
            yield record
