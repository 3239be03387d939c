"""The default solver for two classes of dense rows."""

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.solvers.auto.large import solve_large
from streamhs.solvers.auto.search import frame_for
from streamhs.solvers.auto.small import solve_small
from streamhs.solvers.problem import Problem
from streamhs.solvers.result import Fit
from streamhs.solvers.settings import Settings


def solve(passes: Passes, pilot: Block, settings: Settings) -> Fit:
    seed = settings.random_state
    if pilot.n_rows < passes.n_rows:
        asked = None if passes.in_memory else settings.max_passes
        return solve_large(passes, pilot, seed, asked or settings.own_pass_limit)
    frame = frame_for(passes, pilot, seed)
    return solve_small(Problem(passes, pilot, frame).on(pilot, pilot.n_rows), seed)
