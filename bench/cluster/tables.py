"""The docs' tables of the cluster benchmarks."""

from collections.abc import Callable

from bench.cluster.model import CostModel
from bench.harness import Record

SHAPES = "two classes", "100 classes", "sparse"
Cell = Callable[[list[Record]], str]


def measures(results: Callable[[str], list[Record]]) -> list[list[str]]:
    """A line for each measure, with a cell for each shape."""

    def records(name: str) -> list[Record]:
        try:
            return [record for record in results(f"cluster.{name}") if "shape" in record]
        except FileNotFoundError:
            return []

    links = records("links")
    model = CostModel.fitted_to([run for run in links if not run["is_check"]]) if links else None

    def checked(runs: list[Record]) -> str:
        (run,) = (run for run in runs if run["is_check"])
        return f"{model.predicted(run):.0f} s, {run['seconds']:.0f} s"

    def projected(n_bytes: float) -> Cell:
        def cell(runs: list[Record]) -> str:
            one, many = (model.projected(runs[0]["shape"], n_bytes, count) for count in (1, 100))
            return f"{one / many:.0f}, in {many:,.0f} s"

        return cell

    lines: dict[str, dict[str, Cell]] = {
        "traffic": {
            "The client receives, of the store": _first(
                lambda r: f"{r['client_received'] / r['bytes']:.1%}"
            ),
            "Client and scheduler, of the CPU time": _first(lambda r: f"{_head_share(r):.0%}"),
            "Error over that of one lane": _first(
                lambda r: f"{r['error'] / r['one_lane_error']:.3f}"
            ),
            "Passes, and those of one lane": _first(
                lambda r: f"{r['passes']:.1f}, {r['one_lane_passes']:.1f}"
            ),
        },
        "cores": {
            "Gain of two workers over one": _first(
                lambda r: f"{r['one_worker'] / r['two_workers']:.2f}"
            ),
            "Gain of two workers over one lane on threads": _first(
                lambda r: f"{r['one_lane'] / r['two_workers']:.2f}"
            ),
        },
        "faults": {
            "Bits after a killed worker, and a cut link": lambda runs: ", ".join(
                "same" if run["same_bits"] else "DIFFERENT" for run in runs
            )
        },
        "links": {
            "Gain of 16 workers over one, on slow links": _gain_on_links,
            "8 workers: modelled, measured": checked,
            "**Modelled** gain of 100 workers on 1 TB": projected(1e12),
            "**Modelled** gain of 100 workers on 10 TB": projected(1e13),
        },
    }
    rows = []
    for name, cells in lines.items():
        by_shape = [[r for r in records(name) if r["shape"] == shape] for shape in SHAPES]
        for title, cell in ({f"`cluster.{name}`, on stores of": _size} | cells).items():
            rows.append([title, *(cell(runs) if runs else "not run" for runs in by_shape)])
    return rows


def _first(cell: Callable[[Record], str]) -> Cell:
    return lambda runs: cell(runs[0])


def _size(runs: list[Record]) -> str:
    rate = f", at {runs[0]['link_rate'] / 1e6:.0f} MB/s" if "link_rate" in runs[0] else ""
    return f"{runs[0]['bytes'] / 1e9:.2g} GB{rate}"


def _head_share(run: Record) -> float:
    head = run["client_cpu"] + run["scheduler_cpu"]
    return head / (head + run["workers_cpu"])


def _gain_on_links(runs: list[Record]) -> str:
    seconds = {run["workers"]: run["seconds"] for run in runs}
    return f"{seconds[1] / seconds[16]:.1f}"
