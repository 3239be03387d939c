"""Carries on from a model of sparse rows, as if its fit were given a second epoch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.memory_plan import wanted_threads
from streamhs.engine.passes import Passes
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.result import WARM_START, Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.steps.outcomes import Outcomes
from streamhs.solvers.steps.race import Race
from streamhs.solvers.steps.solver import verify_all
from streamhs.solvers.steps.sparse import small
from streamhs.solvers.steps.sparse.course import RowCourse
from streamhs.solvers.steps.sparse.learner import RowLearner
from streamhs.solvers.steps.sparse.solver import require_tables
from streamhs.solvers.steps.sparse.units import Units
from streamhs.solvers.steps.waves import Waves


def resume(passes: Passes, pilot: Block, settings: Settings, start: Fit) -> Fit:
    assert start.recipe
    seed, units = settings.random_state, Units.of(pilot)
    if small.is_small(passes):
        return small.resume(passes, units, seed, start.linear, start.recipe)
    require_tables(passes)
    sample = units.standardised(pilot)
    learner = RowLearner.resumed(units.own(start.linear), start.recipe.main, sample, passes.n_rows)
    waves = Waves.of(passes, settings.max_passes or settings.own_pass_limit)
    race = Race([learner], waves=len(waves))
    with ThreadPoolExecutor(wanted_threads(passes.n_jobs)) as pool:
        verify_all(passes, pool)
        RowCourse(passes, waves, seed, units, pool).run(race, 2, np.empty(0, int), None)
    linear = race.learners[0].linear
    return Fit(units.stored(linear), CONVERGED, [Outcomes.of([(linear, sample)]).round(WARM_START)])
