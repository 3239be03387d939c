"""Carries the pilot's choice over to all the rows, in as few passes as it can."""

from dataclasses import dataclass, field

import numpy as np

from streamhs.data.block import Block
from streamhs.data.source import Array
from streamhs.engine.job import Together
from streamhs.kernels.losses import Loss
from streamhs.solvers.auto.bands import Stage
from streamhs.solvers.auto.selection import Mistakes
from streamhs.solvers.auto.working_set import Collect, Judge, Piece
from streamhs.solvers.problem import Objective, Problem, normalised
from streamhs.solvers.result import PASS_LIMIT, Round, Validation
from streamhs.solvers.sums import HeldOut

# A working set reaches this many band widths from the boundary, so the boundary has room to move.
REACH = 2.5
# The pilot only estimates how many rows a radius holds. Aim a little below the capacity.
FILL = 0.8
# The working set stands if it held this share of the rows that ended up in the band.
COVERAGE = 0.97
COLLECTIONS = 6
# Where more of a band's labels than this are wrong, it sits inside the overlap of the classes,
# and the rows beyond it still have much to tell.
BLURRED = 0.3


@dataclass
class Refinement:
    """Candidates in the order of their making, each judged on rows that none was fitted to."""

    problem: Problem
    held_out: HeldOut
    pilot: Stage
    """What the search chose."""
    band_ridge: float
    pass_limit: float
    stages: list[Stage]
    """The candidates so far. The first is plain logistic regression."""
    history: list[Round] = field(default_factory=list)
    mistakes: Mistakes | None = None
    """Of those `stages` that were made before the last pass."""
    stop_reason: str = PASS_LIMIT

    @property
    def passes_left(self) -> float:
        return self.pass_limit - self.problem.passes.made

    def run(self) -> None:
        if self._on_working_sets():
            self._on_full_passes()
        if self.passes_left and len(self.mistakes.errors if self.mistakes else ()) < len(
            self.stages
        ):
            self.mistakes = self.problem.passes.run(self._judge(), "checking")

    def verdict(self) -> tuple[Stage, Validation]:
        """The best of the candidates that were judged."""
        assert self.mistakes is not None
        # A later candidate has seen more rows, so it wins when they are about as good.
        order = list(reversed(range(len(self.mistakes.errors))))
        chosen = order[self.mistakes.among(order).choose()]
        return self.stages[chosen], self.mistakes.validation("held-out rows", chosen, logistic=0)

    def _on_working_sets(self) -> bool:
        """Collect, narrow and check, until the band stays put. True if a wider one is due."""
        stage = self.pilot
        objective = Objective(Loss.RAMP, self.band_ridge, stage.objective.width or 1.0)
        previous: Array | None = None
        for _ in range(COLLECTIONS):
            if not self.passes_left:
                return False
            near, radius = self._collect(stage.point, REACH * objective.width)
            in_band = near.rows.position_array[near.distances < objective.width]
            if previous is not None and np.isin(in_band, previous).sum() >= COVERAGE * len(in_band):
                self.stop_reason = "converged: a full pass confirmed the working set"
                break
            if not self.passes_left or not near.rows.n_rows:  # No pass would check the result.
                break
            is_cramped = radius < REACH * objective.width and previous is None
            objective = objective._replace(width=min(objective.width, radius / REACH))
            stage, blur = self._narrowed(near.rows, objective, stage.point)
            objective, previous = stage.objective, near.rows.position_array
            self.stages.append(stage)
            del near
            if is_cramped and blur > BLURRED:
                return True
        else:
            self.stop_reason = f"the boundary still moved after {COLLECTIONS} working sets"
        return not self.pilot.objective.width and self.problem.passes.in_memory

    def _on_full_passes(self) -> None:
        """Minimise what the pilot chose over all the rows, keeping a pass for the check."""
        if self.passes_left > 2:
            objective, point = self.pilot.objective, self.pilot.point
            evaluations = int(min(self.passes_left - 1, 50))
            stage = Stage.reached(self.problem, objective, point, "all rows", evaluations)
            self.stages.append(stage)
            self.history.append(stage.record)
            self.stop_reason = "converged on full passes" if stage.converged else PASS_LIMIT

    def _collect(self, point: Array, wanted: float) -> tuple[Piece, float]:
        """One pass: the rows near this boundary, how far they reach, and a judgement so far."""
        problem, point = self.problem, normalised(point)
        capacity = problem.passes.plan.working_rows
        radius, share = wanted, FILL * capacity / problem.passes.n_rows
        if capacity < problem.passes.n_rows:
            # The pilot has too few rows in a sliver to count, but their density is even there.
            measured = max(share, min(128 / problem.sample.n_rows, 0.5))
            distances, weights = np.abs(problem.scores(point)), problem.sample.row_weights
            if costs := problem.passes.dataset.costs:
                weights = weights / np.array(costs)[problem.sample.codes]
            reach = np.quantile(distances, measured, weights=weights, method="inverted_cdf")
            radius = min(wanted, float(reach) * share / measured)
        job = Together((Collect(problem.frame.halfspace(point), radius, capacity), self._judge()))
        near, self.mistakes = problem.passes.run(job, "working set")
        return near, float(near.distances.max()) or radius if len(
            near.distances
        ) == capacity else radius

    def _judge(self) -> Judge:
        halfspaces = (self.problem.frame.halfspace(stage.point) for stage in self.stages)
        return Judge(tuple(halfspaces), self.held_out)

    def _narrowed(self, rows: Block, objective: Objective, point: Array) -> tuple[Stage, float]:
        """Band rounds on a working set. Returns the best stage, and the error in its band."""
        is_unseen = self.held_out.mask(rows)
        unseen, rows = rows.take(is_unseen), rows.scaled(~is_unseen)
        stages, scores = [], []
        while True:
            problem = self.problem.on(rows)
            stage = Stage.reached(problem, objective, point, "working set")
            stages.append(stage)
            scores.append(problem.scores(stage.point, unseen))
            mistakes = Mistakes.of(scores, unseen.codes, unseen.row_weights)
            if mistakes.last_is_clearly_worse() or stage.is_too_thin:
                break
            objective, point = stage.narrower, stage.point
            near = np.abs(problem.scores(point, rows)) < REACH * objective.width
            if 0 < near.sum() < 0.6 * rows.n_rows:
                rows = rows.take(near)
        chosen = mistakes.choose()
        self.history += [stage.record for stage in stages[: chosen + 1]]
        inside = unseen.row_weights * (np.abs(scores[chosen]) < stages[chosen].objective.width)
        blur = inside @ ((scores[chosen] > 0) != unseen.codes) / max(inside.sum(), 1e-12)
        return stages[chosen], float(blur)
