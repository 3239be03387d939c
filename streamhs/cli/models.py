"""Commands that train and apply models."""

import time
from dataclasses import dataclass, replace
from typing import Annotated, Any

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
from streamhs.cli.printing import percent, print_result, with_interval
from streamhs.solvers.settings import Settings
from streamhs.storage.targets import check_file_target, keep_inputs
from streamhs.support.errors import InputError
from streamhs.support.wording import counted, listing, quoted


def _training(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Training")


@dataclass(frozen=True)
class Training:
    solver: Annotated[str, _training("auto, opgd or convex.")] = "auto"
    epsilon: Annotated[float | None, _training("The share of wrong labels, if known.")] = None
    class_weight: Annotated[str | None, _training("balanced, or costs like spam=5,ham=1.")] = None
    max_passes: Annotated[int | None, _training("A cap on full passes.")] = None
    seed: Annotated[int, _training("Seeds the pilot sample and the held-out rows.")] = 0
    whiten: Annotated[bool, _training("opgd and convex: work in whitened coordinates.")] = True
    schedule: Annotated[str, _training("opgd: practical or paper.")] = "practical"
    loss: Annotated[str, _training("convex: logistic, hinge or exponential.")] = "logistic"
    optimizer: Annotated[str, _training("convex: lbfgs or gd.")] = "lbfgs"
    alpha: Annotated[float, _training("convex: the L2 penalty on the mean loss.")] = 0.0
    norm_bound: Annotated[float | None, _training("convex: a bound on the weights' norm.")] = None
    boundary: Annotated[
        str | None, _training("flat, additive or curved. By default flat, or a warm start's own.")
    ] = None
    lanes: Annotated[int | None, _training("auto: parts of a wave to step through at once.")] = None

    def settings(self, memory: str) -> Settings:
        options: dict[str, Any] = dict(vars(self), class_weight=_costs(self.class_weight))
        options["boundary"] = self.boundary or "flat"
        return Settings(memory=memory, random_state=options.pop("seed"), **options)


def fit(
    data: Data,
    out: Annotated[str, output("The model file to write.")],
    training: Training,
    reading: Reading,
    running: Running,
    checkpoint: Annotated[str | None, typer.Option(help="Save to and resume from here.")] = None,
    warm_start: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Start from this model, without a search.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model."""
    settings = training.settings(running.memory)
    keep_inputs(out, *data, checkpoint, *reading.files)
    check_file_target(out)
    from streamhs.model.file import load_model, save_model
    from streamhs.workflows.train import train

    earlier = None if warm_start is None else load_model(warm_start)
    if earlier and not training.boundary:
        settings = replace(settings, boundary=earlier.boundary)
    with running.started():
        started = time.perf_counter()
        model = train(reading.request(data), settings, running.threads, checkpoint, earlier)
    save_model(model, out)

    account, n_features, n_classes = model.training, model.schema.n_features, len(model.classes)
    classes = f"{n_classes} classes"
    if n_classes == 2:
        classes = "classes {} and {}".format(*model.classes)
    record: dict[str, Any] = {
        "model": out,
        "solver": settings.solver,
        "rows": account["rows"],
        "features": n_features,
        "classes": model.classes,
        "rounds": len(account["history"]),
        "passes": account["passes"],
        "stop_reason": account["stop_reason"],
        "validation": account["validation"],
        "seconds": time.perf_counter() - started,
        **{
            key: account[key] for key in ("spot_checks", "mistakes", "annotators") if key in account
        },
    }
    lines = {
        "Model": out,
        "Data": f"{record['rows']} rows, {n_features} feature{'s' * (n_features != 1)}, {classes}",
        "Solver": f"{settings.solver}: {counted(record['rounds'], 'round')}, "
        f"{record['passes']:.2f} passes, {record['seconds']:.1f} s",
        "Stopped": account["stop_reason"],
    }
    print_result(record, as_json, lines | _error_lines(account) | _truth_lines(account))


def predict(
    model: ModelPath,
    data: Data,
    out: Annotated[str, output("A .csv, .parquet or .zarr to write.")],
    reading: Reading,
    running: Running,
    top: Annotated[int, typer.Option(help="Of many classes, write the best few.")] = 1,
    threshold: Threshold = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    explain: Annotated[
        int | None, typer.Option(metavar="K", help="Add the K columns or words that moved it most.")
    ] = None,
) -> None:
    """Write each row's number, predicted label, score and probability."""
    keep_inputs(out, model, *data, *reading.files)
    from streamhs.model.file import load_model
    from streamhs.workflows.prediction_table import predict_to_file

    loaded, request = load_model(model), reading.request(data)
    with running.started():
        resources = running.memory, running.threads
        rows = predict_to_file(loaded, request, out, *resources, overwrite, top, threshold, explain)
    print_result({"output": out, "rows": rows}, as_json, {"Predictions": out, "Rows": rows})


def _baseline(validation: dict[str, Any]) -> str:
    if validation["logistic_error"] is None:
        return f"unknown: {validation['logistic_error_reason']}"
    return percent(validation["logistic_error"])


def _error_lines(account: dict[str, Any]) -> dict[str, str]:
    if validation := account["validation"]:
        error = with_interval(validation["error"], validation["interval"])
        weighted = ", weighted" * bool(account["options"]["class_weight"] or "weighted" in account)
        return {
            "Held-out error": f"{error}{weighted}; {validation['rows']} {validation['method']}",
            "  logistic regression": _baseline(validation),
            "  majority class": percent(validation["majority_error"]),
        }
    if not account["history"] or account["options"]["class_weight"]:
        return {}
    errors = [record["errors"] for record in account["history"]]
    kept = min(errors) if account["options"]["solver"] == "opgd" else errors[-1]
    return {"Training error": percent(kept / account["history"][-1]["rows"])}


def _truth_lines(account: dict[str, Any]) -> dict[str, str]:
    """What reviewed rows and votes showed."""
    lines, found = {}, account.get("spot_checks") or account["validation"] or {}
    if "against" in found and account.keys() & {"mistakes", "annotators"}:
        lines["  measured against"] = found["against"]
    if found.get("true_error") is not None:
        error = with_interval(found["true_error"], found["true_interval"])
        lines["Error on true labels"] = f"{error}; from spot checks"
        lines["Wrong labels"] = with_interval(found["wrong_labels"], found["wrong_labels_interval"])
    elif "mistakes" in account:
        lines["Error on true labels"] = "unknown: review a sheet from audit --spot-checks 250"
    if annotators := account.get("annotators"):
        poor = [quoted(a["annotator"]) for a in annotators if a["is_no_better_than_chance"]]
        lines["Annotators"] = f"{len(annotators):,}"
        if poor:
            lines["  no better than chance"] = listing(poor)
    return lines


def _costs(text: str | None) -> str | dict[str, float] | None:
    if text is None or text == "balanced":
        return text
    try:
        pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
        costs = {label: float(cost) for label, cost in pairs}
    except ValueError:
        raise InputError(
            f"--class-weight {text} cannot be read. Give balanced, or costs like spam=5,ham=1."
        ) from None
    for label, cost in pairs:
        if float(cost) != costs[label]:
            raise InputError(f"--class-weight {text} has two costs for {label!r}. Give one.")
    return costs
