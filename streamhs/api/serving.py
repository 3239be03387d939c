"""A fitted classifier in service: outside Python, with reasons, and on changing data."""

from typing import TYPE_CHECKING, Any

from streamhs.api.diagnostics import Fitted, run_on_last_step
from streamhs.api.estimator import HalfspaceClassifier, model_of
from streamhs.diagnostics.drift import full_pass
from streamhs.support.paths import PathLike
from streamhs.workflows import export as exporting
from streamhs.workflows.prediction_table import explain_to_table

if TYPE_CHECKING:
    import pyarrow


def export(clf: HalfspaceClassifier, path: PathLike) -> None:
    """Write the model as an ONNX graph or as a module that needs only NumPy, by `path`'s ending.

    A `.onnx` graph has the outputs `label` and `probabilities`. A `.py` module has `predict` and
    `predict_proba`, and its weights in a file beside it. Both get a file of made-up example rows.
    """
    exporting.export(model_of(clf), path)


def explain(clf: Fitted, X: Any, top: int = 3) -> "pyarrow.Table":
    """Each row's prediction, and the `top` columns or words that moved its score most.

    They are in `reason_1`, `effect_1` and so on. All of a row's effects add up to its
    `decision_function` less a typical row's; for many classes, to the difference in the predicted
    class's lead over the runner-up.
    """
    return run_on_last_step(explain_to_table, clf, X, None, top)


def drift(clf: Fitted, X: Any) -> full_pass.Drift:
    """How X differs from the training rows. `.drifted` names the columns, by their effect."""
    return run_on_last_step(full_pass.drift, clf, X, None)
