"""The stages of the default solver, in order."""

import math
from dataclasses import replace

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.settings import Settings
from streamhs.solvers.auto.bands import Stage
from streamhs.solvers.auto.refine import Refinement
from streamhs.solvers.auto.search import FOLDS, search
from streamhs.solvers.problem import Problem, normalised
from streamhs.solvers.result import Fit
from streamhs.solvers.sums import HeldOut
from streamhs.solvers.whitening import Whitening

MAX_PASSES = 12
# Rows in memory rejoin the training at the end, so more of them can be spared.
HELD_OUT_IN_MEMORY = 1 / 8
HELD_OUT_ON_DISK = 1 / 16
# Beyond this many values, one fold tells as much as the search can use.
CROSS_VALIDATED_VALUES = 2**20


def solve(passes: Passes, pilot: Block, settings: Settings) -> Fit:
    seed = settings.random_state
    frame = Whitening.of(pilot, passes.plan.matrix_bytes, seed)
    problem = Problem(passes, pilot, frame)
    if pilot.n_rows == passes.n_rows:
        choice = search(problem.on(pilot), FOLDS, seed)
        halfspace = frame.halfspace(normalised(choice.stage.point))
        reason = "converged: cross-validation chose " + _described(choice.stage)
        return Fit(halfspace, reason, choice.history, choice.validation)

    held_out = HeldOut(HELD_OUT_IN_MEMORY if passes.in_memory else HELD_OUT_ON_DISK, seed)
    pilot = pilot.scaled(~held_out.mask(pilot))
    folds = FOLDS if pilot.features.size <= CROSS_VALIDATED_VALUES else 1
    choice = search(problem.on(pilot), folds, seed)

    limit = math.inf if passes.in_memory else settings.max_passes or MAX_PASSES
    refinement = Refinement(replace(problem, held_out=held_out), held_out, choice, limit)
    refinement.run()
    stage, validation = refinement.verdict()
    history = choice.history + refinement.history
    if passes.in_memory:
        stage = Stage.reached(problem, stage.objective, stage.point, "all rows")
        history.append(stage.record)
    halfspace = frame.halfspace(normalised(stage.point))
    return Fit(halfspace, refinement.stop_reason, history, validation)


def _described(stage: Stage) -> str:
    width = stage.objective.width
    return f"a band of ±{width:g} standard deviations" if width else "logistic regression"
