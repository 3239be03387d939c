"""The docs' table of the cluster benchmarks."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bench.cluster.model import FEWEST_LANES, CostModel, head_cpu
from bench.harness import Record

SHAPES = "two classes", "100 classes", "sparse"
Cell = Callable[[list[Record]], str]
Results = Callable[[str], list[Record]]


def measures(results: Results) -> list[list[str]]:
    """A line for each measure, with a cell for each shape."""
    rows = []
    for name, title, cell in _lines(results):
        records = results(f"cluster.{name}")
        by_shape = [[run for run in records if run.get("shape") == shape] for shape in SHAPES]
        rows.append([title, *(cell(runs) if runs else "not run" for runs in by_shape)])
    return rows


def _lines(results: Results) -> Iterator[tuple[str, str, Cell]]:
    yield "traffic", "**Whole fits, on two workers**", _size
    yield "traffic", "The client receives, of the store", _received
    yield "traffic", "Client and scheduler, of the CPU time", _head_share
    yield "traffic", "Error with 16 lanes; with one", partial(_beside_one_lane, "error", ".2%")
    yield "traffic", "Passes with 16 lanes; with one", partial(_beside_one_lane, "passes", ".1f")
    yield "cores", "**Up to two passes, from a cached disk**", _size
    yield "cores", "Client and scheduler, of the CPU time", _head_share
    yield "cores", "Gain of two workers over one", partial(_gain, 2)
    yield "cores", "Their gain over one lane on threads", _gain_over_one_lane
    yield "faults", "**Bits after a killed worker; a cut link**", _bits
    yield "links", "**Up to two passes, from S3 over slow links**", _size
    yield "links", "Gain of 16 workers over one", partial(_gain, 16)

    links, chunks = results("cluster.links"), results("cluster.chunks")
    if len(links) < 3 * len(SHAPES) or len(chunks) < 2:
        return
    model = CostModel.fitted_to([run for run in links if not run["is_check"]], *chunks)
    yield "links", "8 workers: modelled; measured", partial(_checked, model)
    for title, n_bytes in (("1 TB", 1e12), ("10 TB", 1e13)):
        cell = partial(_projected, model, n_bytes)
        yield "links", f"**Modelled** gain of 100 workers on {title}", cell
    cell = partial(_break_even, model, results("cluster.traffic"))
    yield "cores", "**Modelled:** one lane on a cached disk beats 16 workers on S3 below", cell


def _size(runs: list[Record]) -> str:
    run = min(runs, key=lambda run: run["workers"])
    rate = f", {run['link_rate'] / 1e6:.0f} MB/s" if "link_rate" in run else ""
    source = f", {run['source']}" if "source" in run else ""
    return f"{run['bytes'] / 1e9:.2g} GB{rate}{source}"


def _received(runs: list[Record]) -> str:
    return f"{runs[0]['client_received'] / runs[0]['bytes']:.1%}"


def _head_share(runs: list[Record]) -> str:
    return f"{head_cpu(runs[-1]) / (head_cpu(runs[-1]) + runs[-1]['workers_cpu']):.0%}"


def _beside_one_lane(field: str, form: str, runs: list[Record]) -> str:
    if (alone := runs[0].get(f"one_lane_{field}")) is None:
        return "no lanes"
    return f"{runs[0][field]:{form}}; {alone:{form}}"


def _gain(workers: int, runs: list[Record]) -> str:
    seconds = {run["workers"]: run["seconds"] for run in runs}
    return f"{seconds[1] / seconds[workers]:.3g}" if seconds.keys() >= {1, workers} else "not run"


def _gain_over_one_lane(runs: list[Record]) -> str:
    return f"{runs[-1]['one_lane_seconds'] / runs[-1]['seconds']:.2f}"


def _bits(runs: list[Record]) -> str:
    return "; ".join("same" if run["same_bits"] else "DIFFERENT" for run in runs)


def _checked(model: CostModel, runs: list[Record]) -> str:
    (run,) = (run for run in runs if run["is_check"])
    return f"{model.predicted(run):.0f} s; {run['seconds']:.0f} s"


def _projected(model: CostModel, n_bytes: float, runs: list[Record]) -> str:
    one, many = (model.projected(runs[0]["shape"], n_bytes, workers) for workers in (1, 100))
    return f"{one / many:.0f}, in {many:,.0f} s"


def _break_even(model: CostModel, whole_fits: list[Record], runs: list[Record]) -> str:
    """One lane keeps its pace on a cached disk. Workers also make the passes that lanes cost."""
    run = runs[0]
    whole = next((fit for fit in whole_fits if fit.get("shape") == run["shape"]), {})
    extra = whole["passes"] / whole["one_lane_passes"] if "one_lane_passes" in whole else 1
    serial = min(run["client_cpu"], run["one_lane_seconds"])
    for size in np.geomspace(1e9, 1e13, 81):
        alone = serial + (run["one_lane_seconds"] - serial) * size / run["bytes"]
        if model.projected(run["shape"], extra * size, FEWEST_LANES) < alone:
            return f"{size / 1e9:,.0f} GB" + (" or less" if size == 1e9 else "")
    return "any size"
