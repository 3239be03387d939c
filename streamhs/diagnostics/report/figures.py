"""The plots, as Matplotlib figures that touch no pyplot state."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from streamhs.diagnostics.records import percentage
from streamhs.diagnostics.report.findings import Findings
from streamhs.diagnostics.report.shapes import Curve
from streamhs.support.terminal import printable

# Small enough that the text can still be read at the width of a phone.
SIZE = (4.6, 3.3)
# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREY, INK = "#0072b2", "#d55e00", "#a5adb8", "#1c2430"
PALE_BLUE = "#a9d3ec"
USAGE_COLOURS = LinearSegmentedColormap.from_list(
    "usage", [(0, "#eef4f9"), (0.499, BLUE), (0.501, "#f5b183"), (1, "#a33b00")]
)
LINE_STYLES: list[Any] = [
    {"color": BLUE},
    {"color": ORANGE, "linestyle": "--"},
    {"color": "#009e73", "linestyle": "-."},
    {"color": INK, "linestyle": ":"},
]
# A curve gets a logarithmic axis if its largest value is this many times a typical one.
SKEWED = 10
NAME_LENGTH = 22
# More dots than this are smaller as an image than as shapes.
VECTOR_DOTS = 300
# Users' words are drawn as they are, whatever dollar signs they hold.
LITERAL: Any = {"parse_math": False, "usetex": False}


def draw(findings: Findings) -> dict[str, Figure]:
    certificate = findings.certificate
    plots: dict[str, tuple[Callable[[Axes, Findings], None], bool]] = {
        "errors": (_errors, True),
        "margins": (_margins, findings.margins is not None),
        "rounds": (_rounds, bool(findings.history)),
        "soft_margins": (_soft_margins, findings.soft_margins is not None),
        "certificate": (_certificate, certificate is not None and certificate.usage is not None),
        "weights": (_weights, True),
        "classes": (_classes, len(findings.model.classes) > 2),
    }
    for number, curve in enumerate(findings.curves, start=1):
        plots[f"curve_{number}"] = (partial(_curve, curve), True)
    figures = {}
    for name, (plot, has_data) in plots.items():
        if has_data:
            figures[name] = Figure(figsize=SIZE, layout="constrained")
            axes = figures[name].subplots()
            axes.spines[["top", "right"]].set_visible(False)
            plot(axes, findings)
    return figures


def plain(text: object) -> str:
    """Text on one line, without the characters that XML forbids."""
    return printable(text).replace("\n", r"\n").translate({0xFFFE: "�", 0xFFFF: "�"})


def _errors(axes: Axes, findings: Findings) -> None:
    groups = {"On these rows": findings.errors, "Held out in the fit": findings.held_out_errors}
    names = ("This model", "Logistic regression", "Majority class")
    ticks: dict[float, str] = {}
    for title, group in groups.items():
        if group is None:
            continue
        errors, interval = (group.model, group.logistic, group.majority), group.interval
        top = max(ticks, default=-1.2) + 1.2
        axes.annotate(
            title, (0, top), (4, 0), textcoords="offset points", va="center", weight="bold"
        )
        axes.plot(interval, [top + 1] * 2, color=INK, marker="|", linewidth=1)
        known = [(n, error) for n, error in zip(names, errors, strict=True) if error is not None]
        for row, (name, error) in enumerate(known, start=1):
            axes.barh(top + row, error, 0.72, color=GREY if row > 1 else BLUE)
            end = (error if row > 1 else interval[1], top + row)
            axes.annotate(percentage(error), end, (4, -3), textcoords="offset points")
            ticks[top + row] = name
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlabel="Error", xlim=(0, 1.16 * axes.get_xlim()[1]), ylim=(max(ticks) + 0.7, -0.6))
    axes.xaxis.set(major_formatter=_percentages(), major_locator=MaxNLocator(5))


def _margins(axes: Axes, findings: Findings) -> None:
    assert findings.margins is not None
    edges, counts = findings.margins
    for label, row, colour in zip(
        short_names(findings.model.classes), counts, (ORANGE, BLUE), strict=True
    ):
        axes.stairs(row, edges, fill=True, color=colour, alpha=0.25, linewidth=0)
        axes.stairs(row, edges, color=colour, label=f"Labelled {label}")
    axes.axvline(0, color=INK, linewidth=0.8, linestyle="--")
    axes.set_ylim(0.7, 2 * counts.max())
    axes.set(yscale="log", xlabel="Score, in standard deviations", ylabel="Rows")
    axes.yaxis.set(major_formatter=FuncFormatter(lambda v, _: f"{v:.0f}"))
    axes.minorticks_off()
    _legend(axes)


def _rounds(axes: Axes, findings: Findings) -> None:
    history = findings.history
    errors = [record["errors"] / record["rows"] for record in history]
    rounds = np.arange(1, len(history) + 1)
    marker = "o" if len(history) <= 60 else ""
    axes.plot(rounds, errors, color=BLUE, marker=marker, markersize=3)
    axes.set(xlabel="Round", xlim=(0, len(history) + 1), ylim=(0, 1.1 * max(errors) or 0.01))
    axes.set_ylabel("Error on the round's rows", color=BLUE)
    axes.xaxis.set(major_locator=MaxNLocator(integer=True))
    axes.yaxis.set(major_formatter=_percentages())
    widths = [np.ptp(record["band"]) if record.get("band") else np.nan for record in history]
    if not np.isnan(widths).all():
        twin = axes.twinx()
        twin.semilogy(rounds, widths, color=ORANGE, marker=marker, markersize=3, linestyle="--")
        twin.set_ylim(np.nanmin(widths) / 4, np.nanmax(widths) * 4)
        twin.set_ylabel("Band width (dashed)", color=ORANGE)
        twin.yaxis.set(major_formatter=FuncFormatter(lambda v, _: f"{v:g}"))
        twin.minorticks_off()
        twin.spines["top"].set_visible(False)


def _soft_margins(axes: Axes, findings: Findings) -> None:
    curve = findings.soft_margins
    assert curve is not None
    gammas = curve.gammas
    axes.loglog(gammas, curve.shares.clip(1e-12), color=BLUE, label="m(γ)")
    band = curve.lower.clip(1e-12), curve.upper
    axes.fill_between(gammas, *band, color=BLUE, alpha=0.2, linewidth=0, label="95% DKW band")
    line = 2 * curve.anti_concentration * gammas + 1e-12
    axes.loglog(gammas, line, color=ORANGE, linestyle="--", linewidth=1, label="2Uγ")
    axes.set(xlim=(1e-3, 10), ylim=(1e-4, 1.5), ylabel="Rows within γ of the boundary")
    axes.set_xlabel("γ, in standard deviations of the score")
    axes.minorticks_off()
    axes.xaxis.set(major_formatter=FuncFormatter(lambda v, _: f"{v:g}"))
    axes.yaxis.set(major_formatter=_percentages())
    _legend(axes)


def _certificate(axes: Axes, findings: Findings) -> None:
    certificate = findings.certificate
    assert certificate is not None
    inner, usage, worst = certificate.edges, certificate.usage, certificate.worst_band
    assert inner is not None and usage is not None and worst is not None
    edges = np.concatenate([[inner[0] - 0.3], inner, [inner[-1] + 0.3]])
    mesh = axes.pcolormesh(edges, edges, usage.T, cmap=USAGE_COLOURS, vmin=0, vmax=2)
    mesh.set_rasterized(True)
    low = edges[0] if worst.low is None else worst.low
    high = edges[-1] if worst.high is None else worst.high
    axes.plot(low, high, "o", color=INK, mfc="none", ms=9, clip_on=False, label="Worst band")
    axes.legend(loc="lower right", frameon=False)
    axes.set(xlabel="Band's lower end on w·x", ylabel="Band's upper end on w·x")
    label = "Share of the sharp bound used"
    axes.figure.colorbar(mesh, label=label, format=_percentages(), ticks=[0, 1, 2], extend="max")


def _weights(axes: Axes, findings: Findings) -> None:
    names, weights = zip(*findings.weights, strict=True)
    # Bars that are written on are pale.
    rising = PALE_BLUE if findings.favoured and len(findings.model.classes) > 2 else BLUE
    axes.barh(
        range(len(names)), weights, 0.72, color=[rising if w > 0 else ORANGE for w in weights]
    )
    axes.set_yticks(range(len(names)), short_names(names), **LITERAL)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Importance" if findings.model.feature_map else "Standardised weight")
    if len(findings.model.classes) > 2:
        for row, name in enumerate(short_names(findings.favoured, NAME_LENGTH - 6)):
            place: Any = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(f"for {name}", (0, row), color=INK, size="small", **place, **LITERAL)
    elif findings.favoured:
        for name, colour in zip(short_names(findings.model.classes), (ORANGE, BLUE), strict=True):
            axes.plot([], [], "s", color=colour, label=f"For {name}")
        _legend(axes)


def _curve(curve: Curve, axes: Axes, findings: Findings) -> None:
    classes, has_many = findings.model.classes, len(findings.model.classes) > 2
    names = short_names([classes[code] for code in curve.classes])
    for name, effects, style in zip(names, curve.effects, LINE_STYLES, strict=False):
        axes.plot(curve.values, effects, label=f" {name}", **style)
    axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    foot = np.zeros_like(curve.deciles)
    axes.plot(curve.deciles, foot, "|", color=INK, ms=12, transform=axes.get_xaxis_transform())
    # On a linear axis, a skewed amount's rows would all lie in one corner.
    inner = curve.values[curve.values != 0]
    if len(inner) and np.abs(inner).max() > SKEWED * (typical := np.median(np.abs(inner))):
        linear_up_to = 10 ** np.floor(np.log10(typical))
        axes.set_xscale("symlog", linthresh=linear_up_to)
        axes.set_xlim(curve.values[0], curve.values[-1])
        # A tick within the linear part would be printed over the one at 0.
        ticks = [tick for tick in axes.get_xticks() if not 0 < abs(tick) < linear_up_to / 2]
        formatter = FuncFormatter(lambda value, _: f"{value:g}")
        axes.xaxis.set(major_formatter=formatter, major_locator=FixedLocator(ticks))
    else:
        axes.xaxis.set(major_locator=MaxNLocator(4))
    axes.set_xlabel(short_names([curve.name])[0], **LITERAL)
    axes.set_ylabel("Effect on the score")
    if has_many:
        _legend(axes)


def _classes(axes: Axes, findings: Findings) -> None:
    present = [result for result in findings.evaluation.per_class if result.rows]
    recall, precision, rows = np.array([(r.recall, r.precision or 0, r.rows) for r in present]).T
    sizes = np.sqrt(rows / rows.max()) * np.clip(4000 / len(rows), 6, 70)
    dots = axes.scatter(recall, precision, sizes, BLUE, alpha=0.5, linewidths=0, clip_on=False)
    dots.set_rasterized(len(rows) > VECTOR_DOTS)
    axes.set(xlabel="Recall", ylabel="Precision")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(major_formatter=_percentages(), major_locator=MaxNLocator(5))
    axes.set_xlim(max(recall.min() - 0.05, 0), 1)
    axes.set_ylim(max(precision.min() - 0.05, 0), 1)


def _legend(axes: Axes) -> None:
    legend = axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0
    )
    if sum(len(text.get_text()) for text in legend.get_texts()) > 36:
        legend = axes.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    for text in legend.get_texts():
        text.set(**LITERAL)


def _percentages() -> FuncFormatter:
    return FuncFormatter(lambda share, _: percentage(share))


def short_names(names: Sequence[object], length: int = NAME_LENGTH) -> list[str]:
    """Long names lose their middles. Those that would then look alike keep where they differ."""
    texts, half = list(map(plain, names)), length // 2
    short = [t if len(t) <= length else f"{t[:half]}…{t[1 - half :]}" for t in texts]
    for name in set(short):
        alike = [j for j, other in enumerate(short) if other == name]
        if len({texts[j] for j in alike}) > 1:
            letters = zip_longest(*(texts[j] for j in alike))
            shared = next(k for k, column in enumerate(letters) if len(set(column)) > 1)
            start = max(shared - 2, 4)
            rests = short_names([texts[j][start:] for j in alike], length)
            for j, rest in zip(alike, rests, strict=True):
                short[j] = f"{texts[j][:4]}…{rest}"
    return short
