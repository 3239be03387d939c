"""Runs benchmarks, and writes each one's records as JSON."""

import argparse
import sys
import warnings
from importlib import import_module
from pathlib import Path

from bench.harness import Options, save

HERE = Path(__file__).parent
USUAL = ("throughput", "fits", "real_labels", "classes", "sparse", "audit")
OTHERS = (
    "synthetic",
    "real",
    "claims",
    "startup",
    "ingest",
    "one_pass",
    "layouts",
    "serial_share",
    "trust",
    "gate",
    "splits",
    "append",
    "scaling",
    "beyond_ram",
    "audit_scale",
    "review",
    "votes",
    "truth_scale",
    "plan",
    "release",
    "encoded",
    "serving",
    "shipping",
    "shipping_speed",
    "thousand_classes",
    "partial_fit",
    "warm_start",
    "sparse_stores",
    "sparse_text",
    "boundaries",
    "boundaries_scale",
    *(f"cluster.{name}" for name in ("traffic", "cores", "links", "faults")),
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"default: {' '.join(USUAL)}; also: {' '.join(OTHERS)}")
    add("--full", action="store_true", help="the sizes in the docs, in place of quick ones")
    add("--gib", type=float, help="the size of the stores")
    add("--folder", type=Path, help="where to write stores; default: the temporary folder")
    add("--scheduler", help="a dask scheduler whose workers see that folder")
    add("--data", type=Path, default=HERE.parents[1] / "shared" / "data", help="public data sets")
    add("--time-cap", type=float, help="seconds after which a rival is stopped")
    add("--results", type=Path, default=HERE / "out", help="where to write the JSON")
    given = parser.parse_args()
    if unknown := set(given.names) - {*USUAL, *OTHERS}:
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")

    cap = given.time_cap or (120.0 if given.full else 20.0)
    options = Options(not given.full, given.data, given.folder, given.scheduler, given.gib, cap)
    given.results.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name in given.names or USUAL:
        print(f"== {name}", file=sys.stderr)
        records = []
        for record in import_module(f"bench.{name}").run(options):
            records.append(record)
            shown = (
                f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in record.items()
            )
            print(*shown, flush=True)
        save(given.results / f"{name}.json", options, records)


if __name__ == "__main__":
    main()
