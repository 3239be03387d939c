"""Runs benchmarks, and writes each one's records as JSON."""

import argparse
import os
import sys
import time
import traceback
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from bench.harness import Options, Record, save
from bench.tuning import choices_made

HERE = Path(__file__).parent
GROUPS = {
    "speed": (
        *("fits", "threads", "throughput", "layouts", "sparse_pass", "startup", "serving"),
        *("classes", "sparse", "release", "ingest", "memory", "ten_million", "curved"),
        "beyond_ram",
    ),
    "accuracy": (
        *("real_labels", "real", "synthetic", "encoded", "gate", "trust", "updating", "review"),
        *("votes", "audit", "boundaries", "shipping", "claims", "splits", "thousand_classes"),
    ),
    "cluster": tuple(f"cluster.{n}" for n in ("traffic", "faults", "links", "chunks", "cores")),
}
MODULES = {
    name: name if "." in name else f"{group}.{name}"
    for group, names in GROUPS.items()
    for name in names
} | {name: name for name in ("prepare", "plan")}
USUAL = ("throughput", "fits", "real_labels", "classes", "sparse", "audit")


def main() -> None:
    parser = _parser()
    given = parser.parse_args()
    names = [name for asked in given.names or USUAL for name in GROUPS.get(asked, [asked])]
    if unknown := set(names) - MODULES.keys():
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")

    cap = given.time_cap or (120.0 if given.full else 20.0)
    options = Options(not given.full, given.data, given.folder, given.scheduler, given.gib, cap)
    given.results.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    faults = []
    with options.scratch() as scratch:
        options = replace(options, shared=given.keep or scratch, only=given.only)
        options.shared.mkdir(parents=True, exist_ok=True)
        for name in names:
            try:
                if any("at_edge" in record for record in _run(name, options, given.results)):
                    faults.append(f"{name}: a rival's best setting is at the edge of those tried.")
            except Exception as error:  # A long run goes on with the other benchmarks.
                traceback.print_exc()
                faults.append(f"{name}: {type(error).__name__}, above.")
    sys.exit("\n".join(faults) or None)


def _parser() -> argparse.ArgumentParser:
    groups = "; ".join(f"{group} = {' '.join(names)}" for group, names in GROUPS.items())
    others = " ".join(name for name, module in MODULES.items() if name == module)
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"{groups}; also: {others}; default: {' '.join(USUAL)}")
    add("--full", action="store_true", help="the sizes in the docs, in place of quick ones")
    add("--gib", type=float, help="the size of the stores")
    add("--folder", type=Path, help="where to write stores; default: the temporary folder")
    add("--scheduler", help="a dask scheduler whose workers see that folder")
    add("--data", type=Path, default=HERE.parents[1] / "shared" / "data", help="public data sets")
    add("--time-cap", type=float, help="seconds after which a rival is stopped")
    add("--results", type=Path, default=HERE / "out", help="where to write the JSON")
    add("--keep", type=Path, help="a folder in which shared stores stay, for later runs")
    add("--only", default="", help="of fits, threads and release, the cases named with this text")
    return parser


def _run(name: str, options: Options, folder: Path) -> list[Record]:
    """Each record is saved as it comes, with the settings that rivals were tuned to meanwhile."""
    print(f"== {name}", file=sys.stderr)
    path, records = folder / f"{name}.json", []
    started, cpu_before = time.perf_counter(), sum(os.times()[:4])
    choices_made()
    for record in import_module(f"bench.{MODULES[name]}").run(options):
        records.append(record | choices_made())
        fields = records[-1].items()
        shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in fields)
        print(*shown, flush=True)
        save(path, options, records, finished=False)
    wall, cpu = round(time.perf_counter() - started), round(sum(os.times()[:4]) - cpu_before)
    print(f"== {name} took {wall} s, and {cpu} s of CPU", file=sys.stderr)
    if records:
        save(path, options, records, finished=True)
    return records


if __name__ == "__main__":
    main()
