"""Cross-validates small data. On larger data it holds out some rows, and races two learners."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.memory_plan import BLOCKS, STATE, wanted_threads
from streamhs.engine.passes import Passes
from streamhs.kernels.row_steps import table_width
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.recipe import Recipe, Tuning
from streamhs.solvers.result import PASS_LIMIT, Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.steps.race import Race
from streamhs.solvers.steps.solver import (
    held_out_rows,
    report_on,
    verify_all,
    waves_and_epochs,
)
from streamhs.solvers.steps.sparse import small
from streamhs.solvers.steps.sparse.calibration import calibrate_for
from streamhs.solvers.steps.sparse.course import SETTLED, RowCourse
from streamhs.solvers.steps.sparse.learner import RowLearner, first_floor, first_offsets
from streamhs.solvers.steps.sparse.tuning import BrierOutcomes, Candidate, Trial, walk_ridges
from streamhs.solvers.steps.sparse.units import Units
from streamhs.support.types import Array

# The variance of the scores that each learner's first ridge expects. A floor, and not small
# coefficients, is what explains the robust one's mistakes.
LOGISTIC_SPREAD, ROBUST_SPREAD = 2.0, 32.0
# Sparse rows say little each, and the learners differ by little, so many rows are needed to choose.
HELD_OUT_ROWS = 40_000
# Those of two learners, and as much again as one for the models that they are judged by.
TABLES = 3


def solve(passes: Passes, pilot: Block, settings: Settings) -> Fit:
    seed, units = settings.random_state, Units.of(pilot)
    if small.is_small(passes):
        return small.solve(passes, units, seed)
    require_tables(passes)
    choosing, reporting = map(units.standardised, held_out_rows(passes, pilot, HELD_OUT_ROWS, seed))
    held = np.union1d(choosing.position_array, reporting.position_array)
    offsets = first_offsets(pilot, len(passes.class_counts))
    start = partial(RowLearner.at, offsets, passes.n_features)
    ridge = _logistic_ridge(start, units, pilot, held, choosing, seed)
    robust = units.squared_length / ROBUST_SPREAD, first_floor(passes.class_counts)
    race = Race([start(ridge, 0.0), start(*robust)])

    waves, epochs = waves_and_epochs(passes, settings)
    with ThreadPoolExecutor(wanted_threads(passes.n_jobs)) as pool:
        verify_all(passes, pool)
        RowCourse(passes, waves, seed, units, pool).run(race, epochs, held, choosing)

    winner = race.learners[race.leader]
    validation = report_on(reporting, winner.linear, race.learners[0].linear)
    del race.learners[:]
    rest = Block.joined([choosing, reporting])
    calibration = calibrate_for(passes, [(winner.linear, rest)])
    # The held-out rows have done their job, and may hold the only values of many columns.
    order = np.random.default_rng(seed).permutation(rest.n_rows)
    for _ in range(winner.epochs):
        winner.sweep(rest, order, 0 * offsets)
    # Short passes go on for gains that are too small to warn of.
    reason = CONVERGED if race.is_settled or race.hope(epochs) <= SETTLED else PASS_LIMIT
    recipe = Recipe((Tuning(winner.ridge, floor=winner.floor, epochs=winner.epochs),))
    return Fit(units.stored(winner.linear), reason, race.history, validation, calibration, recipe)


def _logistic_ridge(
    start: Callable[[float, float], RowLearner],
    units: Units,
    pilot: Block,
    held: Array,
    choosing: Block,
    seed: int,
) -> float:
    """The best for one sweep of the pilot. A race cannot undo a weak ridge's long steps."""
    training = np.flatnonzero(~np.isin(pilot.position_array, held))
    rows = units.standardised(pilot, np.random.default_rng(seed).permutation(training))

    def attempt(ridge: float, _: Trial | None) -> Trial:
        learner = start(ridge, 0.0)
        learner.sweep(rows, np.arange(rows.n_rows), np.zeros(learner.n_scores))
        return Trial(Candidate(ridge), [], BrierOutcomes.of([(learner.linear, choosing)]))

    return walk_ridges(units.squared_length / LOGISTIC_SPREAD, attempt).candidate.ridge


def require_tables(passes: Passes) -> None:
    n_bytes = 8 * passes.n_features * (TABLES * table_width(passes.n_scores) + passes.n_scores + 1)
    passes.plan.require_state(n_bytes, len(passes.class_counts), share=STATE + BLOCKS / 2)
