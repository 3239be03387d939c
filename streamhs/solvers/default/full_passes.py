"""L-BFGS on all the rows, for several models that share each pass."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Together
from streamhs.engine.memory_plan import BLOCKS, STATE
from streamhs.sampling.folds import Fold
from streamhs.sampling.held_out import HeldOut
from streamhs.solvers.default.candidate import Candidate, negligible_gain
from streamhs.solvers.default.selection import (
    CLEARLY,
    RIDGE_FACTOR,
    Outcome,
    gains_by_scaling,
    is_better,
)
from streamhs.solvers.lbfgs import MEMORY, Descent, Probe, following, trial_points
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import Problem
from streamhs.solvers.sums import SumLoss
from streamhs.support.types import Array

# Vectors that each descent holds beside the steps that it remembers, and that all of them share.
OWN_VECTORS, SHARED_VECTORS = 6, 4
VECTORS_SHARE = STATE + BLOCKS / 4
# The sums of a pass may also take this much of the budget, since no sample is being gathered.
EXTRA_SHARE = BLOCKS / 2 + 0.05
# A direction of little variance may only begin to count at a far weaker ridge.
RIDGE_TRIALS = (0.3, 3, 0.1, 10, 100, 1e-2, 1e-4)


def remembered_steps(problem: Problem, n_models: int) -> int:
    """How many each descent has room for. With none, a pass only measures what one has left."""
    vectors = int(VECTORS_SHARE * problem.passes.plan.memory) // problem.origin.nbytes
    return min(max(((vectors - SHARED_VECTORS) // n_models - OWN_VECTORS) // 2, 0), MEMORY)


def descended(
    problem: Problem,
    fits: Sequence[Candidate],
    held_out: HeldOut | None,
    max_passes: int,
    stage: str,
    is_contender: Callable[[Candidate, Candidate | None], bool] | None = None,
    folds: Sequence[Fold] = (),
    must_move: bool = False,
) -> tuple[list[Candidate], int]:
    """Each fit once the gain that is left is negligible, and the passes that this took.

    A robust fit gets passes of its own only while it `is_contender` beside the logistic one.
    With `folds`, each fit leaves out its own. Those that `must_move` take at least one step.
    """
    memory = remembered_steps(problem, max(len(fits), 1))
    # What the held-out rows add is little beside the sampling noise, and still worth having.
    share = 2.0 if held_out and not problem.passes.in_memory else 0.5
    runs = [_Run(problem, fit.objective, fit.point, memory, share) for fit in fits]
    for k, run in enumerate(runs):
        run.left_out = folds[k] if folds else held_out
        run.last_gain = np.inf if must_move and memory else 0.0
    made = 0
    while made < max_passes and (active := [run for run in runs if run.trial is not None]):
        active = active if memory else active[:1]
        if memory and is_contender and made and all(run.objective.q for run in active):
            logistic = None if fits[0].objective.q else runs[0].result(fits[0], stage)
            if not is_contender(runs[-1].result(fits[-1], stage), logistic):
                break
        problem.passes.plan.make_room()
        linears = [problem.frame.linear(run.trial) for run in active]  # type: ignore[arg-type]
        jobs = tuple(
            SumLoss(
                problem.for_rows(linear),
                run.objective.loss,
                run.objective.q,
                run.left_out,
                EXTRA_SHARE,
            )
            for run, linear in zip(active, linears, strict=True)
        )
        results = list(problem.passes.run(Together(jobs), "measuring the gain that is left"))
        made += 1
        for run, linear in zip(active, linears, strict=True):
            run.advance(problem.probe(run.objective, run.trial, linear, results.pop(0)))  # type: ignore[arg-type]
        del linears, jobs, linear
    for run in runs:  # A generator refers back to its run, which would keep its vectors alive.
        run.trials = None
    return [run.result(fit, stage) for run, fit in zip(runs, fits, strict=True)], made


def retuned(problem: Problem, fit: Candidate, rows: Block) -> Candidate | None:
    """A start for a ridge that these held-out rows are expected to prefer, if there is one."""
    inverse, linear = problem.kronecker(fit.objective, fit.point), problem.frame.linear(fit.point)

    def predicted(factor: float) -> Candidate:
        ridge = fit.objective.ridge * factor
        return fit.with_objective(ridge=ridge)._replace(point=inverse.with_ridge(fit.point, ridge))

    # The curvature here cannot foresee how a model that is too timid or too sure would change.
    if gains_by_scaling(linear, rows, 1.25):
        return fit.with_objective(ridge=fit.objective.ridge / RIDGE_FACTOR**3)
    if not fit.objective.q and gains_by_scaling(linear, rows, 0.8):
        return predicted(RIDGE_FACTOR**2)

    def outcome_at(factor: float) -> Outcome:
        return Outcome.of([(problem.frame.linear(predicted(factor).point), rows)]).measured()

    best, (least, *outcomes) = None, problem.each(outcome_at, (1, *RIDGE_TRIALS))
    for factor, outcome in zip(RIDGE_TRIALS, outcomes, strict=True):
        if is_better(outcome, least, CLEARLY / 2):
            best, least = factor, outcome
    return predicted(best) if best else None


@dataclass
class _Run:
    problem: Problem
    objective: Objective
    trial: Array | None
    memory: int
    share: float
    """Of a negligible gain, at which to stop."""
    left_out: HeldOut | Fold | None = None
    last_gain: float = 0.0
    descent: Descent | None = None
    trials: Generator[Array, Probe, None] | None = None
    is_converged: bool = False

    def advance(self, probe: Probe) -> None:
        """Take the objective at `trial`, and move that on, or to None at the end."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.descent is None or probe.value < self.descent.end.value:
                if self.descent:
                    self.last_gain = self.descent.end.value - probe.value
                # Beside a pass it costs nothing to estimate the curvature again.
                self._inverse = self.problem.kronecker(self.objective, probe.point)
            if self.trials is None:
                self.descent = Descent.at(probe)
                limits = self._tolerance, np.inf, self.memory
                self.trials = trial_points(self.descent, lambda g: self._inverse.times(g), *limits)
                self.trial = next(self.trials, None)
            else:
                self.trial = following(self.trials, probe)
        assert self.descent
        self.is_converged = self.descent.gain_left <= self._tolerance(self.descent.end)
        if not self.memory:
            self.trial = self.trials = None
            self.descent.end = self.descent.end._replace(gradient=probe.gradient[:0].copy())
            del self._inverse

    def result(self, start: Candidate, stage: str) -> Candidate:
        if self.descent is None:
            return start._replace(is_converged=False)
        end = self.descent.end
        record = end.round._replace(stage=stage)
        return Candidate(self.objective, end.point, record, end.value, bool(self.is_converged))

    def _tolerance(self, probe: Probe) -> float:
        """L-BFGS underrates what is left, so the curvature and the last step must agree."""
        # Much of a loss is noise that no model can explain, so only a part of it counts.
        loss = max(probe.round.errors, probe.value / 4)
        enough = self.share * negligible_gain(self._inverse.degrees_of_freedom, loss)
        newton = float(probe.gradient @ self._inverse.times(probe.gradient)) / 2
        return enough if max(newton, self.last_gain / 3) <= enough else 0.0
