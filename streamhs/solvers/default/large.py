"""Large data: learn from a pass of waves, read on while that pays, and report."""

from streamhs.sampling.held_out import Role
from streamhs.solvers.default.candidate import Candidate
from streamhs.solvers.default.finish import UNFINISHED, Report, finish
from streamhs.solvers.default.state import State
from streamhs.solvers.default.stepped import Stepped
from streamhs.solvers.default.summarised import Summarised, can_carry, reporting_rows
from streamhs.solvers.problem import Problem
from streamhs.solvers.result import PASS_LIMIT, Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.validation import calibration_for

# Rows in memory cost nothing to read again.
PASSES_IN_MEMORY = 100


def solve_large(problem: Problem, settings: Settings, earlier: Candidate | None = None) -> Fit:
    """`problem.sample` is the pilot. With an `earlier` model there is no search."""
    passes, pilot = problem.passes, problem.sample
    limit = PASSES_IN_MEMORY if passes.in_memory else settings.max_passes or settings.own_pass_limit
    room = passes.plan.working_rows - reporting_rows(passes)
    state: State
    if can_carry(problem, room):
        state = Summarised.first(problem, settings, earlier)
    else:
        state = Stepped.first(problem, settings, earlier)
    blend = state.learn(passes, pilot, limit)

    rows, ours, logistic = state.held(Role.REPORTING), state.linear(blend), state.fits[0]
    report = Report.of(rows, ours, state.frame.linear(logistic.point), logistic.is_converged)
    calibration = calibration_for(passes, [(ours, rows)])
    del rows, ours, logistic

    blend = state.with_held_rows(passes, blend, limit)
    reason = UNFINISHED if passes.in_memory else PASS_LIMIT
    return finish(passes, state.linear(blend), blend, state.history, [report], calibration, reason)
