"""Commands that rest on the theory of halfspaces: a certificate, and the rows that a fit needs."""

from typing import TYPE_CHECKING, Annotated

import typer

from streamhs.cli.options import (
    AsJson,
    Data,
    ModelPath,
    Reading,
    Running,
)
from streamhs.cli.printing import percent, print_result
from streamhs.diagnostics.records import DELTA, as_json

if TYPE_CHECKING:
    from streamhs.diagnostics.theory.certificate import Certificate

Epsilon = Annotated[float, typer.Option(help="The share of wrong labels.", show_default=False)]
Delta = Annotated[float, typer.Option(help="The chance of being wrong that you accept.")]


def certify(
    model: ModelPath,
    data: Data,
    epsilon: Epsilon,
    reading: Reading,
    running: Running,
    delta: Delta = DELTA,
    json: AsJson = False,
) -> None:
    """Test a model's direction against every band, and the features for normality."""
    from streamhs.diagnostics.theory import certificate
    from streamhs.model.file import load_model

    loaded, request = load_model(model), reading.request(data)
    with running.started():
        resources = running.memory, running.threads
        result = certificate.certify(loaded, request, *resources, epsilon, delta)
    normality = result.normality
    lines = {"Verdict": result.verdict, "Rows": str(result.rows), **_band_lines(result)}
    lines["Normality"] = (
        f"CDF gap {normality.score_gap:.4f} for w·x and at most {normality.column_gap:.4f} in "
        f"{normality.columns_tested} columns; {normality.tolerance:.4f} is allowed"
    )
    lines |= {f"Note {k}": note for k, note in enumerate(result.notes, start=1)}
    print_result(as_json(result), json, lines)


def plan(
    features: Annotated[int, typer.Option(help="How many features.", show_default=False)],
    epsilon: Epsilon,
    delta: Delta = DELTA,
    solver: Annotated[str, typer.Option(help="auto, opgd or convex.")] = "auto",
    json: AsJson = False,
) -> None:
    """Estimate the rows, bytes, rounds and memory that a fit needs."""
    from streamhs.diagnostics.theory.needs import plan as plan_fit
    from streamhs.support.sizes import format_size

    needs = plan_fit(features, epsilon, delta, solver)
    lines = {
        "Rows": f"{needs.rows}, to come within ε/2 of this solver's error on unlimited rows",
        "Store": f"{format_size(needs.bytes)} as float32",
        "Rounds": f"about {needs.rounds}",
        "Passes": f"about {needs.passes:g}, where the rows do not fit in memory",
        "Memory": f"{format_size(needs.memory)} to stream the rows, "
        f"{format_size(needs.memory_to_hold)} to hold them",
        "Note": needs.note,
    }
    print_result(as_json(needs), json, lines)


def _band_lines(result: "Certificate") -> dict[str, str]:
    if (band := result.worst_band) is None:
        return {}
    least = result.smallest_epsilon
    outcomes = {True: "feasible", False: "not feasible"}
    return {
        "Sharp bound": f"{outcomes[bool(result.feasible)]}; {result.bound_used:.0%} of it is used",
        "Paper's bound": f"{outcomes[bool(result.paper_feasible)]}; "
        f"{result.paper_bound_used:.0%} of it is used",
        "Worst band": f"w·x {band.extent}, with {percent(band.mass)} of the rows",
        "  its gradient": f"{band.gradient:.3g}, of which sampling explains {band.allowance:.3g}",
        "  its bounds": f"{band.sharp_bound:.3g} (sharp), {band.paper_bound:.3g} (paper's)",
        "Smallest feasible ε": "none below 50%" if least is None else percent(least),
    }
