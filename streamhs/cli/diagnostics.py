"""Commands that judge a model, its labels, or a plan for one."""

from typing import TYPE_CHECKING, Annotated

import typer

from streamhs.cli.options import (
    AsJson,
    Data,
    ModelPath,
    Overwrite,
    Reading,
    Running,
    output,
)
from streamhs.cli.printing import percent, print_result, with_interval
from streamhs.diagnostics.records import DELTA, as_json
from streamhs.storage.targets import check_file_target, keep_inputs

if TYPE_CHECKING:
    from streamhs.diagnostics.theory.certificate import Certificate

Epsilon = Annotated[float, typer.Option(help="The share of wrong labels.", show_default=False)]
Delta = Annotated[float, typer.Option(help="The chance of being wrong that you accept.")]
Top = Annotated[
    int | None,
    typer.Option(help="Rank this many rows. Without it: all that the model contradicts, in order."),
]
LISTED = 10


def evaluate(
    model: ModelPath, data: Data, reading: Reading, running: Running, json: AsJson = False
) -> None:
    """Measure a model's error, precision, recall and AUC on labelled data."""
    from streamhs.diagnostics import evaluation
    from streamhs.model.file import load_model

    loaded, request = load_model(model), reading.request(data)
    with running.started():
        result = evaluation.evaluate(loaded, request, running.memory, running.threads)
    first, second = result.classes
    lines = {
        "Rows": result.rows,
        "Error": with_interval(result.error, result.interval),
        "  majority class": percent(result.majority_error),
        "Balanced error": _share(result.balanced_error),
        "Precision": f"{_share(result.precision)} for {second}",
        "Recall": f"{_share(result.recall)} for {second}",
        "AUC": "undefined" if result.auc is None else f"{result.auc:.4f}",
    }
    for name, (as_first, as_second) in zip(result.classes, result.confusion, strict=True):
        lines[f"Labelled {name}"] = (
            f"{as_first:.12g} predicted {first}, {as_second:.12g} predicted {second}"
        )
    if result.disagreement is not None:
        lines["Disagreement"] = f"{percent(result.disagreement)} with the planted halfspace, exact"
    print_result(as_json(result), json, lines)


def audit(
    model: ModelPath,
    data: Data,
    out: Annotated[str, output("A .csv, .parquet or .zarr to write.")],
    reading: Reading,
    running: Running,
    top: Top = None,
    overwrite: Overwrite = False,
    json: AsJson = False,
) -> None:
    """List the rows whose labels are probably wrong, and estimate each class's flip rate."""
    keep_inputs(out, model, *data)
    from streamhs.data.table_writer import check_table_target
    from streamhs.diagnostics.audit import audit as find_suspects
    from streamhs.model.file import load_model

    check_table_target(out, overwrite)
    loaded, request = load_model(model), reading.request(data)
    with running.started():
        result = find_suspects(
            loaded, request, running.memory, running.threads, top, out, overwrite
        )
    order = "in row order" if top is None else "most suspect first"
    lines = {
        "Suspects": f"{out}: {result.listed} rows, {order}",
        "Contradicted": f"{result.contradicted} of {result.rows_read} labels",
        "Probably flipped": f"about {result.expected_flips:.0f} labels",
    }
    for name, rate in zip(result.classes, result.flip_rates, strict=True):
        lines[f"  of true {name}"] = _share(rate)
    worst = result.rows[:LISTED].tolist()
    lines |= {"Most suspect rows": ", ".join(map(str, worst)) or "none", "Note": result.caution}
    record = {"output": out, "rows": result.rows_read, "most_suspect": worst} | as_json(result)
    print_result(record, json, lines)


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


def report(
    model: ModelPath,
    data: Data,
    out: Annotated[str, output("The HTML file to write.")],
    reading: Reading,
    running: Running,
    epsilon: Annotated[
        float | None,
        typer.Option(help="The ε to certify. By default the fit's, or the lowest error seen."),
    ] = None,
    top: Annotated[int, typer.Option(help="How many suspects to show.")] = 20,
    json: AsJson = False,
) -> None:
    """Write all the diagnostics as one HTML page that works offline."""
    keep_inputs(out, model, *data)
    check_file_target(out)
    from streamhs.diagnostics.report import investigate
    from streamhs.model.file import load_model

    loaded, request = load_model(model), reading.request(data)
    with running.started():
        result = investigate(loaded, request, running.memory, running.threads, epsilon, top)
    result.save(out)
    lines = {"Report": out} | {finding.topic: finding.text for finding in result.verdict}
    print_result(
        {"report": out} | as_json(result.findings) | {"verdict": as_json(result.verdict)},
        json,
        lines,
    )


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


def _share(share: float | None) -> str:
    return "undefined" if share is None else percent(share)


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
