"""All that a report shows, from one pass."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.diagnostics.audit import Audit, MostSuspect, list_suspects, pages
from streamhs.diagnostics.evaluation import CountAgreement, Evaluate, Evaluation
from streamhs.diagnostics.flips import FitFlips
from streamhs.diagnostics.histogram import CountScores
from streamhs.diagnostics.records import DELTA
from streamhs.diagnostics.study import Study
from streamhs.diagnostics.theory.certificate import Certificate, evidence_job, judge
from streamhs.diagnostics.theory.soft_margin import MeasureMargins, SoftMargins
from streamhs.engine.job import Job, Together
from streamhs.kernels.losses import Loss
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear
from streamhs.solvers.problem import Objective, Problem
from streamhs.support.types import Array

SHOWN_WEIGHTS = 12
SHOWN_BINS = 60
# scikit-learn's default, on standardised features.
BASELINE_RIDGE = 1.0
# The curvature is estimated afresh for each descent, since it changes on the way.
BASELINE_DESCENTS = 3


UNSTATED = "the lowest error seen"


class Margins(NamedTuple):
    edges: Array
    """In standard deviations of the score. The outer bins also hold the tails."""
    counts: Array
    """By class."""


@dataclass(frozen=True, eq=False)
class Findings:
    model: Model = field(repr=False)
    margins: Margins = field(repr=False)
    weights: list[tuple[str, float]] = field(repr=False)
    """The features that move the score most, and by how much for one standard deviation."""
    data: str
    looks_like_training: bool
    evaluation: Evaluation
    logistic_error: float | None
    """On these rows, of a logistic regression fitted to a sample of them. It needs two classes."""
    audit: Audit
    certificate: Certificate
    epsilon_source: str
    soft_margins: SoftMargins

    @property
    def validation(self) -> dict[str, Any] | None:
        return self.model.training.get("validation")

    @property
    def history(self) -> list[dict[str, Any]]:
        return self.model.training.get("history") or []


def gather(study: Study, epsilon: float | None, top: int) -> Findings:
    jobs: list[Job[Any]] = [
        Evaluate.of(study),
        FitFlips.of(study),
        MostSuspect.of(study, top),
        evidence_job(study, DELTA),
        MeasureMargins.of(study, "logistic", DELTA),
        _CountMargins.of(study),
    ]
    if min(study.passes.class_counts):
        jobs.append(CountAgreement(_logistic_baseline(study)))
    results = study.passes.run(Together(tuple(jobs)), "measuring")
    evaluation, flips, first_page, evidence, soft_margins, margins, *baseline = results

    baseline = [float(wrong / (right + wrong)) for right, wrong in baseline]
    n, source = study.passes.n_rows, "as given"
    if epsilon is None:
        epsilon, source = study.model.training.get("options", {}).get("epsilon"), "as in the fit"
    if epsilon is None:
        # The guarantee needs some halfspace to err on at most ε, and this one is seen to.
        lowest = min([evaluation.error, *baseline])
        epsilon, source = min(max(lowest, 1 / n), 0.49), UNSTATED
    heaviest = np.argsort(-np.abs(study.influence), kind="stable")[:SHOWN_WEIGHTS].tolist()
    return Findings(
        study.model,
        margins,
        [(study.feature_name(j), float(study.influence[j])) for j in heaviest],
        study.passes.dataset.name,
        study.looks_like_training,
        evaluation,
        baseline[0] if baseline else None,
        list_suspects(study, flips, pages(study, first_page, top)),
        judge(study, evidence, epsilon, DELTA),
        source,
        soft_margins,
    )


def _logistic_baseline(study: Study) -> Linear:
    problem = Problem(study.passes.over(study.weighted_pilot), study.weighted_pilot, study.frame)
    point = study.frame.origin()
    for _ in range(BASELINE_DESCENTS):
        point = problem.descend(Objective(Loss.LOGISTIC, BASELINE_RIDGE), point, 1e-3).point
    return study.frame.linear(point)


@dataclass(frozen=True)
class _CountMargins(CountScores[Margins]):
    shown_edges: Array

    @classmethod
    def of(cls, study: Study) -> Self:
        """Equal bins over nearly all the scores, with an edge on the boundary."""
        low, high = np.quantile(study.scores / study.unit, [0.0005, 0.9995])
        low, high = min(low, -0.25), max(high, 0.25)
        step = (high - low) / SHOWN_BINS
        edges = step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)
        return cls(study.model.linear, study.unit * edges[1:-1], edges)

    def finish(self, combined: Array) -> Margins:
        return Margins(self.shown_edges, combined)
