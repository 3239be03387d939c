"""A loss on some rows, as a function of a point in whitened coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import scores_of
from streamhs.engine.passes import Passes
from streamhs.kernels.losses import Loss, loss_values
from streamhs.sampling.whitening import SLICE_BYTES, Whitening, affordable_rows
from streamhs.solvers.lbfgs import Descent, Evaluation, minimize
from streamhs.solvers.sums import HeldOut, SumLoss
from streamhs.support.types import Array

# Up to this width a curvature matrix costs less than the evaluations it saves in memory.
CHEAP_MATRIX_FEATURES = 128
CURVATURE_ROWS_PER_FEATURE = 24
SMALLEST_CURVATURE_SAMPLE = 512
# Added in every direction, as a share of the mean curvature, for those the sample missed.
DAMPING = 0.01
# Exact leverage would cost d² a row, and in many dimensions it shows only gross outliers anyway.
LEVERAGE_AXES = 16
LEVERAGE_WORK = 2048
# A row is wild when its leverage is this many times the median.
WILD = 1e4


class Objective(NamedTuple):
    """Σ loss(y·score) + ½·ridge·‖weights‖², with weights on standardised features.

    For the ramp, the score is (u·z + t) / (width·‖u‖): the band is |score| < width in standard
    deviations, and its gradient is OPGD's band gradient with a smooth edge.
    """

    loss: Loss
    ridge: float = 0.0
    width: float = 0.0
    in_user_units: bool = False
    """Whether the ridge is on the weights of the stored features instead."""


@dataclass(frozen=True)
class Problem:
    passes: Passes
    sample: Block
    """Some rows like those of `passes`, from which the curvature is estimated."""
    frame: Whitening
    held_out: HeldOut | None = None

    def on(self, block: Block, sample_rows: int = 2**15) -> Self:
        """The same problem on other rows, which are in memory."""
        stride = -(-block.n_rows // sample_rows)
        sample = block if stride == 1 else block.take(np.arange(0, block.n_rows, stride))
        return replace(self, passes=self.passes.over(block), sample=sample, held_out=None)

    def scores(self, point: Array, block: Block | None = None) -> Array:
        rows = self.sample if block is None else block
        return np.asarray(scores_of(rows, self.frame.halfspace(point))[0], np.float64)

    @cached_property
    def leverage(self) -> Array:
        """Each sample row's squared length in whitened coordinates, or in a random few of them."""
        size = len(self.frame.gains)
        count = min(size, LEVERAGE_AXES, max(LEVERAGE_WORK // size, 2))
        random = np.random.default_rng(0).standard_normal((size, count))
        axes = (self.frame.halfspace(np.append(axis, 0)) for axis in np.linalg.qr(random)[0].T)
        along = scores_of(self.sample, *axes)
        return np.asarray(np.einsum("kn,kn->n", along, along, dtype=float))

    def first_guess(self, objective: Objective) -> Array:
        """The origin, or a fit without the wildest rows, whose pull would swamp the first step."""
        is_tame = self.leverage <= WILD * max(float(np.median(self.leverage)), 1)
        if is_tame.all():
            return self.frame.origin()
        return (
            self.on(self.sample.scaled(is_tame)).descend(objective, self.frame.origin(), 0.1).point
        )

    def evaluate(self, objective: Objective, point: Array) -> Evaluation:
        norm = float(np.linalg.norm(point[:-1])) if objective.width else 1.0
        sharpness = 1 / objective.width if objective.width else 1.0
        halfspace = self.frame.halfspace(point / norm)
        job = SumLoss(halfspace.scaled(sharpness), objective.loss, self.held_out)
        sums = self.passes.run(job, f"{objective.loss.name.lower()} loss")

        units = self._units(objective)
        penalised = units * halfspace.weights
        value = sums.loss + objective.ridge * float(penalised @ penalised) / 2
        slope = sharpness * sums.gradient
        slope[:-1] += objective.ridge * penalised * units
        gradient = np.append(self.frame.whitened(slope[:-1]), slope[-1])
        if objective.width:  # Scaling the point changes nothing, so project that direction out.
            gradient[:-1] -= point[:-1] * (point @ gradient / norm**2)
        return Evaluation(point, value, gradient / norm, sums.errors, sums.pulling)

    def descend(
        self, objective: Objective, start: Array, tolerance: float, evaluations: int = 100
    ) -> Descent:
        """Minimise from `start`. `tolerance` is in units of one row's loss."""
        start = normalised(start) if objective.width else start
        # The ramp knows nothing of what lies beyond its band.
        longest_move = objective.width / 2 or float("inf")
        # A wild row can overflow a trial step, which the line search then rejects.
        with np.errstate(over="ignore", invalid="ignore"):
            precondition = self._preconditioner(objective, start)
            evaluate = partial(self.evaluate, objective)
            return minimize(evaluate, start, precondition, tolerance, evaluations, longest_move)

    def _units(self, objective: Objective) -> Array:
        return np.ones_like(self.frame.scale) if objective.in_user_units else self.frame.scale

    def _preconditioner(self, objective: Objective, point: Array) -> Callable[[Array], Array]:
        """Multiplication by the inverse of the curvature near `point`, as the sample shows it."""
        frame, sample = self.frame, self.sample
        bends = _bends(objective, sample.signs * self.scores(point), sample.row_weights)
        total = max(float(bends.sum()), 1e-12) * self.passes.n_rows / sample.n_rows
        relative_units = self._units(objective) / frame.scale

        d = len(frame.scale)
        if not frame.is_full or (self.passes.in_memory and d > CHEAP_MATRIX_FEATURES):
            diagonal = total + np.append(objective.ridge * frame.squared_norms(relative_units), 0)
            return lambda gradient: gradient / diagonal

        # Rows drawn in proportion to their curvature all count alike.
        rows = min(
            max(CURVATURE_ROWS_PER_FEATURE * d, SMALLEST_CURVATURE_SAMPLE), affordable_rows(d)
        )
        ticks = (np.arange(rows) + 0.5) * bends.sum() / rows
        drawn = np.minimum(np.searchsorted(np.cumsum(bends), ticks), sample.n_rows - 1)
        matrix = DAMPING * np.eye(d + 1)
        for part in np.array_split(drawn, -(-rows * d * 8 // SLICE_BYTES)):
            Z = frame.whitened(sample.features[part].astype(np.float64) - frame.centre)
            with_ones = np.column_stack([Z, np.ones(len(Z))])
            matrix += with_ones.T @ with_ones / rows
        if objective.width:  # Nothing is gained along u itself. Keep steps from going there.
            matrix[:-1, :-1] += np.outer(point[:-1], point[:-1])
        matrix *= total
        if objective.ridge:
            to_weights = relative_units[:, None] * frame.basis * frame.gains
            matrix[:-1, :-1] += objective.ridge * (to_weights.T @ to_weights)
        return _solver_for(matrix)


def normalised(point: Array) -> Array:
    """The same halfspace with ‖u‖ = 1, so that scores are in standard deviations."""
    return np.asarray(point / (np.linalg.norm(point[:-1]) or 1.0))


def _bends(objective: Objective, margins: Array, weights: Array) -> Array:
    """Each row's share of the curvature, smoothed where the true one is erratic or negative."""
    if objective.loss == Loss.RAMP:
        m = np.clip(margins / objective.width, -1, 1)
        inside = weights * (1 - m * m) ** 2
        # The second derivative cancels as far as the band's labels are mixed.
        purity = 6 * float(inside @ m) / max(float(inside @ (1 - m * m)), 1e-12)
        return np.asarray(inside * (1 - m * m) * max(purity, 0.1) / objective.width**2)
    if objective.loss == Loss.EXPONENTIAL:
        return np.asarray(weights * np.exp(np.clip(-margins, -30, 5)))
    if objective.loss == Loss.HINGE:
        margins, weights = 4 * (margins - 1), 4 * weights
    slopes = loss_values(margins, Loss.LOGISTIC)[1]
    return np.asarray(weights * -slopes * (1 + slopes))


def _solver_for(matrix: Array) -> Callable[[Array], Array]:
    # Scaling to a unit diagonal keeps the inverse positive when the ridge spans many magnitudes.
    root = np.sqrt(np.diag(matrix))
    inverse = np.linalg.inv(matrix / root / root[:, None] + 1e-12 * np.eye(len(root)))
    return lambda gradient: inverse @ (gradient / root) / root
