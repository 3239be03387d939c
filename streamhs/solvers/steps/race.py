"""Candidates learn side by side from the same rows. Held-out rows tune them and thin them out."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import accumulated
from streamhs.kernels.softmax import SoftmaxLoss
from streamhs.model.linear import Linear
from streamhs.solvers.result import Round
from streamhs.solvers.softmax import SoftmaxSums, softmax_sums
from streamhs.solvers.steps.learner import Learner
from streamhs.solvers.steps.outcomes import CLEAR_LEAD, Outcomes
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
# The second pass sees no new rows, so it gains only this part of what the half before it did.
SECOND_PASS_GAIN = 0.25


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

    def tune(self, learners: Sequence[Learner], choosing: Block) -> list[Outcomes]:
        """Stretch each learner and move its ridge, where these rows show that to help."""
        tuned = partial(_tuned, self.frame, choosing, self.class_counts.sum())
        return list(self.pool.map(tuned, learners))


def _stacked(linears: Sequence[Linear], shifts: Array) -> Linear:
    coefs, offsets, centres = zip(*linears, strict=True)
    coef = coefs[0] if len(coefs) == 1 else np.vstack(coefs)
    return Linear(coef, np.ravel(offsets + shifts), centres[0])


class Runner(Protocol):
    """A learner of dense or sparse rows. It is a dataclass, whose fields a journal keeps."""

    def round(self, outcomes: Outcomes) -> Round: ...


L = TypeVar("L", bound=Runner)


@dataclass
class Race(Generic[L]):
    learners: list[L]
    """The first has the plain logistic loss, and stays to the end as the baseline."""
    history: list[Round] = field(default_factory=list)
    leader: int = 0
    waves: int = 0
    """How many have been learned from."""
    soft_errors: tuple[float, ...] = ()
    """Of each learner at the last check, as `earlier` is at the one before."""
    earlier: tuple[float, ...] = ()
    is_settled: bool = False

    def rank(self, outcomes: list[Outcomes], keep: int) -> None:
        """Name the leader, and keep the baseline and the best `keep` others."""
        kept = [0, *sorted(range(1, len(outcomes)), key=lambda i: outcomes[i].soft_error)[:keep]]
        self.earlier = tuple(self.soft_errors[i] for i in kept) if self.soft_errors else ()
        self.learners, outcomes = [self.learners[i] for i in kept], [outcomes[i] for i in kept]
        self.soft_errors = tuple(outcome.soft_error for outcome in outcomes)
        self.leader = int(np.argmin(self.soft_errors))
        self.history.append(self.learners[self.leader].round(outcomes[self.leader]))

    def hope(self, epochs: int) -> float:
        """The share of the least soft error that the next epoch is expected to take off."""
        if not self.earlier:
            return 1.0
        # The next epoch's gain over the last one's, if what is left falls as 1/epochs.
        factor, now = max((epochs - 1) / (epochs + 1), SECOND_PASS_GAIN), np.array(self.soft_errors)
        later = now - factor * (self.earlier - now)
        return float((now.min() - later.min()) / max(now.min(), 1e-12))

    def stored(self) -> tuple[Any, ...]:
        learners = tuple(tuple(vars(learner).values()) for learner in self.learners)
        return learners, tuple(self.history), *list(vars(self).values())[2:]

    def restore(self, fields: Sequence[Any]) -> None:
        """The reverse of `stored`."""
        learners, history, self.leader, self.waves, now, earlier, self.is_settled = fields
        self.learners = [type(self.learners[0])(*state) for state in learners]
        self.history = [Round(*record) for record in history]
        self.soft_errors, self.earlier = tuple(now), tuple(earlier)


def better_ridge(
    ridge: float, outcomes_with: Callable[[float], Outcomes]
) -> tuple[float, Outcomes]:
    """The ridge a step above or below if that is clearly better, and otherwise this one."""
    now = outcomes_with(ridge)
    for other in (ridge * RIDGE_STEP, ridge / RIDGE_STEP):
        if (outcomes := outcomes_with(other)).lead_over(now) > CLEAR_LEAD:
            return other, outcomes
    return ridge, now


def _tuned(frame: Preconditioner, choosing: Block, n_rows: int, learner: Learner) -> Outcomes:
    if _gains_by_stretching(frame, choosing, n_rows, learner):
        learner.scale(STRETCH)

    def outcomes_with(ridge: float) -> Outcomes:
        point = learner.average * learner.rescaling(ridge, frame)
        return Outcomes.of([(frame.linear(point), choosing)])

    ridge, outcomes = better_ridge(learner.ridge, outcomes_with)
    learner.scale(learner.rescaling(ridge, frame))
    learner.ridge = ridge
    return outcomes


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
