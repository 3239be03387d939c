"""Rewrites the tables and plots of the docs from the JSON in bench/results."""

import json
import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from bench.harness import Record
from bench.tables import TABLES, grouped

ROOT = Path(__file__).parents[1]
RESULTS, FIGURES = ROOT / "bench" / "results", ROOT / "docs" / "figures"
NAMES = {"auto": "streamhs (default)", "opgd": "OPGD"}


def results(name: str) -> list[Record]:
    return json.loads((RESULTS / f"{name}.json").read_text())["records"]


def rendered(page: str) -> str:
    """The page, with what lies between each pair of table marks made afresh."""

    def table(match: re.Match[str]) -> str:
        text = _machine() if match[1] == "machine" else TABLES[match[1]](results)
        return f"<!-- table: {match[1]} -->\n{text}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


def main() -> None:
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        page.write_text(rendered(page.read_text()))
    claims = grouped(results("claims"), "varied")
    FIGURES.mkdir(exist_ok=True)

    figure = Figure((6.4, 4), layout="constrained")
    _against_noise(figure.subplots(), claims["epsilon",])
    figure.savefig(FIGURES / "noise.png", dpi=110)

    figure = Figure((9, 6.4), layout="constrained")
    (by_rows, by_features), (rounds, times) = figure.subplots(2, 2)
    _lines(by_rows, claims["rows",], "rows", "error", "Rows, N (d = 16, ε = 0.02)", "Error")
    _lines(by_features, claims["features",], "features", "error", "Features, d (ε = 0.02)", "Error")
    opgd = [r | {"inverse": 1 / r["epsilon"]} for r in claims["epsilon",] if r["method"] == "opgd"]
    _lines(rounds, opgd, "inverse", "rounds", "1/ε", "Rounds")
    for axes in (by_rows, by_features):
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter("{x:.0%}")
    by_width = [r | {"method": f"d = {r['features']}"} for r in claims["values",]]
    _lines(times, by_width, "values", "seconds", "N·d", "Seconds for a round")
    times.set_yscale("log")
    times.tick_params(which="minor", labelbottom=False, labelleft=False)
    figure.savefig(FIGURES / "claims.png", dpi=100)

    figure = Figure((11, 4.6), layout="constrained")
    fits = grouped(results("fits"), "gib", "features", "noise")
    panels = {
        "Two classes, 0.25 GiB, far noise": fits[0.25, 64, "far"],
        "100 classes, 1M rows": results("classes"),
        "Sparse, 4M rows": results("sparse"),
    }
    for axes, (title, records) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        _against_time(axes, title, records)
    figure.savefig(FIGURES / "time.png", dpi=100)


def _against_time(axes: Axes, title: str, records: list[Record]) -> None:
    for r in records:
        if r.get("error") and "seconds" in r:
            name = r.get("fitter") or r["work"]
            axes.plot(r["seconds"], r["error"], "o" if "streamhs" in name else "X", label=name)
    axes.set(title=title, xscale="log", xlabel="Seconds", ylabel="Error")
    axes.margins(0.15)
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.2), frameon=False, fontsize="small")


def _against_noise(axes: Axes, records: list[Record]) -> None:
    ratios = [r | {"ratio": r["error"] / r["epsilon"]} for r in records]
    across, up = (
        "Share of labels that the adversary flips, ε",
        "Error / ε (1 is the true halfspace)",
    )
    _lines(axes, ratios, "epsilon", "ratio", across, up)
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_formatter("{x:.1%}")


def _lines(axes: Axes, records: list[Record], x: str, y: str, across: str, up: str) -> None:
    for (method,), own in grouped(records, "method").items():
        axes.plot([r[x] for r in own], [r[y] for r in own], "o-", label=NAMES.get(method, method))
    axes.set(xscale="log", xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, columnspacing=1)


def _machine() -> str:
    """That of `release`, and which results are from another processor or version of streamhs."""
    machines = {
        p.stem: json.loads(p.read_text())["machine"] for p in sorted(RESULTS.glob("*.json"))
    }
    usual = machines["release"]
    current = usual["versions"]["streamhs"]
    versions = ", ".join(f"{name} {version}" for name, version in usual["versions"].items())
    lines = ["{cpu}, {cores} cores, {memory_gib} GiB, {system}. ".format(**usual) + f"{versions}."]
    runs = [
        {"name": name, "cpu": machine["cpu"], "version": machine["versions"]["streamhs"]}
        for name, machine in machines.items()
    ]
    for (cpu, version), own in grouped(runs, "cpu", "version").items():
        if (cpu, version) != (usual["cpu"], current):
            names = ", ".join(f"`{run['name']}`" for run in own)
            code = "" if version == current else f" with version {version}"
            lines.append(f"Measured on {cpu}{code}: {names}.")
    return "\n\n".join(lines)


if __name__ == "__main__":
    main()
