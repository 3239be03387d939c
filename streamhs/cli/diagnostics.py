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
    Threshold,
    output,
)
from streamhs.cli.printing import percent, print_result, print_table, with_interval
from streamhs.diagnostics.records import DELTA, as_json
from streamhs.storage.targets import check_file_target, keep_inputs

if TYPE_CHECKING:
    from streamhs.diagnostics.audit import Audit
    from streamhs.diagnostics.evaluation import Evaluation
    from streamhs.diagnostics.theory.certificate import Certificate

Epsilon = Annotated[float, typer.Option(help="The share of wrong labels.", show_default=False)]
Delta = Annotated[float, typer.Option(help="The chance of being wrong that you accept.")]
Top = Annotated[
    int | None,
    typer.Option(help="Rank this many rows. Without it: all that the model contradicts, in order."),
]
Rank = Annotated[
    str, typer.Option(help="evidence: by the model and nearby rows. margin: by the model alone.")
]
LISTED = 10


def evaluate(
    model: ModelPath,
    data: Data,
    reading: Reading,
    running: Running,
    threshold: Threshold = None,
    json: AsJson = False,
) -> None:
    """Measure a model's error, precision and recall on labelled data."""
    from streamhs.diagnostics import evaluation
    from streamhs.model.file import load_model

    loaded, request = load_model(model), reading.request(data)
    with running.started():
        result = evaluation.evaluate(loaded, request, running.memory, running.threads, threshold)
    lines = {
        "Rows": result.rows,
        "Threshold": threshold,
        "Error": with_interval(result.error, result.interval),
        "  majority class": percent(result.majority_error),
        "Balanced error": _share(result.balanced_error),
    }
    details = _two_class_lines if len(result.classes) == 2 else _many_class_lines
    print_result(as_json(result), json, lines | details(result))
    if not json:
        _print_tables(result)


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


def _two_class_lines(result: "Evaluation") -> dict[str, str]:
    first, second = result.classes
    shares = {"Precision": result.precision, "Recall": result.recall, "F1": result.f1}
    lines = {name: f"{_share(share)} for {second}" for name, share in shares.items()}
    for name, area in {"AUC": result.auc, "Average precision": result.average_precision}.items():
        lines[name] = "undefined" if area is None else f"{area:.4f}"
    assert result.confusion is not None
    for label, (as_first, as_second) in zip(result.classes, result.confusion, strict=True):
        lines[f"Labelled {label}"] = (
            f"{as_first:.12g} predicted {first}, {as_second:.12g} predicted {second}"
        )
    if result.disagreement is not None:
        lines["Disagreement"] = f"{percent(result.disagreement)} with the planted halfspace, exact"
    return lines


def _many_class_lines(result: "Evaluation") -> dict[str, str]:
    present = sum(1 for row in result.per_class if row.rows)
    shares = {"Precision": result.precision, "Recall": result.recall, "F1": result.f1}
    return {
        "Balanced accuracy": _share(result.balanced_accuracy),
        "Top-5 accuracy": _share(result.top5_accuracy),
        **{name: f"{_share(share)}, mean of the classes" for name, share in shares.items()},
        "Classes": f"{present} of the model's {len(result.classes)} have rows here",
    }


def _print_tables(result: "Evaluation") -> None:
    if len(result.classes) == 2:
        print_table(
            ("Threshold", "Rows above", "Precision", "Recall", "F1"),
            [
                (p.threshold, *map(_share, (p.predicted_share, p.precision, p.recall, p.f1)))
                for p in result.by_threshold
                if 0 < p.predicted_share < 1
            ],
        )
        return
    present = sorted((c for c in result.per_class if c.rows), key=lambda c: c.recall or 0)
    shown = present[:LISTED]
    title = "Class" if len(present) <= LISTED else f"The {LISTED} hardest classes"
    print_table(
        (title, "Rows", "Precision", "Recall"),
        [(c.label, f"{c.rows:.12g}", _share(c.precision), _share(c.recall)) for c in shown],
    )
    print_table(
        ("Most confused: label → prediction", "Rows", "Of that label"),
        [
            (f"{pair.label} → {pair.predicted}", f"{pair.rows:.12g}", percent(pair.share))
            for pair in result.confused_pairs[:LISTED]
        ],
    )


def _print_flip_rates(result: "Audit") -> None:
    title, rates = "True class", list(zip(result.classes, result.flip_rates, strict=True))
    if len(rates) > LISTED:
        title = "The true classes that lose most"
        rates = sorted((pair for pair in rates if pair[1]), key=lambda pair: -(pair[1] or 0))
    shown = [(name, "cannot be told" if rate is None else f"{rate:.2%}") for name, rate in rates]
    print_table((title, "Flipped"), shown[:LISTED])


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
