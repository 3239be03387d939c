"""Candidates learn side by side from the same rows. Held-out rows tune them and thin them out."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import accumulated
from streamhs.kernels.softmax import SoftmaxLoss
from streamhs.model.linear import Linear
from streamhs.solvers.result import Round
from streamhs.solvers.softmax import SoftmaxSums, softmax_sums
from streamhs.solvers.steps.learner import Learner
from streamhs.solvers.steps.outcomes import CLEAR_LEAD, Outcomes, stage
from streamhs.solvers.steps.preconditioner import Preconditioner
from streamhs.support.types import Array

SHARED_PRODUCT_SIZE = 2**17
# Each check may move a learner's ridge by this factor.
RIDGE_STEP = 4.0
# Where classes barely overlap, steps are slow to lengthen the coefficients. So a check stretches
# them by this factor, if that takes this share off the objective.
STRETCH, STRETCH_GAIN = 2.0, 0.02
# Added to a class's count in a wave and to the count expected, so that chance shifts it little.
PSEUDO_ROWS = 5


def class_shifts(codes: Array, counts: Array) -> Array:
    """What to add to each class's score in a wave with these labels.

    Rows picked by their class follow the same model with other offsets, as in a case-control
    study. So a wave of sorted data that lacks some classes does not unlearn them.
    """
    found, expected = np.bincount(codes, minlength=len(counts)), counts * len(codes) / counts.sum()
    return np.asarray(np.log((found + PSEUDO_ROWS) / (expected + PSEUDO_ROWS)))


@dataclass(frozen=True)
class Stepper:
    """Takes the steps for a wave. How rows are cut is fixed, so threads change no bit."""

    frame: Preconditioner
    class_counts: Array
    step_rows: int
    parts: int
    """A step's rows are summed in this many parts, which threads can take."""
    pool: Executor

    def learn(self, learners: Sequence[Learner], wave: Block, order: Array) -> None:
        """Step through the rows of the wave that `order` lists."""
        if not len(order):
            return
        n, shifts = self.class_counts.sum(), class_shifts(wave.codes[order], self.class_counts)

        frame, pool = self.frame, self.pool
        # Small models share each copy of the rows and each product, as one taller model.
        size = len(learners) if learners[0].point.size <= SHARED_PRODUCT_SIZE else 1
        teams = [learners[first : first + size] for first in range(0, len(learners), size)]

        def sum_part(model: Linear, team: Sequence[Learner], rows: Array) -> list[SoftmaxSums]:
            return softmax_sums(wave.take(rows), model, [learner.current_q for learner in team])

        def step(learner: Learner, parts: Sequence[SoftmaxSums], share: float) -> Linear:
            learner.step(reduce(accumulated, parts), share, frame)
            return frame.linear(learner.point)

        linears = [frame.linear(learner.point) for learner in learners]
        for batch in np.array_split(order, max(round(len(order) / self.step_rows), 1)):
            cuts = np.array_split(np.sort(batch), self.parts)
            tasks = [
                pool.map(
                    partial(sum_part, _stacked(linears[i * size :][:size], shifts), team), cuts
                )
                for i, team in enumerate(teams)
            ]
            sums = [parts for results in tasks for parts in zip(*results, strict=True)]
            linears = list(pool.map(partial(step, share=len(batch) / n), learners, sums))
            del sums  # The next step needs their memory.


def _stacked(linears: Sequence[Linear], shifts: Array) -> Linear:
    coefs, offsets, centres = zip(*linears, strict=True)
    coef = coefs[0] if len(coefs) == 1 else np.vstack(coefs)
    return Linear(coef, np.ravel(offsets + shifts), centres[0])


@dataclass
class Race:
    learners: list[Learner]
    """The first has the plain logistic loss, and stays to the end as the baseline."""
    history: list[Round] = field(default_factory=list)
    leader: int = 0
    waves: int = 0
    """How many have been learned from."""
    soft_errors: tuple[float, ...] = ()
    """Of each learner at the last check, as `earlier` is at the one before."""
    earlier: tuple[float, ...] = ()
    is_settled: bool = False

    def check(self, stepper: Stepper, choosing: Block, keep: int) -> None:
        """Tune each ridge, name the leader, and keep the baseline and the best `keep` others."""
        tune = partial(_tuned, stepper.frame, choosing, stepper.class_counts.sum())
        outcomes = list(stepper.pool.map(tune, self.learners))
        kept = [0, *sorted(range(1, len(outcomes)), key=lambda i: outcomes[i].soft_error)[:keep]]
        self.earlier = tuple(self.soft_errors[i] for i in kept) if self.soft_errors else ()
        self.learners, outcomes = [self.learners[i] for i in kept], [outcomes[i] for i in kept]
        self.soft_errors = tuple(outcome.soft_error for outcome in outcomes)
        self.leader = int(np.argmin(self.soft_errors))
        best = self.learners[self.leader]
        name = stage(best.q, best.ridge)
        self.history.append(outcomes[self.leader].round(name, best.steps**-0.5))

    def stored(self) -> tuple[Any, ...]:
        learners = tuple(tuple(vars(learner).values()) for learner in self.learners)
        return learners, tuple(self.history), *list(vars(self).values())[2:]

    def restore(self, fields: Sequence[Any]) -> None:
        """The reverse of `stored`."""
        learners, history, self.leader, self.waves, now, earlier, self.is_settled = fields
        self.learners = [Learner(*state) for state in learners]
        self.history = [Round(*record) for record in history]
        self.soft_errors, self.earlier = tuple(now), tuple(earlier)


def _tuned(frame: Preconditioner, choosing: Block, n_rows: int, learner: Learner) -> Outcomes:
    if _gains_by_stretching(frame, choosing, n_rows, learner):
        learner.scale(STRETCH)

    def outcomes_with(ridge: float) -> Outcomes:
        point = learner.average * learner.rescaling(ridge, frame)
        return Outcomes.of([(frame.linear(point), choosing)])

    now = outcomes_with(learner.ridge)
    for ridge in (learner.ridge * RIDGE_STEP, learner.ridge / RIDGE_STEP):
        if (other := outcomes_with(ridge)).lead_over(now) > CLEAR_LEAD:
            learner.scale(learner.rescaling(ridge, frame))
            learner.ridge = ridge
            return other
    return now


def _gains_by_stretching(
    frame: Preconditioner, choosing: Block, n_rows: int, learner: Learner
) -> bool:
    point = learner.average
    now, stretched = (
        SoftmaxLoss(choosing.codes, choosing.weights, learner.q, len(point)) for _ in range(2)
    )
    for rows, scores in frame.linear(point).score_tiles(choosing.features):
        stretched.slopes(rows, STRETCH * scores)
        now.slopes(rows, scores)
    squares = float(np.einsum("kj,kj,j->", point, point, frame.penalties, dtype=float))
    penalty = learner.ridge * squares / 2 * choosing.n_rows / n_rows
    return stretched.total + STRETCH**2 * penalty < (1 - STRETCH_GAIN) * (now.total + penalty)
