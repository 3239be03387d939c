"""The feasibility program of the OPGD paper (Theorem 1.3), with a sharper bound beside its own.

If the features are normal and some halfspace errs on at most ε of the labels, then its direction
keeps every band's gradient within the bound, and any direction that does so has error O(ε), up
to its sign and with the right threshold.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import brentq

from streamhs.diagnostics.records import DELTA, check_share, percentage
from streamhs.diagnostics.study import Study, require_one_halfspace, studying
from streamhs.diagnostics.theory.feasibility import (
    BINS,
    Bands,
    SumBins,
    measure_bands,
    obstacle,
    paper_bound,
    sharp_bound,
)
from streamhs.diagnostics.theory.normality import CompareWithNormal, Normality
from streamhs.engine.job import Together
from streamhs.inputs.request import Request
from streamhs.model.fitted import Model
from streamhs.support.types import Array

# A direction that is wrong by a few ε shows in bands of about this many ε of the rows.
TELLING_MASS = 8
# An error of this many ε is more than a feasible direction should have, with a good threshold.
EXCESSIVE_ERROR = 4


@dataclass(frozen=True)
class Band:
    low: float | None
    """In standard deviations of w·x from its mean. None is an open end."""
    high: float | None
    mass: float
    gradient: float
    allowance: float
    """How much of the gradient sampling can explain."""
    sharp_bound: float
    paper_bound: float

    @property
    def extent(self) -> str:
        low = "−∞" if self.low is None else f"{self.low:.2f}"
        return f"from {low} to " + ("∞" if self.high is None else f"{self.high:.2f}")


@dataclass(frozen=True, eq=False)
class Certificate:
    """Where the program cannot be run, `feasible` and all that describes bands are None."""

    feasible: bool | None
    """Whether every band is within the sharp bound. See also `guarantee_applies`."""
    guarantee_applies: bool
    """Whether the program was run and the features passed the test of normality."""
    verdict: str
    epsilon: float
    delta: float
    rows: int
    normality: Normality
    notes: tuple[str, ...] = ()
    enough_rows: bool | None = None
    """Whether sampling noise is below the bound in the bands that expose a poor direction."""
    bound_used: float | None = None
    """The largest (‖g‖ − allowance) / sharp bound. Above 1 is infeasible."""
    paper_feasible: bool | None = None
    paper_bound_used: float | None = None
    smallest_epsilon: float | None = None
    """The least ε at which the direction is feasible. It is not an estimate of the noise."""
    worst_band: Band | None = None
    edges: Array | None = field(default=None, repr=False)
    """The inner edges of the bins of w·x."""
    usage: Array | None = field(default=None, repr=False)
    """[i, j] is the share of the sharp bound that bins i to j use, and NaN where no row lies."""


def certify(
    model: Model,
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    epsilon: float,
    delta: float = DELTA,
) -> Certificate:
    epsilon, delta = check_share("epsilon", epsilon, 0.5), check_share("delta", delta)
    require_one_halfspace(model, "The certificate is")
    with studying(model, request, memory, n_jobs) as study:
        evidence = study.passes.run(evidence_job(study, delta), "certifying")
        return judge(study, evidence, epsilon, delta)


def evidence_job(study: Study, delta: float) -> Together:
    """All that `judge` needs from the rows, whatever ε is."""
    bins = () if obstacle(study) else (SumBins.of(study),)
    return Together((CompareWithNormal.of(study, delta), *bins))


def judge(study: Study, evidence: tuple[Any, ...], epsilon: float, delta: float) -> Certificate:
    normality, facts = evidence[0], (epsilon, delta, study.passes.n_rows, evidence[0])
    if reason := obstacle(study):
        verdict = f"Not applicable: {reason}."
        return Certificate(None, False, verdict, *facts, tuple(_normality_notes(normality)))

    bands = measure_bands(study, evidence[1])
    allowance = bands.allowance(delta)
    excess = bands.gradient - allowance
    sharp, paper = sharp_bound(bands.mass, epsilon), paper_bound(bands.mass, epsilon)
    used, paper_used = excess / sharp, float(max((excess / paper).max(), 0))
    k = int(used.argmax())
    ends = [None, *bands.edges.tolist(), None]
    measures = (float(v[k]) for v in (bands.mass, bands.gradient, allowance, sharp, paper))
    usage = np.full((BINS, BINS), np.nan)
    usage[bands.first, bands.last] = np.maximum(used, 0)
    feasible, needed = bool(used[k] <= 1), _rows_to_tell(bands, epsilon, delta)
    return Certificate(
        feasible,
        normality.is_normal,
        _verdict(feasible, normality.is_normal, bands.rows >= needed, epsilon),
        *facts,
        (*_normality_notes(normality), *_limits(study, needed, epsilon, delta)),
        bands.rows >= needed,
        float(max(used[k], 0)),
        paper_used <= 1,
        paper_used,
        _smallest_epsilon(bands.mass, excess),
        Band(ends[bands.first[k]], ends[bands.last[k] + 1], *measures),
        bands.edges,
        usage,
    )


def _smallest_epsilon(mass: Array, excess: Array) -> float | None:
    """The root of the worst band's excess over its bound. None if no ε below ½ will do."""

    def overshoot(log_epsilon: float) -> float:
        return float((excess / sharp_bound(mass, math.exp(log_epsilon))).max()) - 1

    low, high = math.log(1e-15), math.log(0.5)
    if overshoot(low) <= 0:
        return 0.0
    # Just past the root, so that the direction is feasible at the value that is reported.
    return None if overshoot(high) > 0 else math.exp(brentq(overshoot, low, high) + 1e-9)


def _rows_to_tell(bands: Bands, epsilon: float, delta: float) -> float:
    mass = np.array(min(TELLING_MASS * epsilon, 1))
    return bands.rows * float(bands.sampling_noise(mass, delta) / sharp_bound(mass, epsilon)) ** 2


def _verdict(feasible: bool, is_normal: bool, enough_rows: bool, epsilon: float) -> str:
    share = percentage(epsilon)
    outcome = f"{'Feasible' if feasible else 'Not feasible'} at ε = {share}"
    if not is_normal:
        return (
            f"{outcome}, but the features are not normal, so the guarantee does not apply and "
            "this proves nothing either way."
        )
    if feasible and not enough_rows:
        return f"{outcome}, but with so few rows a poor direction could be feasible too."
    if feasible:
        return (
            f"{outcome}. If the features are normal and some halfspace errs on at most {share} "
            "of the labels, then this direction, with the right sign and threshold, errs on at "
            "most a constant times that."
        )
    return (
        f"{outcome}. If the features are normal, no threshold gives this direction an error of "
        f"{share} or less: either the direction is off, or more labels than that are wrong."
    )


def _normality_notes(normality: Normality) -> Iterator[str]:
    gaps = {"w·x": normality.score_gap, f"Feature “{normality.worst_column}”": normality.column_gap}
    for name, gap in gaps.items():
        if gap > normality.tolerance:
            yield (
                f"{name} is not normal: its CDF is off by {gap:.3f}, where "
                f"{normality.tolerance:.3f} is allowed."
            )
    if normality.is_normal:
        yield "w·x and the columns passed the test of normality, which cannot prove it."


def _limits(study: Study, rows_to_tell: float, epsilon: float, delta: float) -> Iterator[str]:
    wrong = (study.scores > 0) != study.pilot.codes
    if (error := np.average(wrong, weights=study.pilot.weights)) > EXCESSIVE_ERROR * epsilon:
        yield (
            f"The model errs on about {percentage(error)} of the labels, far more than ε. If no "
            "halfspace does much better, being feasible says nothing."
        )
    if study.passes.n_rows < rows_to_tell:
        yield (
            "The rows are too few for this ε: sampling noise is larger than the bound, so a poor "
            f"direction can pass. That ends at about {rows_to_tell:.0f} rows."
        )
    yield "The program tests the direction only. It says nothing about the sign or the threshold."
    if study.looks_like_training:
        yield (
            "These look like the rows that the model was fitted to, which makes this a guide and "
            "not a proof. Certify on other rows."
        )
    else:
        yield (
            f"It holds with confidence {percentage(1 - delta)} for independent rows that the "
            "model was not fitted to. On its own training rows it is a guide and not a proof."
        )
