"""Carries on from a model of many classes, with the one learner that its search chose."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.model.linear import Linear
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.recipe import Tuning
from streamhs.solvers.result import WARM_START, Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.softmax import CURVATURE_ROWS, SumSoftmax
from streamhs.solvers.steps import converged
from streamhs.solvers.steps.course import DenseCourse
from streamhs.solvers.steps.learner import RISING_STEPS, Learner
from streamhs.solvers.steps.outcomes import Outcomes
from streamhs.solvers.steps.preconditioner import Whitened
from streamhs.solvers.steps.race import Race, Stepper
from streamhs.solvers.steps.solver import budget, first_reach, step_rows, verify_all, whitening_of
from streamhs.solvers.steps.waves import Waves

# A warm start takes this share of the epochs that the first fit took.
EPOCH_SHARE = 1 / 3


def resume(passes: Passes, pilot: Block, settings: Settings, start: Fit) -> Fit:
    assert start.recipe
    seed, tuning = settings.random_state, start.recipe.main
    whitening = whitening_of(passes, pilot, seed)
    if converged.is_small(passes):
        return converged.resume(passes, whitening, start.linear, tuning)
    frame = Whitened(whitening)
    race = Race([resumed_learner(passes, pilot, frame, start.linear, tuning, passes.n_rows)])
    _, parts, threads = budget(passes, race.learners[0].point)
    limit = settings.max_passes or settings.own_pass_limit
    waves = Waves.of(passes, limit)
    epochs = max(min(math.ceil(EPOCH_SHARE * tuning.epochs), limit // waves.readings), 1)
    with ThreadPoolExecutor(threads) as pool:
        verify_all(passes, pool)
        stepper = Stepper(frame, np.array(passes.class_counts), step_rows(passes), parts, pool)
        DenseCourse(passes, waves, seed, stepper).run(race, epochs, np.empty(0, int), None)
    linear = frame.linear(race.learners[0].average)
    history = [Outcomes.of([(linear, pilot.thinned(CURVATURE_ROWS))]).round(WARM_START)]
    return Fit(linear.in_float64(), CONVERGED, history)


def resumed_learner(
    passes: Passes, sample: Block, frame: Whitened, linear: Linear, tuning: Tuning, n_rows: int
) -> Learner:
    """About as a learner would be that had reached this model on `n_rows` like the sample's."""
    point, rows, step = frame.point(linear), sample.thinned(CURVATURE_ROWS), step_rows(passes)
    curvatures = SumSoftmax(frame.linear(point), tuning.q).map(rows).curvatures
    # A class that these few rows missed still bends the loss, as one row of it would.
    bends = (curvatures[:, None] + 0.25) * n_rows / rows.n_rows
    # Near the minimum a gradient is noise, whose variance along each axis is the curvature.
    squares = bends * (passes.n_features + 1) * max(n_rows / step, 1)
    steps = max(max(tuning.epochs, 1) * n_rows // step, RISING_STEPS)
    state = point, point.copy(), squares, bends, steps
    return Learner(tuning.q, tuning.ridge, first_reach(passes), *state)
