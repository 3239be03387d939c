"""Steps on dense rows: averaged stochastic gradient descent in a whitened frame."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.sampling.frame import Frame
from streamhs.solvers.default.learner import Learner
from streamhs.solvers.objective import RowLoss
from streamhs.support.types import Array

# The first step moves a class's scores by up to this much, and step t by this over √t.
STEP_SIZE = 2.5
# Where classes lie far apart, steps grow to this share of the distance that has been covered.
GROWTH = 0.3
# q rises from 0 over this many steps. At first no row is trusted enough to contradict another.
RISING_STEPS = 50


@dataclass(frozen=True)
class DenseLearner(Learner):
    point: Array
    average: Array
    """Of the points so far. It is the model: a single point is much noisier."""
    squares: Array
    """(k, 1) the mean square of each class's gradient, which scales its steps as in AdaGrad."""
    curvatures: Array
    """(k, 1) of a row's loss in each class's score."""
    steps: float

    @classmethod
    def at(
        cls, frame: Frame, q: float, ridge: float, linear: Linear, sample: Block, steps: float
    ) -> Self:
        """As if it had reached this model in so many steps, on rows like the sample's."""
        point = frame.point(linear).reshape(len(linear.coef), -1)
        loss = RowLoss(sample, Loss.LOGISTIC, q)
        for part, scores in linear.score_tiles(sample.features):
            loss.slopes(part, scores)
        # A class that these few rows missed still curves the loss, as one row of it would.
        curvatures = (loss.curvatures[:, None] + 0.25) / sample.n_rows
        # Near the minimum a gradient is noise, whose variance along each axis is the curvature.
        squares = curvatures * point.shape[1] / step_rows(len(frame.scale))
        return cls(frame, q, ridge, point, point, squares, curvatures, steps)

    @property
    def linear(self) -> Linear:
        return self.frame.linear(self.average)

    def batch(self, rows: Block, index: Array) -> Block:
        return rows.take(np.sort(index))

    def in_lane(self, lanes: int, wave_rows: int) -> Self:
        return replace(self, point=self.point.copy(), average=self.average.copy())

    def step(self, batch: Block, shifts: Array, n_rows: float) -> Self:
        point, average, steps, m = self.point, self.average, self.steps + 1, batch.n_rows
        loss = RowLoss(batch, Loss.LOGISTIC, self.q * min(self.steps / RISING_STEPS, 1))
        coef, offset, centre = self.frame.linear(point)
        slope = self.frame.slope(
            batch.features.gradient(loss.slopes, coef, offset + shifts, centre)
        )
        del coef
        # Step t counts t times in each average, so that the poor early ones are forgotten.
        newest = 2 / (1 + steps)
        squares = self.squares + newest * (_squares(slope) / m**2 - self.squares)
        curvatures = self.curvatures + newest * (loss.curvatures[:, None] / m - self.curvatures)
        # A step that sees fewer rows than there are coefficients is noisier, and must be shorter.
        size = STEP_SIZE * min(m / point.size, 1) ** 0.25
        size = max(size, GROWTH * math.sqrt(_squares(average[:, :-1]).mean()))
        # The second term keeps a step within twice Newton's, once the gradients are small.
        rates = 1 / (np.sqrt(steps * squares) / size + curvatures / 2 + 1e-12)

        point -= np.multiply(slope, (rates / m).astype(point.dtype), out=slope)
        # Dividing solves for the ridge's part of the step exactly, so that no ridge is too strong.
        strengths = (rates * self.ridge / n_rows).astype(point.dtype)
        shrinkage = np.multiply(strengths, self._penalties, out=slope)
        point /= np.add(shrinkage, 1, out=shrinkage)
        average += np.multiply(np.subtract(point, average, out=slope), newest, out=slope)
        return replace(self, squares=squares, curvatures=curvatures, steps=steps)

    def sums(self, before: Self, n_rows: int, lanes: int, wave_rows: int) -> tuple[Any, ...]:
        """Lanes are averaged by their rows."""
        for array in (self.point, self.average):
            array *= n_rows
        others = self.squares, self.curvatures, self.steps, 1
        return self.point, self.average, *(n_rows * part for part in others)

    def merged(self, sums: tuple[Any, ...]) -> Self:
        return self.restored([self.q, self.ridge, *(part / sums[-1] for part in sums[:-1])])

    def with_ridge(self, ridge: float, n_rows: float) -> Self:
        curvatures = np.maximum(n_rows * self.curvatures, 1e-12).astype(self.point.dtype)
        factors = curvatures + float(self.ridge) * self._penalties
        factors /= curvatures + float(ridge) * self._penalties
        return replace(
            self, ridge=ridge, point=factors * self.point, average=factors * self.average
        )

    def faded(self, factor: float) -> Self:
        return replace(self, steps=factor * self.steps)

    @property
    def _penalties(self) -> Array:
        """The curvature of a ridge of 1 along each column of a point."""
        return np.append(self.frame.gains**2, 0).astype(self.point.dtype)


def step_rows(n_features: int) -> int:
    """The fewest for a step. With fewer, whitening a gradient would cost more than finding it."""
    return max(256, min(2 * n_features, 2048))


def _squares(values: Array) -> Array:
    return np.asarray(np.einsum("kj,kj->k", values, values)[:, None], float)
