"""One candidate model, and how a gradient moves it. Its state does not grow with the rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamhs.solvers.result import Round
from streamhs.solvers.softmax import SoftmaxSums
from streamhs.solvers.steps.outcomes import Outcomes, stage
from streamhs.solvers.steps.preconditioner import Preconditioner
from streamhs.support.types import Array

# Where classes lie far apart, steps grow to this share of the distance that has been covered.
GROWTH = 0.3
# q rises from 0 over this many steps. At first no row is trusted enough to contradict another.
RISING_STEPS = 100


@dataclass
class Learner:
    """Averaged stochastic gradient descent on Σ loss + ½·ridge·‖standardised coef‖²."""

    q: float
    ridge: float
    reach: float
    """The first step moves a class's scores by up to this much, and step t by this over √t."""
    point: Array
    average: Array
    """Of the points so far. It is the model: a single point is much noisier."""
    squares: Array
    """The mean square of the gradients, which scales steps as in AdaGrad."""
    bends: Array
    """(k, 1) the curvature of the loss on all the rows in each class's score."""
    steps: int = 0
    unaveraged: int = 0
    """The steps that came before the average began."""

    @classmethod
    def at(cls, point: Array, q: float, ridge: float, reach: float, frame: Preconditioner) -> Self:
        squares = np.zeros_like(frame.squares(point))
        return cls(q, ridge, reach, point.copy(), point.copy(), squares, np.zeros((len(point), 1)))

    @property
    def current_q(self) -> float:
        return self.q * min(self.steps / RISING_STEPS, 1)

    def step(self, sums: SoftmaxSums, share: float, frame: Preconditioner) -> None:
        """Move against the gradient of some rows, which are this `share` of them all."""
        self.steps += 1
        newest = _newest_share(self.steps)
        slope = frame.slope(sums.gradient)
        self.squares += newest * (frame.squares(slope) / share**2 - self.squares)
        self.bends += newest * (sums.curvatures[:, None] / share - self.bends)
        reach = max(self.reach, GROWTH * math.sqrt(frame.squares(self.average[:, :-1]).mean()))
        # The second term keeps a step within twice Newton's, once the gradients are small.
        rates = 1 / (np.sqrt(self.steps * self.squares) / reach + self.bends / 2 + 1e-12)

        real = self.point.dtype
        self.point -= np.multiply(slope, (rates / share).astype(real), out=slope)
        # Dividing solves for the ridge's part of the step exactly, so that no ridge is too strong.
        shrinkage = np.multiply((rates * self.ridge).astype(real), frame.penalties, out=slope)
        self.point /= np.add(shrinkage, 1, out=shrinkage)
        gap = np.subtract(self.point, self.average, out=slope)
        self.average += np.multiply(gap, _newest_share(self.steps - self.unaveraged), out=gap)

    def grow(self, factor: float) -> None:
        """The data now has this many times as many rows."""
        self.squares *= factor**2
        self.bends *= factor

    def round(self, outcomes: Outcomes) -> Round:
        return outcomes.round(stage(self.q, self.ridge), self.steps**-0.5)

    def start_new_average(self) -> None:
        self.unaveraged = self.steps

    def rescaling(self, ridge: float, frame: Preconditioner) -> Array:
        """The factors that another ridge would bring to the solution, were the loss quadratic."""
        bends = np.maximum(self.bends, 1e-12).astype(self.point.dtype)
        factors = bends + self.ridge * frame.penalties
        factors /= bends + ridge * frame.penalties
        return np.asarray(factors)

    def scale(self, factors: Array | float) -> None:
        self.point *= factors
        self.average *= factors


def _newest_share(count: int) -> float:
    """Step t counts t times in an average, so that the poor early ones are forgotten."""
    return 2 / (1 + count)
