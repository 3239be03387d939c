"""Carries on from a model of sparse rows, as if its fit were given a second epoch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.memory_plan import wanted_threads
from streamhs.engine.passes import Passes
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.result import WARM_START, Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.steps.course import feed
from streamhs.solvers.steps.outcomes import Outcomes
from streamhs.solvers.steps.solver import verify_all
from streamhs.solvers.steps.sparse import small
from streamhs.solvers.steps.sparse.learner import RowLearner
from streamhs.solvers.steps.sparse.race import RowRace
from streamhs.solvers.steps.sparse.solver import require_tables
from streamhs.solvers.steps.sparse.units import Units
from streamhs.solvers.steps.waves import Waves


def resume(passes: Passes, pilot: Block, settings: Settings, start: Fit) -> Fit:
    assert start.recipe
    seed, units = settings.random_state, Units.of(pilot)
    if small.is_small(passes):
        return small.resume(passes, units, seed, start.linear, start.recipe)
    require_tables(passes)
    sample, counts = units.standardised(pilot), np.array(passes.class_counts)
    learner = RowLearner.resumed(units.own(start.linear), start.recipe.main, sample, passes.n_rows)
    waves = Waves.of(passes, settings.max_passes or settings.own_pass_limit)
    with ThreadPoolExecutor(wanted_threads(passes.n_jobs)) as pool:
        race = RowRace(units, counts, sample, len(waves), 0, 0, pool, [learner], waves=len(waves))
        verify_all(passes, pool)
        feed(passes, waves, seed, race, 2, np.empty(0, int), race.learn, None)
    linear = race.learners[0].linear
    return Fit(units.stored(linear), CONVERGED, [Outcomes.of([(linear, sample)]).round(WARM_START)])
