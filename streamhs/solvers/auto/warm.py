"""Carries on from a model of two classes, with the objectives that its search chose."""

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.sampling.held_out import HeldOut
from streamhs.solvers.auto.candidate import Candidate
from streamhs.solvers.auto.learning import ALL, Learning, capacities
from streamhs.solvers.auto.search import frame_for
from streamhs.solvers.auto.summary import Summary
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.problem import Problem, normalised
from streamhs.solvers.result import PASS_LIMIT, WARM_START, Fit
from streamhs.solvers.settings import Settings


def resume(passes: Passes, pilot: Block, settings: Settings, start: Fit) -> Fit:
    assert start.recipe
    frame = frame_for(passes, pilot, settings.random_state)
    problem, point = Problem(passes, pilot, frame), frame.point(start.linear)
    if pilot.n_rows < passes.n_rows:
        return _in_passes(problem, Candidate.at(start.recipe.main, point), settings)
    problem, tunings = problem.on(pilot, pilot.n_rows), start.recipe.tunings
    starts = (Candidate.at(tuning, point) for tuning in tunings)
    fits = [Candidate.reached(problem, fit.objective, fit.point, WARM_START) for fit in starts]
    blend = np.array([t.share for t in tunings]) @ [normalised(fit.point) for fit in fits]
    return Fit(frame.linear(normalised(blend)), CONVERGED, [fit.record for fit in fits])


def _in_passes(problem: Problem, fit: Candidate, settings: Settings) -> Fit:
    """The model is already near the minimum, so all the rows are read as one wave."""
    passes, pilot, reason = problem.passes, problem.sample, PASS_LIMIT
    no_rows = HeldOut(np.zeros(2), np.zeros(2), settings.random_state)
    summary = Summary(problem.on(pilot))
    learning = Learning(passes, no_rows, summary, problem.frame.inverse_scale, fit, fit, [], 0)
    for _ in range(settings.max_passes or settings.own_pass_limit):
        summary.parts.clear()
        learning.read(passes.spans, capacities(passes, [passes.spans])[0], pilot)
        fit = learning.logistic = learning.robust = learning.refitted(fit, WARM_START, ALL)
        learning.history.append(fit.record)
        if summary.shortfalls(fit).sum() <= learning.worth_reading():
            reason = CONVERGED
            break
    return Fit(summary.like.frame.linear(normalised(fit.point)), reason, learning.history)
