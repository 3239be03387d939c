"""An objective's second derivative as a sample shows it, and multiplication by its inverse."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.losses import curvatures
from streamhs.kernels.matrix import SLICE_BYTES
from streamhs.kernels.tiles import centred_rows
from streamhs.model.linear import Linear
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.sampling.frame import Frame
from streamhs.sampling.whitening import affordable_rows
from streamhs.solvers.objective import Objective
from streamhs.support.types import Array

# Up to this many classes, the curvature between each pair of them is kept.
COUPLED_CLASSES = 256
# Added in every direction, as a share of the mean curvature, for those that the sample missed.
DAMPING = 0.01
ROWS_PER_COEFFICIENT, FEWEST_ROWS = 24, 512
# Where columns outnumber rows, each one's variance is taken to be larger by this many times the
# mean. Scaling rare columns up in full would lead a descent away from the span of the rows.
VARIANCE_SMOOTHING = 4.0

Preconditioner = Callable[[Array], Array]


class Curvature(NamedTuple):
    """Of the loss, in the scores. Where the loss curves downward, that part is left out."""

    by_row: Array
    """(n,) summed over the scores."""
    by_score: Array
    """(k, k) summed over the rows, or only its diagonal if the classes are very many."""
    along_point: float
    """Along the scores themselves, as when the whole model is scaled."""

    @classmethod
    def of(cls, objective: Objective, linear: Linear, rows: Block) -> Self:
        if len(linear.coef) == 1:
            scores = np.asarray(linear.scores(rows.features)[0], np.float64)
            margins = objective.sharpness * rows.signs * scores
            by_row = curvatures(margins, rows.weights, objective.loss, objective.q)
            by_row = objective.sharpness**2 * by_row
            return cls(by_row, np.array([[by_row.sum()]]), float(by_row @ np.square(scores)))
        k = len(linear.coef)
        by_row, along_point = np.empty(rows.n_rows), 0.0
        by_score = np.zeros((k, k) if k <= COUPLED_CLASSES else k)
        for part, scores, shares, trusted in _softmax_tiles(objective.q, linear, rows):
            spreads = shares * (1 - shares)
            by_row[part] = trusted * spreads.sum(axis=0)
            if by_score.ndim == 1:
                by_score += spreads @ trusted
            else:
                by_score += np.diag(shares @ trusted) - (shares * trusted) @ shares.T
            scores -= np.einsum("kn,kn->n", shares, scores)
            along_point += float(np.einsum("kn,kn,kn->n", shares, scores, scores) @ trusted)
        return cls(by_row, by_score, along_point)

    def scaled(self, factor: float) -> Self:
        return type(self)(factor * self.by_row, factor * self.by_score, factor * self.along_point)


class Kronecker(NamedTuple):
    """The curvature as that among the scores times the features' covariance, plus the ridge's.

    It takes no more memory than a model. It is far too large along the model itself where the
    classes are nearly separable, so that direction is measured by itself.
    """

    axes: Array | None
    """The eigenvectors of the curvature among the scores, unless they are the scores."""
    strengths: Array
    """(k, 1) its eigenvalues."""
    variances: Array
    penalties: Array
    """The curvature of a ridge of 1. Both have an entry for each coordinate of (u, t)."""
    ridge: float
    point: Array
    along_point: float

    @classmethod
    def of(
        cls,
        curvature: Curvature,
        objective: Objective,
        point: Array,
        penalties: Array,
        smoothing: Array | float,
    ) -> Self:
        by_score, axes, real = curvature.by_score, None, point.dtype
        own = np.diag(by_score) if by_score.ndim == 2 else by_score
        # A class that the sample missed still curves the loss, as a typical row of it would.
        least = max(float(np.square(curvature.by_row).sum()) / max(own.sum(), 1e-12), 1e-12)
        strengths = own + least
        if by_score.ndim == 2 and len(own) > 1:
            strengths, axes = np.linalg.eigh(by_score + np.diag(DAMPING * own + least))
            axes = axes.astype(real)
        variances = np.append(np.ones_like(penalties) + smoothing, 1).astype(real)
        penalties = np.append(penalties, 0).astype(real)
        rows = point.reshape(len(own), -1)
        along = curvature.along_point + objective.ridge * float((rows**2 @ penalties).sum())
        along = np.inf if objective.width or along <= least else along
        strengths = strengths[:, None].astype(real)
        return cls(axes, strengths, variances, penalties, objective.ridge, point, along)

    def times(self, gradient: Array) -> Array:
        """Its inverse times a gradient."""
        steps = self._solved(gradient.reshape(len(self.strengths), -1), self.ridge)
        if len(steps) > 1:  # Adding one vector to every class changes no probability.
            steps -= steps.mean(axis=0)
        return np.asarray(
            steps.ravel() + float(self.point @ gradient) / self.along_point * self.point
        )

    @property
    def degrees_of_freedom(self) -> float:
        """The coefficients that the rows decide, and not the ridge."""
        return sum(float(np.sum(s / (s + self.ridge * self.penalties))) for s in self.strengths)

    def with_ridge(self, point: Array, ridge: float) -> Array:
        """Where a minimum would move to with another ridge, were the loss quadratic."""
        slope = (ridge - self.ridge) * self.penalties * point.reshape(len(self.strengths), -1)
        return np.asarray(point - self._solved(slope, ridge).ravel())

    def _solved(self, slopes: Array, ridge: float) -> Array:
        turned = slopes if self.axes is None else self.axes.T @ slopes
        steps = turned / (self.strengths * self.variances + ridge * self.penalties)
        return np.asarray(steps if self.axes is None else self.axes @ steps)


def matrix_inverse(
    curvature: Curvature,
    objective: Objective,
    point: Array,
    frame: Frame,
    sample: Block,
    units: Array,
    n_rows: int,
) -> Preconditioner:
    """From the whole matrix for `n_rows` like the sample's, with the ridge in these `units`."""
    k, size, by_row = len(curvature.by_score), len(point), curvature.by_row
    # Rows drawn in proportion to their curvature all count alike.
    count = min(max(ROWS_PER_COEFFICIENT * (size - k), FEWEST_ROWS), affordable_rows(size - k))
    ticks = (np.arange(count) + 0.5) * by_row.sum() / count
    drawn = np.minimum(np.searchsorted(np.cumsum(by_row), ticks), sample.n_rows - 1)
    repeats: Array = np.ones(count)
    if count > sample.n_rows:  # Each row is then multiplied once, however often it was drawn.
        drawn, repeats = np.unique(drawn, return_counts=True)
    # Among many classes, the directions that curve least are those that matter most.
    matrix, linear = (DAMPING if k == 1 else DAMPING**2 / k) * np.eye(size), frame.linear(point)
    slices = min(-(-len(drawn) * (size - k) * 8 // SLICE_BYTES), len(drawn))
    for part in np.array_split(np.arange(len(drawn)), slices):
        rows = sample.features.take(drawn[part])
        Z = frame.whitened(centred_rows(rows.to_array(), frame.centre.astype(np.float64)))
        Z = np.column_stack([Z, np.ones(len(Z))]) * np.sqrt(repeats[part, None])
        matrix += (Z.T @ Z if k == 1 else _softmax_matrix(Z, linear.scores(rows))) / count
    if objective.width:  # The ramp does not change along u itself, so steps must avoid it.
        matrix[:-1, :-1] += np.outer(point[:-1], point[:-1])
    matrix *= max(float(by_row.sum()), 1e-12) * n_rows / sample.n_rows
    if objective.ridge:
        to_coef = units[:, None] * frame.basis * frame.gains
        matrix += np.kron(np.eye(k), np.pad(objective.ridge * (to_coef.T @ to_coef), (0, 1)))
    # Scaling to a unit diagonal keeps the inverse positive when the ridge spans many magnitudes.
    root = np.sqrt(np.diag(matrix))
    inverse = np.linalg.inv(matrix / root / root[:, None] + 1e-12 * np.eye(size))

    def precondition(gradient: Array) -> Array:
        steps = (inverse @ (gradient / root) / root).reshape(k, -1)
        return np.asarray(steps - steps.mean(axis=0) if k > 1 else steps).ravel()

    return precondition


def _softmax_matrix(Z: Array, scores: Array) -> Array:
    """Σ (diag p − ppᵀ) ⊗ zzᵀ, with each row's first factor scaled to a trace of 1."""
    shares, width = SoftmaxCalibration().probabilities(scores.astype(float)), Z.shape[1]
    Z = Z / np.sqrt(np.maximum(1 - np.square(shares).sum(axis=0), 1e-9))[:, None]
    spread = (shares.T[:, :, None] * Z[:, None]).reshape(len(Z), -1)
    matrix, blocks = -(spread.T @ spread), Z.T @ spread
    for own in (slice(j * width, (j + 1) * width) for j in range(len(shares))):
        matrix[own, own] += blocks[:, own]
    return np.asarray(matrix)


def _softmax_tiles(
    q: float, linear: Linear, rows: Block
) -> Iterator[tuple[slice, Array, Array, Array]]:
    """A few rows at a time: their scores, their softmax shares, and weight·p^q."""
    weights = rows.weights
    for part, scores in linear.score_tiles(rows.features):
        scores = scores.astype(float)
        shares = SoftmaxCalibration().probabilities(scores)
        own = shares[rows.codes[part], np.arange(scores.shape[1])]
        yield part, scores, shares, weights[part] * own**q
