"""Commands that look for wrong labels, and report on a model."""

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
from streamhs.cli.printing import LISTED, print_result, print_table
from streamhs.diagnostics.records import as_json
from streamhs.storage.targets import check_file_target, keep_inputs

if TYPE_CHECKING:
    from streamhs.diagnostics.audit import Audit

Top = Annotated[
    int | None,
    typer.Option(help="Rank this many rows. Without it: all that the model contradicts, in order."),
]
Rank = Annotated[
    str, typer.Option(help="evidence: by the model and nearby rows. margin: by the model alone.")
]


def audit(
    model: ModelPath,
    data: Data,
    out: Annotated[str, output("A .csv, .parquet or .zarr to write.")],
    reading: Reading,
    running: Running,
    top: Top = None,
    rank: Rank = "evidence",
    overwrite: Overwrite = False,
    json: AsJson = False,
    spot_checks: Annotated[
        int, typer.Option(help="Add this many random rows, whose answers tell the true error.")
    ] = 0,
) -> None:
    """List the rows whose labels are probably wrong, and estimate each class's flip rate."""
    keep_inputs(out, model, *data, *reading.files)
    from streamhs.data.table_writer import check_table_target
    from streamhs.diagnostics.audit import ADVICE
    from streamhs.diagnostics.audit import audit as find_suspects
    from streamhs.model.file import load_model

    check_table_target(out, overwrite)
    loaded, request = load_model(model), reading.request(data)
    with running.started():
        options = top, out, overwrite, rank, spot_checks
        result = find_suspects(loaded, request, running.memory, running.threads, *options)
    order = "in row order" if top is None else "most suspect first"
    n_suspects = sum(result.listed_kinds.values())
    lines = {"Suspects": f"{out}: {n_suspects} rows, {order}"}
    for kind, count in result.listed_kinds.items():
        lines[f"  {kind}"] = f"{count}. {ADVICE[kind]}" if count else "0"
    if spot_checks:
        lines["Spot checks"] = (
            f"{result.listed - n_suspects} random rows follow. Answer every row, repeating a label "
            "that is right, and fit with --reviewed."
        )
    lines["Contradicted"] = f"{result.contradicted} of {result.rows_read} labels"
    if result.held_out_folds:
        lines["Contradicted"] += ", by models that did not see them"
    basis = "left, by the spot checks" if result.is_spot_checked else "(systematic ones aside)"
    lines["Wrong labels"] = f"{result.wrong_labels_in_words} {basis}"
    if result.has_rates and result.wrong_label_range[0] and not result.is_spot_checked:
        lines["Probably flipped"] = f"about {result.expected_flips:.0f} labels"
    if result.review:
        lines["Next round"] = result.review.advice
    worst = result.rows[:LISTED].tolist()
    lines |= {"Most suspect rows": ", ".join(map(str, worst)) or "none", "Note": result.caution}
    record = {"output": out, "rows": result.rows_read, "most_suspect": worst} | as_json(result)
    print_result(record, json, lines)
    if result.has_rates and result.wrong_label_range[0] and not json:
        _print_flip_rates(result)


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
    keep_inputs(out, model, *data, *reading.files)
    check_file_target(out)
    from streamhs.diagnostics.report import investigate
    from streamhs.model.file import load_model

    loaded, request = load_model(model), reading.request(data)
    with running.started():
        result = investigate(loaded, request, running.memory, running.threads, epsilon, top)
    result.save(out)
    lines = {"Report": out} | {finding.topic: finding.text for finding in result.verdict}
    lines["Next"] = " ".join(result.next_steps)
    words = {"verdict": as_json(result.verdict), "next_steps": result.next_steps}
    findings = as_json(result.findings)
    # Findings that are newer than the verdict go after it, so that released keys keep their places.
    earlier = list(findings)[: list(findings).index("drift")]
    record = {"report": out} | {key: findings[key] for key in earlier} | words | findings
    print_result(record, json, lines)


def _print_flip_rates(result: "Audit") -> None:
    title, rates = "True class", list(zip(result.classes, result.flip_rates, strict=True))
    if len(rates) > LISTED:
        title = "The true classes that lose most"
        rates = sorted((pair for pair in rates if pair[1]), key=lambda pair: -(pair[1] or 0))
    shown = [(name, "cannot be told" if rate is None else f"{rate:.2%}") for name, rate in rates]
    print_table((title, "Flipped"), shown[:LISTED])
