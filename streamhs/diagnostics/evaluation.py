"""How well a model agrees with some labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.diagnostics.histogram import CountScores
from streamhs.diagnostics.study import Study, studying
from streamhs.engine.job import Job
from streamhs.engine.open_passes import open_passes_for
from streamhs.inputs.opening import Request
from streamhs.model.classes import Label, label_key
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear, predicted_codes
from streamhs.support.gaussian import disagreement, error_interval
from streamhs.support.types import Array

# Each class's scores are cut at this many quantiles, so few pairs of rows share a bin.
QUANTILES = 2047


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model against the given labels. A measure that the data cannot define is None."""

    rows: int
    error: float
    interval: tuple[float, float]
    """Wilson's, at 95%. It is for rows that the model was not fitted to."""
    balanced_error: float | None
    precision: float | None
    """Of the second class, as is `recall`."""
    recall: float | None
    auc: float | None
    """From a fine histogram of the scores, in which a shared bin counts as a tie."""
    majority_error: float
    classes: tuple[Label, ...]
    confusion: Array
    """confusion[i, j] rows have the label classes[i] and the prediction classes[j], by weight."""
    disagreement: float | None
    """On a generated store: the exact share of all rows where the planted halfspace differs."""


def evaluate(model: Model, request: Request, memory: str | int, n_jobs: int | None) -> Evaluation:
    with studying(model, request, memory, n_jobs) as study:
        return study.passes.run(Evaluate.of(study), "evaluating")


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


@dataclass(frozen=True)
class Evaluate(CountScores[Evaluation]):
    classes: tuple[Label, ...]
    disagreement: float | None
    rows: int
    effective_rows: float
    is_weighted = True

    @classmethod
    def of(cls, study: Study) -> Self:
        edges = [np.zeros(1)]
        for code in (0, 1):
            scores = np.sort(study.scores[study.pilot.codes == code])
            ranks = np.linspace(0, len(scores) - 1, min(len(scores), QUANTILES))
            edges.append(scores[ranks.round().astype(int)])
        model, planted = study.model, study.passes.dataset.attributes.get("planted")
        exact = _disagreement(model, planted) if planted else None
        rows, weights = study.passes.n_rows, study.passes.pipeline.weight_sums
        sizes = rows, weights.effective_rows if weights else rows
        return cls(model.linear, np.unique(np.concatenate(edges)), model.classes, exact, *sizes)

    def finish(self, combined: Array) -> Evaluation:
        confusion = self.confusion(combined)
        (rejected, false_alarms), (missed, found) = confusion.tolist()
        negatives, positives = rejected + false_alarms, missed + found
        total = negatives + positives
        error, has_both = (false_alarms + missed) / total, negatives > 0 and positives > 0
        outranked = np.cumsum(combined[0]) - combined[0] / 2
        return Evaluation(
            self.rows,
            error,
            error_interval(error, self.effective_rows),
            (false_alarms / negatives + missed / positives) / 2 if has_both else None,
            found / (found + false_alarms) if found + false_alarms else None,
            found / positives if positives else None,
            float((combined[1] * outranked).sum()) / negatives / positives if has_both else None,
            min(negatives, positives) / total,
            self.classes,
            confusion,
            self.disagreement,
        )


def _disagreement(model: Model, planted: dict[str, Any]) -> float:
    """The planted halfspace scores the label +1, which need not be the model's second class."""
    sign = -1 if label_key(model.classes[1]) == -1 else 1
    coef, intercept = sign * np.array(planted["coef"]), sign * planted["intercept"]
    return disagreement(model.coef[0], model.intercept[0], coef, intercept)
