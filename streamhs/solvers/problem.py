"""An objective on some rows, as a function of a point in a frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.memory_plan import STATE, wanted_threads
from streamhs.engine.passes import Passes
from streamhs.engine.side_by_side import side_by_side
from streamhs.model.linear import Linear
from streamhs.sampling.frame import Frame
from streamhs.solvers.curvature import (
    VARIANCE_SMOOTHING,
    Curvature,
    Kronecker,
    Preconditioner,
    matrix_inverse,
)
from streamhs.solvers.lbfgs import MEMORY, WORKING_VECTORS, Descent, Probe, minimize
from streamhs.solvers.objective import Objective
from streamhs.solvers.result import Round
from streamhs.solvers.sums import LossSums, SumLoss
from streamhs.support.types import Array

# Up to these many coefficients, a curvature matrix costs less than the evaluations that it saves
# in memory: for one score, and for many.
CHEAP_MATRIX, CHEAP_SOFTMAX_MATRIX = 129, 512
# The curvature among many classes is estimated from this many rows.
CURVATURE_ROWS = 8192
# Exact leverage would cost d² a row, and in many dimensions it shows only gross outliers anyway.
LEVERAGE_AXES, LEVERAGE_WORK = 16, 2048
# A row is wild when its leverage is this many times the median.
WILD = 1e4
# With fewer multiplications than this in an evaluation, threads would only wait for each other.
CHEAP_WORK = 2**20

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Problem:
    passes: Passes
    sample: Block
    """Some rows like those of `passes`, from which the curvature is estimated."""
    frame: Frame

    @property
    def n_scores(self) -> int:
        return self.passes.n_scores

    @property
    def size(self) -> int:
        """Of a point."""
        return self.n_scores * (len(self.frame.gains) + 1)

    @property
    def work_per_row(self) -> int:
        """The multiplications that score a row."""
        dataset = self.passes.dataset
        return self.n_scores * (
            dataset.row_bytes // dataset.entry_bytes if dataset.is_sparse else dataset.n_features
        )

    @property
    def origin(self) -> Array:
        return self.frame.origin(self.n_scores)

    @property
    def has_curvature_matrix(self) -> bool:
        if self.n_scores > 1:
            return self.frame.is_full and self.size <= CHEAP_SOFTMAX_MATRIX
        return self.frame.is_full and (self.size <= CHEAP_MATRIX or not self.passes.in_memory)

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Side by side, where that pays and there is room for a descent on each thread."""
        plan, rows = self.passes.plan, self.sample
        own_bytes = (2 * MEMORY + WORKING_VECTORS) * self.origin.nbytes + rows.features.nbytes
        threads = min(int(STATE * plan.memory) // own_bytes, wanted_threads(self.passes.n_jobs))
        is_cheap = rows.n_rows * self.work_per_row <= CHEAP_WORK
        return side_by_side(function, items, 1 if is_cheap else threads)

    def on(self, block: Block, sample_rows: int = 2**15) -> Self:
        """The same problem on other rows, which are in memory."""
        stride = -(-block.n_rows // sample_rows)
        sample = block if stride == 1 else block.take(np.arange(0, block.n_rows, stride))
        return replace(self, passes=self.passes.over(block), sample=sample)

    def scores(self, point: Array, block: Block | None = None) -> Array:
        """For two classes."""
        rows = self.sample if block is None else block
        return np.asarray(self.frame.linear(point).scores(rows.features)[0], np.float64)

    @cached_property
    def leverage(self) -> Array:
        """Each sample row's squared length in the frame, or along a few random axes of it."""
        size = len(self.frame.gains)
        count = min(size, LEVERAGE_AXES, max(LEVERAGE_WORK // size, 2))
        random = np.random.default_rng(0).standard_normal((size, count))
        axes = np.column_stack([np.linalg.qr(random)[0].T, np.zeros(count)])
        along = self.frame.linear(axes).scores(self.sample.features)
        return np.asarray(np.einsum("kn,kn->n", along, along, dtype=float))

    def first_guess(self, objective: Objective) -> Array:
        """The origin, or a fit without the wildest rows, which would swamp the first step."""
        is_tame = self.leverage <= WILD * max(float(np.median(self.leverage)), 1)
        if is_tame.all():
            return self.origin
        return self.on(self.sample.scaled(is_tame)).descend(objective, self.origin, 0.1).point

    def evaluate(self, objective: Objective, point: Array) -> Probe:
        unit = normalised(point) if objective.width else point
        linear = self.frame.linear(unit)
        sharp = linear.scaled(objective.sharpness) if objective.width else linear
        job = SumLoss(self.for_rows(sharp), objective.loss, objective.q)
        sums = self.passes.run(job, f"{objective.loss.name.lower()} loss")
        return self.probe(objective, point, linear, sums)

    def for_rows(self, linear: Linear) -> Linear:
        """A model as a pass takes it. Sparse sums are centred only once, in `probe`."""
        if not self.passes.dataset.is_sparse:
            return linear
        coef, offset, centre = linear
        return Linear(coef, offset - np.einsum("kj,j->k", coef, centre), centre[:0])

    def probe(self, objective: Objective, point: Array, linear: Linear, sums: LossSums) -> Probe:
        """The objective at a point, from the loss's sums under `for_rows` of its model."""
        norm = float(np.linalg.norm(point[:-1])) if objective.width else 1.0
        units = self._units(objective)
        penalised = units * linear.coef
        value = sums.loss + objective.ridge * _squared_norm(penalised) / 2
        slope = objective.sharpness * np.atleast_2d(sums.gradient)
        if self.passes.dataset.is_sparse:
            for of_score in slope:
                of_score[:-1] -= float(of_score[-1]) * linear.centre
        slope[:, :-1] += objective.ridge * penalised * units
        gradient = self.frame.slope(slope).ravel()
        value += self._add_correction(point / norm if objective.width else point, gradient)
        if objective.width:  # Scaling the point changes nothing, so project that direction out.
            gradient[:-1] -= point[:-1] * (point @ gradient / norm**2)
            gradient /= norm
        n, in_band = self.passes.n_rows, sums.pulling if objective.width else None
        record = Round("", n, sums.errors, 0.0, band_count=in_band, loss=value / n)
        return Probe(point, value, gradient, record)

    def descend(
        self,
        objective: Objective,
        start: Array,
        tolerance: float | Callable[[Probe], float],
        evaluations: int = 100,
    ) -> Descent:
        """Minimise from `start`. `tolerance` is in units of one row's loss."""
        start = normalised(start) if objective.width else start
        # The ramp's slope says nothing about rows beyond its band, so steps stay within it.
        longest_move = objective.width / 2 or float("inf")
        enough = tolerance if callable(tolerance) else lambda _: tolerance
        vectors = int(STATE * self.passes.plan.memory) // start.nbytes
        limits = evaluations, longest_move, min(max((vectors - WORKING_VECTORS) // 2, 2), MEMORY)
        # A wild row can overflow a trial step, which the line search then rejects.
        with np.errstate(over="ignore", invalid="ignore"):
            precondition = self._preconditioner(objective, start)
            return minimize(partial(self.evaluate, objective), start, precondition, enough, *limits)

    def kronecker(self, objective: Objective, point: Array) -> Kronecker:
        frame, (n, d) = self.frame, (self.passes.n_rows, len(self.frame.scale))
        penalties = frame.squared_norms(self._units(objective) / frame.scale)
        smoothing: Array | float = 0.0
        if self.passes.dataset.is_sparse:
            mean_variance = float(np.mean(frame.gains**-2.0))
            smoothing = VARIANCE_SMOOTHING * d / (d + n) * mean_variance * frame.gains**2
        curvature = Curvature.of(objective, frame.linear(point), rows := self._curvature_rows)
        return Kronecker.of(
            curvature.scaled(n / rows.n_rows), objective, point, penalties, smoothing
        )

    def _preconditioner(self, objective: Objective, point: Array) -> Preconditioner:
        if not self.has_curvature_matrix:
            return self.kronecker(objective, point).times
        rows, units = self._curvature_rows, self._units(objective) / self.frame.scale
        curvature = Curvature.of(objective, self.frame.linear(point), rows)
        sample = self.frame, rows, units, self.passes.n_rows
        return matrix_inverse(curvature, objective, point, *sample)

    @cached_property
    def _curvature_rows(self) -> Block:
        if self.n_scores == 1 or self.sample.n_rows <= CURVATURE_ROWS:
            return self.sample
        return Block.joined([self.sample.thinned(CURVATURE_ROWS)])

    def _units(self, objective: Objective) -> Array:
        return np.ones_like(self.frame.scale) if objective.in_user_units else self.frame.scale

    def _add_correction(self, point: Array, gradient: Array) -> float:
        """The value of any further term of the objective, whose slope it adds to `gradient`."""
        return 0.0


def length_of(point: Array, n_scores: int = 1) -> float:
    """The standard deviation of a point's scores, as far as its frame is white."""
    return (_squared_norm(point.reshape(n_scores, -1)[:, :-1]) / n_scores) ** 0.5 or 1.0


def normalised(point: Array) -> Array:
    """The same halfspace with ‖u‖ = 1, so that scores are in standard deviations."""
    return np.asarray(point / (np.linalg.norm(point[:-1]) or 1.0))


def prior_offsets(sample: Block, n_classes: int) -> Array:
    """The offsets of a model that knows only how common each class is."""
    logs = np.log(np.bincount(sample.codes, sample.weights, n_classes) + sample.weights.mean() / 2)
    return np.diff(logs) if n_classes == 2 else np.asarray(logs - logs.mean())


def _squared_norm(rows: Array) -> float:
    # Float32 sums of a million squares would be too coarse for a line search.
    if rows.dtype == np.float64:
        return float(np.vdot(rows, rows))
    return float(np.einsum("kj,kj->", rows, rows, dtype=float))
