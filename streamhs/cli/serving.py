"""Commands for a model in service."""

from typing import Annotated

from streamhs.cli.options import AsJson, Data, ModelPath, Reading, Running, output
from streamhs.cli.printing import LISTED, percent, print_result, print_table
from streamhs.diagnostics.records import as_json
from streamhs.storage.targets import keep_inputs
from streamhs.support.wording import counted

_LISTED_COLUMNS = 20


def export(
    model: ModelPath,
    out: Annotated[str, output("A .onnx graph, or a .py module that needs only NumPy.")],
    json: AsJson = False,
) -> None:
    """Write a model for a service without streamhs, with example rows to check it by."""
    from streamhs.model.file import load_model
    from streamhs.workflows import export as exporting

    for name in filter(None, exporting.ExportedFiles.of(out)):
        keep_inputs(name, model)
    files = exporting.export(load_model(model), out)
    lines = {"Export": files.output, "Weights": files.weights, "Examples": files.examples}
    print_result(files._asdict(), json, lines)


def drift(
    model: ModelPath, data: Data, reading: Reading, running: Running, json: AsJson = False
) -> None:
    """Name the columns in which new data differs from the training rows. It needs no labels."""
    from streamhs.diagnostics.drift.full_pass import drift as compare
    from streamhs.model.file import load_model

    loaded, request = load_model(model), reading.request(data)
    with running.started():
        result = compare(loaded, request, running.memory, running.threads)
    lines: dict[str, object] = {"Rows": result.rows, "Drift": result.conclusion}
    for place, change in enumerate(result.changes[:_LISTED_COLUMNS], start=1):
        effect = f"Scores move by about {change.effect:.2g} × their standard deviation."
        lines[f"  {place}. {change.column}"] = f"{change.sentence} {effect}"
    if (n_more := len(result.changes) - _LISTED_COLUMNS) > 0:
        lines["  and"] = f"{counted(n_more, 'more column')}; --json lists them all."
    print_result(as_json(result), json, lines)
    if not json:
        rows = [
            (share.label, percent(share.training), percent(share.now), "moved" * share.has_moved)
            for share in result.predicted[:LISTED]
        ]
        print_table(("Predicted", "Training", "Now", ""), rows)
