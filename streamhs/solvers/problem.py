"""A loss on some rows, as a function of a point in whitened coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.losses import Loss, curvatures
from streamhs.kernels.matrix import SLICE_BYTES
from streamhs.model.linear import Linear
from streamhs.sampling.whitening import Whitening, affordable_rows
from streamhs.solvers.lbfgs import Descent, Probe, minimize
from streamhs.solvers.result import Round
from streamhs.solvers.sums import LossSums, SumLoss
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
    """Σ loss(y·score) + ½·ridge·‖coef‖², with coef on standardised features.

    For the ramp, the score is (u·z + t) / (width·‖u‖): the band is |score| < width in standard
    deviations, and its gradient is OPGD's band gradient with a smooth edge.
    """

    loss: Loss
    ridge: float = 0.0
    width: float = 0.0
    in_user_units: bool = False
    """Whether the ridge is on the coefficients of the stored features instead."""
    q: float = 0.0
    """For many classes: how far badly contradicted rows lose their pull. 0 is logistic."""

    @property
    def sharpness(self) -> float:
        return 1 / self.width if self.width else 1.0


@dataclass(frozen=True)
class Problem:
    passes: Passes
    sample: Block
    """Some rows like those of `passes`, from which the curvature is estimated."""
    frame: Whitening

    @property
    def n_scores(self) -> int:
        return 1

    @property
    def origin(self) -> Array:
        return self.frame.origin(self.n_scores)

    @property
    def has_curvature_matrix(self) -> bool:
        is_dear = self.passes.in_memory and len(self.frame.scale) > CHEAP_MATRIX_FEATURES
        return self.frame.is_full and not is_dear

    def on(self, block: Block, sample_rows: int = 2**15) -> Self:
        """The same problem on other rows, which are in memory."""
        stride = -(-block.n_rows // sample_rows)
        sample = block if stride == 1 else block.take(np.arange(0, block.n_rows, stride))
        return replace(self, passes=self.passes.over(block), sample=sample)

    def scores(self, point: Array, block: Block | None = None) -> Array:
        rows = self.sample if block is None else block
        return np.asarray(self.frame.linear(point).scores(rows.features)[0], np.float64)

    @cached_property
    def leverage(self) -> Array:
        """Each sample row's squared length in whitened coordinates, or in a random few of them."""
        size = len(self.frame.gains)
        count = min(size, LEVERAGE_AXES, max(LEVERAGE_WORK // size, 2))
        random = np.random.default_rng(0).standard_normal((size, count))
        axes = np.column_stack([np.linalg.qr(random)[0].T, np.zeros(count)])
        along = self.frame.linear(axes).scores(self.sample.features)
        return np.asarray(np.einsum("kn,kn->n", along, along, dtype=float))

    def first_guess(self, objective: Objective) -> Array:
        """The origin, or a fit without the wildest rows, whose pull would swamp the first step."""
        is_tame = self.leverage <= WILD * max(float(np.median(self.leverage)), 1)
        if is_tame.all():
            return self.origin
        return self.on(self.sample.scaled(is_tame)).descend(objective, self.origin, 0.1).point

    def evaluate(self, objective: Objective, point: Array) -> Probe:
        norm = float(np.linalg.norm(point[:-1])) if objective.width else 1.0
        linear = self.frame.linear(point / norm)
        sums = self._sums(objective, linear)

        units = self._units(objective)
        penalised = units * linear.coef
        value = sums.loss + objective.ridge * float(np.vdot(penalised, penalised)) / 2
        slope = objective.sharpness * np.atleast_2d(sums.gradient)
        slope[:, :-1] += objective.ridge * penalised * units
        gradient = np.hstack([self.frame.whitened(slope[:, :-1]), slope[:, -1:]]).ravel()
        if objective.width:  # Scaling the point changes nothing, so project that direction out.
            gradient[:-1] -= point[:-1] * (point @ gradient / norm**2)
        n, in_band = self.passes.n_rows, sums.pulling if objective.width else None
        record = Round("", n, sums.errors, 0.0, band_count=in_band, loss=value / n)
        return Probe(point, value, gradient / norm, record)

    def descend(
        self, objective: Objective, start: Array, tolerance: float, evaluations: int = 100
    ) -> Descent:
        """Minimise from `start`. `tolerance` is in units of one row's loss."""
        start = normalised(start) if objective.width else start
        # The ramp's slope says nothing about rows beyond its band, so steps stay within it.
        longest_move = objective.width / 2 or float("inf")
        # A wild row can overflow a trial step, which the line search then rejects.
        with np.errstate(over="ignore", invalid="ignore"):
            precondition = self._preconditioner(objective, start)
            evaluate = partial(self.evaluate, objective)
            return minimize(evaluate, start, precondition, tolerance, evaluations, longest_move)

    def _sums(self, objective: Objective, linear: Linear) -> LossSums:
        job = SumLoss(linear.scaled(objective.sharpness), objective.loss)
        return self.passes.run(job, f"{objective.loss.name.lower()} loss")

    def _units(self, objective: Objective) -> Array:
        return np.ones_like(self.frame.scale) if objective.in_user_units else self.frame.scale

    def _preconditioner(self, objective: Objective, point: Array) -> Callable[[Array], Array]:
        """Multiplication by the inverse of the curvature near `point`, as the sample shows it."""
        frame, sample = self.frame, self.sample
        margins = objective.sharpness * sample.signs * self.scores(point)
        bends = objective.sharpness**2 * curvatures(margins, sample.weights, objective.loss)
        total = max(float(bends.sum()), 1e-12) * self.passes.n_rows / sample.n_rows
        relative_units = self._units(objective) / frame.scale

        d = len(frame.scale)
        if not self.has_curvature_matrix:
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
            Z = frame.whitened(
                sample.features.take(part).to_array().astype(np.float64) - frame.centre
            )
            with_ones = np.column_stack([Z, np.ones(len(Z))])
            matrix += with_ones.T @ with_ones / rows
        if objective.width:  # The ramp does not change along u itself, so steps must avoid it.
            matrix[:-1, :-1] += np.outer(point[:-1], point[:-1])
        matrix *= total
        if objective.ridge:
            to_coef = relative_units[:, None] * frame.basis * frame.gains
            matrix[:-1, :-1] += objective.ridge * (to_coef.T @ to_coef)
        return solver_for(matrix)


def normalised(point: Array) -> Array:
    """The same halfspace with ‖u‖ = 1, so that scores are in standard deviations."""
    return np.asarray(point / (np.linalg.norm(point[:-1]) or 1.0))


def solver_for(matrix: Array) -> Callable[[Array], Array]:
    # Scaling to a unit diagonal keeps the inverse positive when the ridge spans many magnitudes.
    root = np.sqrt(np.diag(matrix))
    inverse = np.linalg.inv(matrix / root / root[:, None] + 1e-12 * np.eye(len(root)))
    return lambda gradient: inverse @ (gradient / root) / root
