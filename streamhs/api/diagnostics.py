"""The diagnostics of a fitted classifier.

Each takes X and y as `fit` does, or one path or URL for both, and runs within the classifier's
`memory` and `n_jobs`, or on the active dask Client. The classifier may be the last step of a
fitted Pipeline, whose other steps are applied to X first.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from sklearn.pipeline import Pipeline

from streamhs.api.estimator import HalfspaceClassifier, model_of
from streamhs.api.pipelines import last_step
from streamhs.diagnostics import audit as auditing
from streamhs.diagnostics import evaluation
from streamhs.diagnostics.records import DELTA
from streamhs.diagnostics.theory import certificate, soft_margin
from streamhs.inputs.request import locations
from streamhs.storage.targets import check_file_target, keep_inputs
from streamhs.support.paths import PathLike
from streamhs.support.terminal import shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from streamhs.diagnostics.report import Report

R = TypeVar("R")
Fitted: TypeAlias = HalfspaceClassifier | Pipeline


def evaluate(
    clf: Fitted, X: Any, y: Any = None, sample_weight: Any = None, *, threshold: float | None = None
) -> evaluation.Evaluation:
    """The error with its interval, each class's precision and recall, and the commonest mistakes.

    Where rows have weights, every measure is weighted. With `threshold`, the second of two classes
    is predicted from that probability on.
    """
    return run_on_last_step(evaluation.evaluate, clf, X, y, threshold, sample_weight=sample_weight)


def audit(
    clf: Fitted,
    X: Any,
    y: Any = None,
    top: int | None = 1000,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    rank: str = "evidence",
    spot_checks: int = 0,
) -> auditing.Audit:
    """The `top` rows whose labels are most likely wrong, and each class's flip rate.

    `top=None` gives every row that the model contradicts. With `out`, a .csv, .parquet or .zarr,
    the rows are streamed there and the result keeps only the most suspect few.
    `rank="evidence"` also asks the nearest rows, and `"margin"` goes by the model alone.
    `spot_checks` adds that many random rows, whose answers tell the error on true labels.
    Where the model has memorised the rows, each is judged by a model that did not see it.
    """
    options = top, out, overwrite, rank, spot_checks
    return run_on_last_step(auditing.audit, clf, X, y, *options, out=out)


def certify(
    clf: Fitted, X: Any, y: Any = None, *, epsilon: float, delta: float = DELTA
) -> certificate.Certificate:
    """Whether the model's direction is feasible for a share `epsilon` of wrong labels.

    `delta` is the chance that sampling makes a feasible direction, or normal features, fail.
    """
    return run_on_last_step(certificate.certify, clf, X, y, epsilon, delta)


def soft_margins(
    clf: Fitted, X: Any, y: Any = None, *, loss: str = "logistic", delta: float = DELTA
) -> soft_margin.SoftMargins:
    """The share of rows near the boundary, and the bound it gives on "logistic" or "hinge" loss."""
    return run_on_last_step(soft_margin.soft_margins, clf, X, y, loss, delta)


def report(
    clf: Fitted,
    X: Any,
    y: Any = None,
    *,
    out: PathLike | None = None,
    epsilon: float | None = None,
    top: int = 20,
) -> "Report":
    """All the diagnostics together. With `out`, also writes them as one HTML file.

    Without `epsilon`, the certificate uses the fit's, or else the lowest error seen.
    """
    from streamhs.diagnostics.report import investigate  # Matplotlib is slow to import.

    if out is not None:
        check_file_target(out)
    result = run_on_last_step(investigate, clf, X, y, epsilon, top, out=out)
    if out is not None:
        result.save(out)
    return result


def figures(
    clf: Fitted, X: Any, y: Any = None, *, epsilon: float | None = None
) -> dict[str, "Figure"]:
    """The report's plots: errors, margins, rounds, soft_margins, certificate, weights, classes."""
    return report(clf, X, y, epsilon=epsilon).figures()


def run_on_last_step(
    diagnostic: Callable[..., R],
    clf: Fitted,
    X: Any,
    y: Any,
    *options: Any,
    sample_weight: Any = None,
    out: PathLike | None = None,
) -> R:
    clf, request, names = last_step(clf, X, y, sample_weight)
    if out is not None:
        sheets = request.sheets.paths if request.sheets else ()
        keep_inputs(out, *locations(request.X), *sheets, request.options.labels)
    model = model_of(clf)
    if names is not None and model.schema.feature_names is None:
        model = replace(model, schema=replace(model.schema, feature_names=names))
    with shown() if clf.verbose else nullcontext():
        return diagnostic(model, request, clf.memory, clf.n_jobs, *options)
