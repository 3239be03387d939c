"""A Problem with a score for each of many classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, Summing
from streamhs.kernels.matrix import tile_bytes
from streamhs.kernels.softmax import SoftmaxLoss
from streamhs.model.linear import Linear
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.solvers.lbfgs import MEMORY
from streamhs.solvers.problem import DAMPING, Objective, Problem, solver_for
from streamhs.solvers.sums import LossSums
from streamhs.support.types import Array

# L-BFGS keeps two vectors for each step that it remembers, and works with about a dozen more.
DESCENT_VECTORS = 2 * MEMORY + 12
# Up to this many unknowns, the exact curvature of a few thousand rows is cheap to invert.
EXACT_CURVATURE_SIZE = 400
CURVATURE_ROWS = 4096


class SoftmaxSums(NamedTuple):
    loss: float
    gradient: Array
    """(K, d + 1), in the coefficients and the offsets."""
    errors: float
    curvatures: Array


@dataclass(frozen=True)
class SumSoftmax(Summing[SoftmaxSums]):
    linear: Linear
    q: float = 0.0
    sums = SoftmaxSums

    @property
    def key(self) -> tuple[Any, ...]:
        return "SumSoftmax", *self.linear, self.q

    def footprint(self, block_rows: int) -> Footprint:
        coef, _, centre = self.linear
        size = coef.size * centre.itemsize
        return Footprint(
            coef.nbytes, 2 * size + tile_bytes(len(coef), len(centre), centre.itemsize)
        )

    def map(self, block: Block) -> SoftmaxSums:
        return softmax_sums(block, self.linear, [self.q])[0]


def softmax_sums(block: Block, stacked: Linear, qs: Sequence[float]) -> list[SoftmaxSums]:
    """The sums of a model for each q. Their scores are stacked, so that they share the products."""
    k, weights = len(stacked.offset) // len(qs), block.weights
    losses = [SoftmaxLoss(block.codes, weights, q, k) for q in qs]

    def slopes(rows: slice, scores: Array) -> Array:
        scores = np.ascontiguousarray(scores)
        for loss, own in zip(losses, scores.reshape(len(qs), k, -1), strict=True):
            loss.slopes(rows, own)
        return scores

    gradients = block.features.gradient(slopes, *stacked).reshape(len(qs), k, -1)
    pairs = zip(losses, gradients, strict=True)
    return [SoftmaxSums(loss.total, own, loss.errors, loss.curvatures) for loss, own in pairs]


@dataclass(frozen=True)
class SoftmaxProblem(Problem):
    @property
    def n_scores(self) -> int:
        return len(self.passes.class_counts)

    def _sums(self, objective: Objective, linear: Linear) -> LossSums:
        sums = self.passes.run(SumSoftmax(linear, objective.q), "softmax loss")
        return LossSums(sums.loss, sums.gradient, sums.errors, self.passes.n_rows)

    def _preconditioner(self, objective: Objective, point: Array) -> Callable[[Array], Array]:
        frame, rows = self.frame, self.sample.thinned(CURVATURE_ROWS)
        rows = rows.scaled(np.full(rows.n_rows, self.passes.n_rows / rows.n_rows))
        linear, units = frame.linear(point), self._units(objective) / frame.scale
        bends = SumSoftmax(linear, objective.q).map(rows).curvatures
        # A class that these few rows missed still bends the loss, as one row of it would.
        bends = (bends + DAMPING * bends.mean() + 0.25 * rows.weights.mean())[:, None]

        turn = None
        if frame.is_full and (objective.in_user_units or len(point) <= EXACT_CURVATURE_SIZE):
            to_coef = units[:, None] * frame.basis * frame.gains
            ridge = np.pad(objective.ridge * (to_coef.T @ to_coef), (0, 1))
            if len(point) <= EXACT_CURVATURE_SIZE:
                return self._exact_inverse(objective, linear, rows, ridge, bends)
            penalties, turn = np.linalg.eigh(ridge)
        else:
            penalties = np.append(objective.ridge * frame.squared_norms(units), 0)

        def precondition(gradient: Array) -> Array:
            """As if each class's curvature were its total bend times the features' covariance."""
            slopes = gradient.reshape(len(bends), -1)
            steps = (slopes if turn is None else slopes @ turn) / (bends + np.abs(penalties))
            return _centred(steps if turn is None else steps @ turn.T)

        return precondition

    def _exact_inverse(
        self, objective: Objective, linear: Linear, rows: Block, ridge: Array, bends: Array
    ) -> Callable[[Array], Array]:
        k, size = len(bends), len(ridge)
        matrix = np.kron(np.eye(k), ridge) + np.diag(np.repeat(DAMPING**2 * bends, size))
        for part in (rows.cut(slice(i, i + 512)) for i in range(0, rows.n_rows, 512)):
            shares = SoftmaxCalibration().probabilities(linear.scores(part.features).astype(float))
            pulls = part.weights * shares[part.codes, np.arange(part.n_rows)] ** objective.q
            Z = self.frame.whitened(part.features.to_array().astype(float) - self.frame.centre)
            Z = np.column_stack([Z, np.ones(len(Z))]) * np.sqrt(pulls)[:, None]
            spread = (shares.T[:, :, None] * Z[:, None]).reshape(len(Z), -1)
            matrix -= spread.T @ spread
            for own in (slice(j * size, (j + 1) * size) for j in range(k)):
                matrix[own, own] += Z.T @ spread[:, own]
        solve = solver_for(matrix)
        return lambda gradient: _centred(solve(gradient).reshape(k, size))


def prior_offsets(sample: Block, n_classes: int) -> Array:
    """The offsets of a model that knows only how common each class is."""
    logs = np.log(np.bincount(sample.codes, sample.weights, n_classes) + sample.weights.mean() / 2)
    return np.asarray(logs - logs.mean())


def _centred(steps: Array) -> Array:
    """Adding one vector to every class changes no probability, so steps leave that alone."""
    return np.asarray(steps - steps.mean(axis=0)).ravel()
