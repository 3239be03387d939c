"""Where steps begin: the first models and their ridges, and a learner for each."""

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.losses import Loss
from streamhs.sampling.frame import Frame
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.sampling.sparse_frame import SparseFrame
from streamhs.solvers.default.candidate import MILD_Q, Candidate
from streamhs.solvers.default.dense_steps import DenseLearner, step_rows
from streamhs.solvers.default.learner import Learner
from streamhs.solvers.default.selection import (
    RIDGE_FACTOR,
    Outcome,
    with_best_ridge,
)
from streamhs.solvers.default.sparse_steps import BATCH_ROWS, SparseLearner
from streamhs.solvers.default.step import Step
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import CURVATURE_ROWS, Problem, prior_offsets
from streamhs.support.types import Array

# The first ridge expects the scores to have this variance.
FIRST_VARIANCE = 10.0
# Each lane takes about this many steps on dense rows in an epoch, if there are rows enough.
STEPS_PER_EPOCH = 192


def frame_for_steps(frame: Frame) -> Frame:
    return frame.for_steps() if isinstance(frame, SparseFrame) else frame


def learner_at(
    stepping: Frame, frame: Frame, fit: Candidate, sample: Block, n_rows: float
) -> Learner:
    # A band is for two dense classes, but a model may have had one while it was smaller.
    q = MILD_Q if fit.objective.width else fit.objective.q
    start = q, max(fit.objective.ridge, 1e-12), frame.linear(fit.point)
    if isinstance(stepping, SparseFrame):
        return SparseLearner.at(stepping, *start, sample, n_rows)
    steps = min(n_rows / step_rows(len(frame.scale)), STEPS_PER_EPOCH)
    return DenseLearner.at(stepping, *start, sample.thinned(CURVATURE_ROWS), steps)


def uninformed(problem: Problem) -> Array:
    """A model that knows only how common each class is."""
    point, n_classes = problem.origin, len(problem.passes.class_counts)
    point.reshape(problem.n_scores, -1)[:, -1] = prior_offsets(problem.sample, n_classes)
    return point


def first_fits(problem: Problem, held_out: HeldOut) -> list[Candidate]:
    frame, pilot, passes = problem.frame, problem.sample, problem.passes
    ridge = frame.squared_length / FIRST_VARIANCE
    logistic = Candidate(Objective(Loss.LOGISTIC, ridge), uninformed(problem))
    robust = logistic.with_objective(q=MILD_Q)
    if not isinstance(frame, SparseFrame):
        return [logistic, robust]

    # A sparse step is as long as the ridge is weak, and no later check can take it back.
    stepping, rows = frame.for_steps(), pilot.take(held_out.roles(pilot) != Role.REPORTING)
    quarter = HeldOut(0 * held_out.choosing, 0 * held_out.choosing + 1 / 4, held_out.seed)
    counts = np.bincount(rows.codes, minlength=len(passes.class_counts))

    def outcome(fit: Candidate) -> Outcome:
        learner = learner_at(stepping, frame, fit, rows, 0)
        job = Step((learner,), counts, BATCH_ROWS, (held_out.seed,), quarter)
        learned = job.map(rows)
        unseen = learned.held[0] if learned.held[0].n_rows else rows
        return Outcome.of([(job.merged(learned)[0].linear, unseen)])

    def attempt(fit: Candidate, factor: float) -> Candidate:
        return fit.with_objective(ridge=fit.objective.ridge * factor)

    logistic = with_best_ridge(logistic, attempt, outcome)
    robust = robust.with_objective(ridge=logistic.objective.ridge / RIDGE_FACTOR)
    return [logistic, with_best_ridge(robust, attempt, outcome)]
