"""Carries the pilot's choice over to all the rows, in as few passes as it can."""

from dataclasses import dataclass

import numpy as np

from streamhs.engine.job import Together
from streamhs.kernels.losses import Loss
from streamhs.solvers.auto.candidate import Candidate
from streamhs.solvers.auto.selection import Judge, Mistakes
from streamhs.solvers.auto.working_set import REACH, Collect, WorkingSet, affordable_radius, narrow
from streamhs.solvers.problem import Objective, Problem, normalised
from streamhs.solvers.result import PASS_LIMIT, Round, Validation
from streamhs.solvers.sums import HeldOut
from streamhs.support.types import Array

# The working set stands if it held this share of the rows that ended up in the band.
COVERAGE = 0.97
COLLECTIONS = 6
# A later candidate has seen more rows. An earlier one must beat it by this many standard errors.
DEFERENCE = 1.5
MOST_FULL_PASSES = 50
# Scattered rows are slow to score, and this many give an error to within 0.002.
JUDGED_ROWS = 2**18
JUDGED_OF_EACH_CLASS = 2**12


@dataclass
class Refinement:
    """Makes candidates from ever more rows, and judges each on rows that none was fitted to."""

    problem: Problem
    held_out: HeldOut
    band_ridge: float
    pass_limit: float
    fits: list[Candidate]
    """The candidates. The first two are plain logistic regression and the pilot's choice."""
    history: list[Round]
    mistakes: Mistakes | None = None
    """Of the candidates that were made before the last pass."""
    stop_reason: str = PASS_LIMIT

    def run(self) -> tuple[Candidate, Validation]:
        pilot = self.fits[-1]
        is_settled = self._on_working_sets(pilot)
        # Logistic regression has no band, but in memory it costs little to give it every row.
        if not is_settled or (self.problem.passes.in_memory and not pilot.objective.width):
            self._on_full_passes(pilot)
        if self._passes_left and self._judged < len(self.fits):
            self.mistakes = self.problem.passes.run(self._judge(), "checking")

        assert self.mistakes is not None
        latest_first = list(reversed(range(self._judged)))
        chosen = latest_first[self.mistakes.among(latest_first).choose(DEFERENCE)]
        return self.fits[chosen], self.mistakes.validation("held-out rows", chosen, logistic=0)

    def _on_working_sets(self, fit: Candidate) -> bool:
        """Collect, narrow and check until the band stays put. False if the best one cannot fit."""
        objective = Objective(Loss.RAMP, self.band_ridge, fit.objective.width or 1.0)
        previous: Array | None = None
        for _ in range(COLLECTIONS):
            near, radius = self._collect(fit.point, REACH * objective.width)
            is_cramped = previous is None and radius < REACH * objective.width
            if previous is not None and near.share_among(previous, objective.width) >= COVERAGE:
                self.stop_reason = "converged: a full pass confirmed the working set"
                return True
            if not near.rows.n_rows and not is_cramped:
                self.stop_reason = "converged: no row lies near the boundary"
                return True
            if not near.rows.n_rows or not self._passes_left:  # No pass would check the result.
                return False

            objective = objective._replace(width=min(objective.width, radius / REACH))
            path, error = narrow(self.problem, near.rows, self.held_out, objective, fit.point)
            fit, objective, previous = path[-1], path[-1].objective, near.rows.position_array
            self.fits.append(fit)
            self.history += [step.record for step in path]
            del near  # The next one needs its memory.
            if is_cramped and self._is_overlap(error):
                return False
        self.stop_reason = f"the boundary still moved after {COLLECTIONS} working sets"
        return True

    def _on_full_passes(self, pilot: Candidate) -> None:
        """Minimise what the pilot chose over all the rows, keeping a pass for the check."""
        evaluations = int(min(self._passes_left - 1, MOST_FULL_PASSES))
        if evaluations > 1:
            fit = Candidate.reached(
                self.problem, pilot.objective, pilot.point, "all rows", evaluations
            )
            self.fits.append(fit)
            self.history.append(fit.record)
            self.stop_reason = "converged on full passes" if fit.converged else PASS_LIMIT

    def _collect(self, point: Array, wanted: float) -> tuple[WorkingSet, float]:
        """One pass: the rows near this boundary, how far they reach, and a judgement so far."""
        passes, point = self.problem.passes, normalised(point)
        radius = min(wanted, affordable_radius(self.problem, self.held_out, point))
        collect = Collect(self.problem.frame.linear(point), radius, passes.plan.working_rows)
        if len(self.fits) > 2 or self._passes_left == 1:
            near, self.mistakes = passes.run(Together((collect, self._judge())), "checking")
        else:  # The pilot's candidates can wait for the next pass.
            near = passes.run(collect, "working set")
        if near.rows.n_rows == collect.capacity:
            radius = float(np.max(near.distances)) or radius
        return near, radius

    def _is_overlap(self, error: float) -> bool:
        """Whether a working set's error is nearer to chance than to the error on the pilot.

        It then lies where the classes overlap, and the rows beyond it still have much to tell.
        """
        pilot = self.fits[1].record
        return error > (pilot.errors / pilot.rows + 0.5) / 2

    def _judge(self) -> Judge:
        linear = self.problem.frame.linear(np.array([fit.point for fit in self.fits]))
        passes = self.problem.passes
        enough = max(JUDGED_ROWS / passes.n_rows, JUDGED_OF_EACH_CLASS / min(passes.class_counts))
        # With the same seed, a smaller share picks among the same rows.
        judged = self.held_out._replace(share=min(self.held_out.share, enough))
        return Judge(linear, judged)

    @property
    def _passes_left(self) -> float:
        return self.pass_limit - self.problem.passes.made

    @property
    def _judged(self) -> int:
        return len(self.mistakes.errors) if self.mistakes else 0
