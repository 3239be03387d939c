"""Holds out some rows, runs the race wave by wave until it settles, and reports on the winner."""

from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.memory_plan import BLOCKS, MATRICES, wanted_threads
from streamhs.engine.passes import Passes
from streamhs.kernels.matrix import tile_bytes
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.recipe import Recipe, Tuning
from streamhs.solvers.result import PASS_LIMIT, Fit, Validation
from streamhs.solvers.settings import Settings
from streamhs.solvers.softmax import prior_offsets
from streamhs.solvers.steps import converged
from streamhs.solvers.steps.course import DenseCourse
from streamhs.solvers.steps.learner import Learner
from streamhs.solvers.steps.outcomes import Outcomes, calibrate
from streamhs.solvers.steps.preconditioner import Whitened
from streamhs.solvers.steps.race import Race, Stepper
from streamhs.solvers.steps.waves import Waves
from streamhs.solvers.validation import validate
from streamhs.support.types import Array

QS = (0.0, 0.5, 0.9)
# The first ridge, for each feature: as if the scores were expected to vary by about 3.
FIRST_RIDGE = 0.1
REACH = 2.5
# Rows to choose with, and as many to report with, if that is no more than this share of all.
HELD_OUT_ROWS = 10_000
HELD_OUT_SHARE = 1 / 16
# Steps take this part of the data, within limits. Fewer rows would not fill a matrix product.
STEPS_PER_PASS = 256
FEWEST_STEP_ROWS, MOST_STEP_ROWS = 256, 2**16
PART_ROWS, MOST_PARTS = 480, 16
# Arrays as large as the model: for each learner, and for each sum while a step is taken.
LEARNER_ARRAYS, SUM_ARRAYS = 2, 4
# Rows in memory cost nothing to read again.
EPOCHS_IN_MEMORY = 40
# Held-out rows are learned from in the end if they are this share of the data, and if most
# classes have fewer than this many rows for each feature.
MISSED_SHARE, PLENTY_OF_ROWS = 0.05, 10
COVARIANCE_ROWS_PER_FEATURE = 24


def solve(passes: Passes, pilot: Block, settings: Settings) -> Fit:
    seed = settings.random_state
    whitening = whitening_of(passes, pilot, seed)
    if converged.is_small(passes):
        return converged.solve(passes, whitening, seed)
    frame = Whitened(whitening)
    choosing, reporting = held_out_rows(passes, pilot, HELD_OUT_ROWS, seed)
    start = np.zeros((len(passes.class_counts), len(frame.penalties)), frame.penalties.dtype)
    start[:, -1] = prior_offsets(pilot, len(start))
    qs, parts, threads = budget(passes, start)
    ridge = FIRST_RIDGE * passes.n_features
    race = Race([Learner.at(start, q, ridge, first_reach(passes), frame) for q in qs])
    del start, whitening

    waves, epochs = waves_and_epochs(passes, settings)
    with ThreadPoolExecutor(threads) as pool:
        verify_all(passes, pool)
        stepper = Stepper(frame, np.array(passes.class_counts), step_rows(passes), parts, pool)
        course = DenseCourse(passes, waves, seed, stepper)
        held = np.union1d(choosing.position_array, reporting.position_array)
        course.run(race, epochs, held, choosing)
        if not race.history:  # It was cut short before its first check.
            race.rank(stepper.tune(race.learners, choosing), keep=1)

        winner, logistic = (frame.linear(race.learners[i].average) for i in (race.leader, 0))
        validation = report_on(reporting, winner, logistic)
        calibration = calibrate([(winner, choosing), (winner, reporting)])
        reason = CONVERGED if race.is_settled else PASS_LIMIT
        del winner, logistic

        race.learners, race.leader, done = [race.learners[race.leader]], 0, race.waves // len(waves)
        if done < epochs and _is_short_of_rows(passes, len(held)):
            race.learners[0].start_new_average()
            race.is_settled = False
            course.run(race, min(done + -(-done // 2), epochs), held[:0], None)
    (learner,) = race.learners
    recipe = Recipe((Tuning(learner.ridge, q=learner.q, epochs=done),))
    linear = frame.linear(learner.average).in_float64()
    return Fit(linear, reason, race.history, validation, calibration, recipe)


def whitening_of(passes: Passes, pilot: Block, seed: int) -> Whitening:
    stride = pilot.n_rows // max(COVARIANCE_ROWS_PER_FEATURE * passes.n_features, 2**13) or 1
    return Whitening.of(pilot.cut(slice(None, None, stride)), passes.plan.matrix_bytes, seed)


def held_out_rows(passes: Passes, pilot: Block, wanted: int, seed: int) -> tuple[Block, Block]:
    """Rows of the pilot to choose with, and to report with."""
    counts = np.array(passes.class_counts)
    share = min(min(wanted, HELD_OUT_SHARE * passes.n_rows) / pilot.n_rows, 0.5)
    # A class keeps its only row, unless such rows are so many that the report would miss them.
    is_spared = (counts == 1) & ((counts == 1).sum() < passes.n_rows / 1000)
    roles = HeldOut(share * ~is_spared, share * ~is_spared, seed + 3).roles(pilot)
    if Role.REPORTING not in roles or Role.CHOOSING not in roles:  # There are very few rows.
        pair = np.random.default_rng(seed).permutation(len(roles))[:2]
        roles[pair] = Role.REPORTING, Role.CHOOSING
    return pilot.take(roles == Role.CHOOSING), pilot.take(roles == Role.REPORTING)


def report_on(rows: Block, winner: Linear, logistic: Linear) -> Validation:
    ours, theirs = (Outcomes.of([(linear, rows)]).predicted for linear in (winner, logistic))
    return validate(rows.codes, rows.weights, ours, theirs)


def waves_and_epochs(passes: Passes, settings: Settings) -> tuple[Waves, int]:
    """The waves, and how many times they may be gone through."""
    limit = EPOCHS_IN_MEMORY if passes.in_memory else settings.max_passes or settings.own_pass_limit
    waves = Waves.of(passes, limit)
    return waves, max(limit // waves.readings, 1)


def verify_all(passes: Passes, pool: Executor) -> None:
    """A checksum covers more than a wave's runs of rows, so all are checked beforehand."""
    bounds = passes.plan.bounds.tolist()
    list(pool.map(passes.dataset.features.verify, bounds[:-1], bounds[1:]))


def step_rows(passes: Passes) -> int:
    # With fewer rows than features, whitening the gradient would cost more than finding it.
    fewest = max(FEWEST_STEP_ROWS, min(passes.n_features, 2 * PART_ROWS))
    return min(max(passes.n_rows // STEPS_PER_PASS, fewest), MOST_STEP_ROWS)


def first_reach(passes: Passes) -> float:
    """A step that sees fewer rows than there are coefficients is noisier, and must be shorter."""
    size = len(passes.class_counts) * passes.n_features
    return float(REACH * min(step_rows(passes) / size, 1) ** 0.25)


def budget(passes: Passes, point: Array) -> tuple[tuple[float, ...], int, int]:
    """The learners' q, the parts of a step and the threads that there is memory for."""
    plan, (k, d) = passes.plan, point.shape
    learner = LEARNER_ARRAYS * point.nbytes
    plan.require_state(2 * learner, k, share=MATRICES)
    qs = QS[: int(MATRICES * plan.memory // learner)]
    # No thread reads while steps are taken, so their share of the budget is free.
    room = BLOCKS * plan.memory - len(qs) * point.nbytes
    parts = min(step_rows(passes) // PART_ROWS, MOST_PARTS, room // 2 // (len(qs) * point.nbytes))
    parts = 1 << max(int(parts), 1).bit_length() - 1  # A power of 2 divides evenly among threads.
    room -= len(qs) * parts * point.nbytes
    thread = (SUM_ARRAYS - 1) * point.nbytes + 2 * tile_bytes(k, d, point.itemsize)
    thread += step_rows(passes) // parts * plan.row_bytes
    return qs, parts, max(min(wanted_threads(passes.n_jobs), int(room // thread)), 1)


def _is_short_of_rows(passes: Passes, n_held: int) -> bool:
    is_plenty = np.median(passes.class_counts) >= PLENTY_OF_ROWS * passes.n_features
    return n_held > MISSED_SHARE * passes.n_rows and not is_plenty
