"""The plots of the docs, from the records of `claims`."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.harness import Record
from bench.tables.markdown import grouped

NAMES = {"auto": "streamhs (default)", "opgd": "OPGD"}


def draw(records: list[Record], folder: Path) -> None:
    claims = grouped(records, "varied")
    figure = Figure((6.4, 4), layout="constrained")
    _against_noise(figure.subplots(), claims["epsilon",])
    figure.savefig(folder / "noise.png", dpi=110)

    figure = Figure((13, 3.6), layout="constrained")
    by_rows, by_features, rounds = figure.subplots(1, 3)
    _lines(by_rows, claims["rows",], "rows", "error", "Rows, N (d = 16, ε = 0.02)", "Error")
    _lines(by_features, claims["features",], "features", "error", "Features, d (ε = 0.02)", "Error")
    opgd = [r | {"inverse": 1 / r["epsilon"]} for r in claims["epsilon",] if r["method"] == "opgd"]
    _lines(rounds, opgd, "inverse", "rounds", "1/ε", "Rounds")
    for axes in (by_rows, by_features):
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter("{x:.0%}")
    figure.savefig(folder / "claims.png", dpi=90)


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
