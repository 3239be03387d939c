"""All that a report shows, from one pass and a second look at the suspects."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.boundaries.learning import Outlook, outlook
from streamhs.diagnostics.audit import Audit, list_suspects
from streamhs.diagnostics.audit.review import spot_check_results
from streamhs.diagnostics.audit.survey import Survey
from streamhs.diagnostics.drift.full_pass import Drift, TallyRows, judged
from streamhs.diagnostics.evaluation import CountAgreement, Evaluation, counting_job, summarise
from streamhs.diagnostics.fair_scores import with_fair_scores
from streamhs.diagnostics.histogram import CountScores
from streamhs.diagnostics.records import DELTA
from streamhs.diagnostics.report.shapes import Curve, Shapes, shapes_of
from streamhs.diagnostics.row_ids import leaking_ids
from streamhs.diagnostics.study import SEED, Study
from streamhs.diagnostics.theory.certificate import Certificate, evidence_job, judge
from streamhs.diagnostics.theory.soft_margin import MeasureMargins, SoftMargins
from streamhs.engine.job import Job, Together
from streamhs.kernels.losses import Loss
from streamhs.model.classes import Label
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear, predicted_codes
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import Problem
from streamhs.support.types import Array

SHOWN_WEIGHTS = 12
SHOWN_BINS = 60
# scikit-learn's default, on standardised features.
BASELINE_RIDGE = 1.0
# The curvature is estimated afresh for each descent, since it changes on the way.
BASELINE_DESCENTS = 3
# With fewer rows for each coefficient, the baseline memorises the rows that it is judged on.
FAIR_ROWS_PER_COEFFICIENT = 20
# Beyond these, an unfair baseline of two classes, or any of many, is not worth its time.
BASELINE_FEATURES, BASELINE_COEFFICIENTS = 10_000, 2000

UNSTATED = "the lowest error seen"


class Margins(NamedTuple):
    edges: Array
    """In standard deviations of the score. The outer bins also hold the tails."""
    counts: Array
    """By class."""


class Errors(NamedTuple):
    """The model's error and its baselines', on the same rows."""

    model: float
    interval: tuple[float, float]
    logistic: float | None
    majority: float


@dataclass(frozen=True, eq=False)
class Findings:
    model: Model = field(repr=False)
    margins: Margins | None = field(repr=False)
    weights: list[tuple[str, float]] = field(repr=False)
    """The features that move the scores most, and by how much for one standard deviation."""
    is_baseline_fair: bool = field(repr=False)
    data: str
    looks_like_training: bool
    evaluation: Evaluation
    logistic_error: float | None
    """On these rows, of a logistic regression fitted to a sample of them."""
    audit: Audit
    certificate: Certificate | None
    """For two classes, as are the two fields below."""
    epsilon_source: str | None
    soft_margins: SoftMargins | None
    row_ids: list[str] = field(repr=False)
    """The features that only number the rows, and yet predict the label."""
    drift: Drift | None = None
    """For a model with a summary."""
    curves: list[Curve] = field(default_factory=list, repr=False)
    """For a model with a feature map, whose `weights` are the importance of the user's columns."""
    outlook: Outlook | None = None
    """For a flat model that leaves much behind."""
    favoured: list[Label] = field(default_factory=list, repr=False)
    """For a flat model: the class that each of `weights` counts for, as its feature rises."""
    spot_checks: dict[str, Any] | None = None
    """The error on true labels and the share of wrong ones, from these rows' or else the fit's."""

    @property
    def validation(self) -> dict[str, Any] | None:
        return self.model.training.get("validation")

    @property
    def errors(self) -> Errors:
        result, logistic = self.evaluation, self.logistic_error if self.is_baseline_fair else None
        return Errors(result.error, result.interval, logistic, result.majority_error)

    @property
    def held_out_errors(self) -> Errors | None:
        if not (held := self.validation):
            return None
        return Errors(
            held["error"], held["interval"], held["logistic_error"], held["majority_error"]
        )

    @property
    def is_of_inferred_labels(self) -> bool:
        """Whether the model was fitted to true labels as inferred from answers or votes."""
        return "inferred" in ((self.validation or {}).get("against") or "")

    @property
    def overrules_labels(self) -> bool:
        """Whether it was taught to contradict some of these labels, so their recall misleads."""
        return self.is_of_inferred_labels and self.looks_like_training and not self.annotators

    @property
    def mistakes(self) -> list[dict[str, Any]]:
        review = self.audit.review
        return review.mistakes if review else self.model.training.get("mistakes", [])

    @property
    def annotators(self) -> list[dict[str, Any]]:
        return list(self.model.training.get("annotators", []))

    @property
    def history(self) -> list[dict[str, Any]]:
        return self.model.training.get("history") or []


def gather(study: Study, epsilon: float | None, top: int) -> Findings:
    study = with_fair_scores(study)
    has_two = len(study.model.classes) == 2
    jobs: dict[str, Job[Any]] = {
        "counts": counting_job(study),
        "survey": Survey.of(study, top, "evidence"),
    }
    if has_theory := has_two and not study.model.feature_map:
        jobs["evidence"] = evidence_job(study, DELTA)
        jobs["soft_margins"] = MeasureMargins.of(study, "logistic", DELTA)
    if has_two:
        jobs["margins"] = _CountMargins.of(study)
    if study.model.summary and not study.model.feature_map:
        jobs["drift"] = TallyRows.of(study.model)
    size = study.model.coef.size
    is_fair = study.pilot.n_rows >= FAIR_ROWS_PER_COEFFICIENT * size and not study.fold_models
    is_cheap = size <= BASELINE_FEATURES if has_two else is_fair and size <= BASELINE_COEFFICIENTS
    if is_cheap and np.count_nonzero(study.passes.class_counts) > 1:
        jobs["baseline"] = CountAgreement(_logistic_baseline(study))
    results = study.passes.run(Together(tuple(jobs.values())), "measuring")
    found = dict(zip(jobs, results, strict=True))

    evaluation = summarise(study, found["counts"])
    logistic = float(found["baseline"][1] / found["baseline"].sum()) if "baseline" in jobs else None
    certificate = source = None
    if has_theory:
        lowest = evaluation.error if logistic is None else min(evaluation.error, logistic)
        epsilon, source = _epsilon(study, epsilon, lowest)
        certificate = judge(study, found["evidence"], epsilon, DELTA)
    weights, curves = _shapes(study)
    ids = leaking_ids(study.passes.dataset, study.unmapped.pilot)
    row_ids, better = list(map(study.feature_name, ids)), _outlook(study)
    favoured = [] if study.model.feature_map else _favoured(study)
    study.forget_pilot()  # The audit holds a sample of its own.
    audit = list_suspects(study, found["survey"], top, "evidence")
    return Findings(
        model=study.model,
        margins=found.get("margins"),
        weights=weights,
        is_baseline_fair=is_fair and logistic is not None,
        data=study.passes.dataset.name,
        looks_like_training=study.looks_like_training or _is_reviewed_training(study),
        evaluation=evaluation,
        logistic_error=logistic,
        audit=audit,
        certificate=certificate,
        epsilon_source=source,
        soft_margins=found.get("soft_margins"),
        row_ids=row_ids,
        drift=_drift(study, found.get("drift")),
        curves=curves,
        outlook=better,
        favoured=favoured,
        spot_checks=spot_check_results(study, audit.review),
    )


def _is_reviewed_training(study: Study) -> bool:
    """Answers and votes change the counts of the classes between a fit and its report."""
    has_evidence = study.teacher or study.model.training.keys() & {"mistakes", "annotators"}
    return bool(has_evidence) and study.has_training_size


def _drift(study: Study, tallied: Any) -> Drift | None:
    model, passes = study.model, study.passes
    if model.summary and model.feature_map:  # The other jobs saw only the mapped rows.
        tallied = passes.unmapped().run(TallyRows.of(model), "comparing")
    return judged(model, tallied) if tallied else None


def _epsilon(study: Study, given: float | None, lowest_error: float) -> tuple[float, str]:
    """The share of wrong labels to certify, and where it comes from."""
    if given is not None:
        return given, "as given"
    if (fitted := study.model.training.get("options", {}).get("epsilon")) is not None:
        return fitted, "as in the fit"
    # The guarantee needs some halfspace to err on at most ε, and this one is seen to.
    return min(max(lowest_error, 1 / study.passes.n_rows), 0.49), UNSTATED


def _shapes(study: Study) -> Shapes:
    if not study.model.feature_map:
        return Shapes(_heaviest_weights(study), [])
    importance, curves = shapes_of(study.model, study.unmapped.pilot, SEED)
    return Shapes(importance[:SHOWN_WEIGHTS], curves)


def _outlook(study: Study) -> Outlook | None:
    if study.model.boundary != "flat":
        return None
    return outlook(study.passes, study.weighted_pilot, study.linear, SEED)


def _heaviest_weights(study: Study) -> list[tuple[str, float]]:
    """Of many classes, a feature's weight is how far its coefficients differ among them."""
    columns, effects = (values[:SHOWN_WEIGHTS] for values in study.heaviest[:2])
    effects = effects / study.unit if len(study.model.coef) == 1 else effects
    return list(zip(map(study.feature_name, columns.tolist()), effects.tolist(), strict=True))


def _favoured(study: Study) -> list[Label]:
    coef = study.model.coef[:, study.heaviest.columns[:SHOWN_WEIGHTS]]
    return [study.model.classes[code] for code in predicted_codes(coef).tolist()]


def _logistic_baseline(study: Study) -> Linear:
    rows = study.weighted_pilot
    problem = Problem(study.passes.over(rows), rows, study.frame)
    point = problem.origin
    for _ in range(BASELINE_DESCENTS):
        point = problem.descend(Objective(Loss.LOGISTIC, BASELINE_RIDGE), point, 1e-3).point
    return study.frame.linear(point)


@dataclass(frozen=True)
class _CountMargins(CountScores[Margins]):
    shown_edges: Array

    @classmethod
    def of(cls, study: Study) -> Self:
        """Equal bins over nearly all the scores, with an edge on the boundary."""
        low, high = np.quantile(study.fair_scores / study.unit, [0.0005, 0.9995])
        low, high = min(low, -0.25), max(high, 0.25)
        step = (high - low) / SHOWN_BINS
        edges = step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)
        return cls(study.scorer, study.unit * edges[1:-1], edges)

    def finish(self, combined: Array) -> Margins:
        return Margins(self.shown_edges, combined)
