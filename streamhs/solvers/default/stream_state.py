"""When a stream needs a new state, and how it gets one from its model and the rows at hand."""

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.csr import sparse
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.losses import Loss
from streamhs.sampling.frame import Frame
from streamhs.sampling.held_out import HeldOut
from streamhs.solvers.default.candidate import MILD_Q, Candidate
from streamhs.solvers.default.first_steps import FIRST_VARIANCE
from streamhs.solvers.default.selection import RIDGE_FACTOR
from streamhs.solvers.default.solver import candidates_of
from streamhs.solvers.default.state import StreamState
from streamhs.solvers.default.stepped_stream import SteppedStream
from streamhs.solvers.default.summarised import CHOOSING_SHARE, Summarised, can_carry
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import Problem, normalised
from streamhs.solvers.result import Fit
from streamhs.solvers.room import require_steps
from streamhs.support.types import Array

# A column has outgrown its frame if this share of a wave's values are this many times the usual.
OUTGROWN_SHARE, OUTGROWN = 0.01, 30


def first_state(
    problem: Problem, model: Fit, kept: Block | None, counts: Array, capacity: int, seed: int
) -> StreamState:
    """A state for the rows that a model was fitted to, of which there were these `counts`.

    `kept` stands for them all, if it is given. The problem's sample is like the rows to come.
    """
    choosing = np.full(len(counts), CHOOSING_SHARE)
    held_out, robust = HeldOut(0 * choosing, choosing, seed), _robust_start(model, problem)
    # A stream cannot finish its steps with full passes, so a thinner summary is worth having.
    if can_carry(problem, 2 * capacity):
        if kept is not None:
            state = Summarised.at(problem.on(problem.sample), held_out, capacity, [])
            state.add(problem.passes, kept, counts)
            return state
        # Without its rows, only the variances of steps can say which sparse columns a model knows.
        if not problem.passes.dataset.is_sparse:
            state = Summarised.at(problem, held_out, capacity, [robust])
            state.stand_for(counts, model.error, problem.sample)
            return state
    require_steps(problem.passes)
    # Steps meet each row only once, and under a stronger loss would be slow to trust it.
    ridge = robust.objective.ridge * (RIDGE_FACTOR if robust.objective.q > MILD_Q else 1)
    losses = (0.0, RIDGE_FACTOR * ridge), (MILD_Q, ridge)
    fits = [robust.with_objective(q=q, ridge=own) for q, own in losses]
    steps = SteppedStream.at(problem, held_out._replace(choosing=choosing / 2), fits, counts.sum())
    return steps.keeping(kept or problem.sample.take(np.empty(0, int)), max(capacity // 4, 2))


def has_outgrown(frame: Frame, wave: Block) -> bool:
    """Whether a column has begun to hold values of another size than its frame was made for."""
    X = wave.features
    if isinstance(X, DenseMatrix):
        rows = X.thinned(2**18)
        counts = (np.abs(rows - frame.centre) > OUTGROWN * frame.usual_sizes).sum(axis=0)
        return bool(counts.max() > max(OUTGROWN_SHARE * len(rows), 4))
    indices, values = sparse(X).indices, sparse(X).values
    sizes = np.minimum(np.abs(values), np.abs(values - frame.centre[indices]))
    counts = np.bincount(indices[sizes > OUTGROWN * frame.usual_sizes[indices]])
    return bool(counts.max(initial=0) > max(OUTGROWN_SHARE * wave.n_rows, 4))


def _robust_start(model: Fit, problem: Problem) -> Candidate:
    """However clean the rows have been, later labels may not be."""
    point = problem.frame.point(model.linear)
    fit = Candidate(Objective(Loss.LOGISTIC, problem.frame.squared_length / FIRST_VARIANCE), point)
    if model.recipe:
        fit = max(candidates_of(model, problem), key=lambda pair: pair[0])[1]
    if fit.objective.width:
        return fit
    if problem.n_scores == 1 and not problem.passes.dataset.is_sparse:
        return Candidate(Objective(Loss.RAMP, width=1.0), normalised(point))
    return fit.with_objective(q=max(fit.objective.q, MILD_Q))
