"""Cross-validates small data. On larger data it holds out some rows, and races two learners."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.memory_plan import BLOCKS, STATE, wanted_threads
from streamhs.engine.passes import Passes
from streamhs.kernels.row_steps import table_width
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.recipe import Recipe, Tuning
from streamhs.solvers.result import PASS_LIMIT, Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.steps.course import feed
from streamhs.solvers.steps.outcomes import Outcomes
from streamhs.solvers.steps.solver import EPOCHS_IN_MEMORY, held_out_rows, verify_all
from streamhs.solvers.steps.sparse import small
from streamhs.solvers.steps.sparse.calibration import calibrate_for
from streamhs.solvers.steps.sparse.learner import RowLearner, first_floor, first_offsets
from streamhs.solvers.steps.sparse.race import RowRace
from streamhs.solvers.steps.sparse.units import Units
from streamhs.solvers.steps.waves import Waves
from streamhs.solvers.validation import validate

# The variance of the scores that each learner's first ridge expects. A floor, and not small
# coefficients, is what explains the robust one's mistakes.
LOGISTIC_SPREAD, ROBUST_SPREAD = 8.0, 32.0
# Sparse rows say little each, and the learners differ by little, so many rows are needed to choose.
HELD_OUT_ROWS = 40_000
# The share of the soft error that another epoch is made for, and the fewest epochs. Where a pass
# is this few multiplications, less is worth one.
PATIENCE, LONG_PATIENCE, SHORT_PASS = (0.015, 1), (0.001, 6), 2**25
# Those of two learners, and as much again as one for the models that they are judged by.
TABLES = 3


def solve(passes: Passes, pilot: Block, settings: Settings) -> Fit:
    seed, units = settings.random_state, Units.of(pilot)
    if small.is_small(passes):
        return small.solve(passes, units, seed)
    counts, d, k = passes.class_counts, passes.n_features, passes.n_scores
    require_tables(passes)
    choosing, reporting = map(units.standardised, held_out_rows(passes, pilot, HELD_OUT_ROWS, seed))
    held = np.union1d(choosing.position_array, reporting.position_array)
    offsets = first_offsets(pilot, len(counts))
    work = passes.n_rows * passes.dataset.row_bytes // passes.dataset.entry_bytes * k
    patience = LONG_PATIENCE if work <= SHORT_PASS else PATIENCE
    limit = EPOCHS_IN_MEMORY if passes.in_memory else settings.max_passes or settings.own_pass_limit
    waves = Waves.of(passes, limit)

    with ThreadPoolExecutor(wanted_threads(passes.n_jobs)) as pool:
        race = RowRace(units, np.array(counts), choosing, len(waves), *patience, pool, [])
        for spread, floor in ((LOGISTIC_SPREAD, 0.0), (ROBUST_SPREAD, first_floor(counts))):
            race.learners.append(RowLearner.at(offsets, d, units.squared_length / spread, floor))
        verify_all(passes, pool)
        epochs = max(limit // waves.readings, 1)
        feed(passes, waves, seed, race, epochs, held, race.learn, race.review)

    winner = race.learners[race.leader]
    pair = winner, race.learners[0]
    ours, theirs = (Outcomes.of([(one.linear, reporting)]).predicted for one in pair)
    validation = validate(reporting.codes, reporting.weights, ours, theirs)
    del race.learners[:], pair
    rest = Block.joined([choosing, reporting])
    calibration = calibrate_for(passes, [(winner.linear, rest)])
    # The held-out rows have done their job, and may hold the only values of many columns.
    order = np.random.default_rng(seed).permutation(rest.n_rows)
    for _ in range(winner.epochs):
        winner.sweep(rest, order, 0 * offsets)
    reason = CONVERGED if race.is_settled else PASS_LIMIT
    recipe = Recipe((Tuning(winner.ridge, floor=winner.floor, epochs=winner.epochs),))
    return Fit(units.stored(winner.linear), reason, race.history, validation, calibration, recipe)


def require_tables(passes: Passes) -> None:
    n_bytes = 8 * passes.n_features * (TABLES * table_width(passes.n_scores) + passes.n_scores + 1)
    passes.plan.require_state(n_bytes, len(passes.class_counts), share=STATE + BLOCKS / 2)
