"""The command that measures a model on labelled data."""

from typing import TYPE_CHECKING

from streamhs.cli.options import (
    AsJson,
    Data,
    ModelPath,
    Reading,
    Running,
    Threshold,
)
from streamhs.cli.printing import LISTED, percent, print_result, print_table, with_interval
from streamhs.diagnostics.records import as_json

if TYPE_CHECKING:
    from streamhs.diagnostics.evaluation import Evaluation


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
