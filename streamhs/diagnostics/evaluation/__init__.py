"""How well a model agrees with some labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.diagnostics.evaluation.confusion import Confusion, CountConfusion
from streamhs.diagnostics.evaluation.curves import Curves, OperatingPoint, TraceCurves, retrieval
from streamhs.diagnostics.records import check_threshold
from streamhs.diagnostics.study import Study, studying
from streamhs.engine.job import Job
from streamhs.engine.open_passes import open_passes_for
from streamhs.inputs.request import Request
from streamhs.model.classes import Label, label_key
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear, predicted_codes
from streamhs.support.gaussian import disagreement, error_interval
from streamhs.support.types import Array

LISTED_PAIRS = 20
# The whole confusion matrix is given for up to this many classes.
MATRIX_CLASSES = 1000
# A pass holds one pair of confused classes for this many bytes of the budget.
BUDGET_PER_PAIR = 900


@dataclass(frozen=True)
class ClassResult:
    label: Label
    rows: float
    """With this label, by weight."""
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class ConfusedPair:
    label: Label
    predicted: Label
    rows: float
    share: float
    """Of the rows with this label."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model against the given labels. A measure that the data cannot define is None."""

    rows: int
    error: float
    interval: tuple[float, float]
    """Wilson's, at 95%. It is for rows that the model was not fitted to."""
    balanced_error: float | None
    precision: float | None
    """Of the second class, as are `recall` and `f1`. Of many, the mean over those in the data."""
    recall: float | None
    auc: float | None
    """For two classes, from a fine histogram of the scores, in which a shared bin is a tie."""
    majority_error: float
    classes: tuple[Label, ...]
    confusion: Array | None
    """confusion[i, j] rows have the label classes[i] and the prediction classes[j], by weight."""
    disagreement: float | None
    """On a generated store: the exact share of all rows where the planted halfspace differs."""
    balanced_accuracy: float | None
    f1: float | None
    average_precision: float | None
    top5_accuracy: float | None
    """For many classes: how often the label is among the five best."""
    threshold: float | None
    by_threshold: tuple[OperatingPoint, ...]
    per_class: tuple[ClassResult, ...]
    confused_pairs: tuple[ConfusedPair, ...]
    """The commonest mistakes, commonest first."""


def evaluate(
    model: Model,
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    threshold: float | None = None,
) -> Evaluation:
    threshold = check_threshold(threshold, len(model.classes))
    with studying(model, request, memory, n_jobs) as study:
        counts = study.passes.run(counting_job(study, threshold), "evaluating")
        return summarise(study, counts, threshold)


def counting_job(study: Study, threshold: float | None = None) -> Job[Any]:
    """All that `summarise` needs from the rows."""
    if (k := len(study.model.classes)) == 2:
        return TraceCurves.of(study, threshold)
    affordable = study.passes.plan.memory // BUDGET_PER_PAIR
    return CountConfusion(study.scorer, min(k * k, study.passes.n_rows, affordable))


def summarise(
    study: Study, counts: Curves | Confusion, threshold: float | None = None
) -> Evaluation:
    curves = counts if isinstance(counts, Curves) else None
    totals = Confusion.of_table(counts.table) if isinstance(counts, Curves) else counts
    classes, weights = study.model.classes, study.passes.pipeline.weight_sums
    columns = classes, totals.right.tolist(), totals.labelled.tolist(), totals.predicted.tolist()
    per_class = tuple(
        ClassResult(label, labelled, *retrieval(right, labelled, predicted))
        for label, right, labelled, predicted in zip(*columns, strict=True)
    )
    present = [(c.precision or 0, c.recall, c.f1) for c in per_class if c.rows]
    precision, recall, f1 = np.mean(np.array(present), axis=0).tolist()
    balanced = recall if len(present) > 1 else None
    if curves:
        precision, recall, f1 = per_class[1].precision, per_class[1].recall, per_class[1].f1

    total, rows = float(totals.labelled.sum()), study.passes.n_rows
    error = float((totals.labelled - totals.right).sum()) / total
    has_matrix = totals.is_whole and len(classes) <= MATRIX_CLASSES
    return Evaluation(
        rows=rows,
        error=error,
        interval=error_interval(error, weights.effective_rows if weights else rows),
        balanced_error=None if balanced is None else 1 - balanced,
        precision=precision,
        recall=recall,
        auc=curves.auc if curves else None,
        majority_error=(total - float(totals.labelled.max())) / total,
        classes=classes,
        confusion=totals.mistakes.toarray() + np.diag(totals.right) if has_matrix else None,
        disagreement=_disagreement(study) if curves and threshold is None else None,
        balanced_accuracy=balanced,
        f1=f1,
        average_precision=curves.average_precision if curves else None,
        top5_accuracy=None if curves else float(totals.within_top) / total,
        threshold=threshold,
        by_threshold=curves.by_threshold if curves else (),
        per_class=per_class,
        confused_pairs=_confused_pairs(totals, classes),
    )


def accuracy(model: Model, request: Request, memory: str | int, n_jobs: int | None) -> float:
    # With sample_weight, `score` is scikit-learn's, to which an unknown label is just wrong.
    strangers = request.sample_weight is not None
    with open_passes_for(model, request, memory, n_jobs, strangers=strangers) as passes:
        right, wrong = passes.run(CountAgreement(model.linear), "evaluating").tolist()
    return float(right / (right + wrong))


@dataclass(frozen=True)
class CountAgreement(Job[Array]):
    """The weight of the rows whose label is the prediction, and of the others."""

    linear: Linear

    def map(self, block: Block) -> Array:
        is_wrong = self.linear.converted(predicted_codes, block.features) != block.codes
        return np.bincount(is_wrong, block.user_weights, 2)


def _confused_pairs(totals: Confusion, classes: tuple[Label, ...]) -> tuple[ConfusedPair, ...]:
    pairs = totals.mistakes.tocoo()
    order = np.argsort(-pairs.data, kind="stable")[:LISTED_PAIRS]
    columns = (column[order].tolist() for column in (pairs.row, pairs.col, pairs.data))
    return tuple(
        ConfusedPair(classes[i], classes[j], rows, float(rows / totals.labelled[i]))
        for i, j, rows in zip(*columns, strict=True)
    )


def _disagreement(study: Study) -> float | None:
    """The planted halfspace scores the label +1, which need not be the model's second class."""
    model, planted = study.model, study.passes.dataset.attributes.get("planted") or {}
    if "coef" not in planted or model.feature_map:
        return None
    sign = -1 if label_key(model.classes[1]) == -1 else 1
    coef, intercept = sign * np.array(planted["coef"]), sign * planted["intercept"]
    return disagreement(model.coef[0], model.intercept[0], coef, intercept)
