"""What a solver minimises: a loss of each row's scores and target, and a ridge."""

from typing import NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.losses import Loss, loss_values
from streamhs.kernels.matrix import finite
from streamhs.kernels.softmax import to_slopes
from streamhs.model.linear import Linear
from streamhs.support.types import Array


class Objective(NamedTuple):
    """Σ loss + ½·ridge·‖coef‖², with coef in the units of a frame.

    With p the probability that the scores give a row's label, the logistic loss is (1 − p^q)/q.
    As q → 0 that is −log p, and at q = 1 it is a soft count of errors. The other losses are for two
    classes. For the ramp, the score is (u·z + t) / (width·‖u‖): the band is |score| < width in
    standard deviations, and its gradient is OPGD's band gradient with a smooth edge.
    """

    loss: Loss
    ridge: float = 0.0
    width: float = 0.0
    in_user_units: bool = False
    """Whether the ridge is on the coefficients of the stored features instead."""
    q: float = 0.0

    @property
    def sharpness(self) -> float:
        return 1 / self.width if self.width else 1.0

    @property
    def without_ridge(self) -> "Objective":
        return self._replace(ridge=0.0)


class RowLoss:
    """The loss on some rows. It keeps weighted totals over the tiles that it has been shown.

    A row with a probability for each class has the mean of its losses under those probabilities.
    """

    def __init__(self, rows: Block, loss: Loss, q: float) -> None:
        self._rows, self._weights, self._loss, self._q = rows, rows.weights, loss, float(q)
        self.total = self.errors = 0.0
        self.pulling = 0
        self.curvatures = np.zeros(0)
        """For many classes: the second derivative in each class's own score."""

    def slopes(self, part: slice, scores: Array) -> Array:
        """The loss's derivative in each of the (k, n) scores of these rows. It overwrites them."""
        codes, weights = self._rows.codes[part].astype(np.intp), self._weights[part].astype(float)
        targets = None if self._rows.targets is None else self._rows.targets[part].T
        if len(scores) == 1:
            return self._of_margins(scores, codes, weights, targets)
        if not len(self.curvatures):
            self.curvatures = np.zeros(len(scores))
        scores = np.ascontiguousarray(scores)
        given = scores if targets is None else scores.copy()
        total, errors = to_slopes(scores, codes, weights, self._q, self.curvatures)
        if targets is not None:
            total, scores[:] = _softmax_loss(given, targets * weights, self._q)
        self.total, self.errors = self.total + finite(total), self.errors + errors
        self.pulling += len(codes)
        return scores

    def _of_margins(
        self, scores: Array, codes: Array, weights: Array, targets: Array | None
    ) -> Array:
        self.errors += float(weights @ ((scores[0] > 0) != codes))
        sides = [(2 * codes - 1, 1)] if targets is None else zip((-1, 1), targets, strict=True)
        total = np.zeros(len(codes))
        for signs, shares in sides:
            values, slopes = loss_values(signs * scores[0], self._loss, self._q)
            self.total += finite(float((weights * shares) @ values))
            total += weights * shares * signs * slopes
        self.pulling += int(np.count_nonzero(total))
        scores[0] = total
        return scores


def slope_lengths(objective: Objective, linear: Linear, rows: Block) -> Array:
    """The length of each row's weighted slope in its scores."""
    loss, lengths = RowLoss(rows, objective.loss, objective.q), np.empty(rows.n_rows)
    for part, scores in linear.score_tiles(rows.features):
        lengths[part] = np.linalg.norm(loss.slopes(part, scores), axis=0)
    return lengths


def _softmax_loss(scores: Array, targets: Array, q: float) -> tuple[float, Array]:
    """The summed loss and its slopes, for (k, n) weighted targets."""
    logs = scores - scores.max(axis=0)
    logs -= np.log(np.exp(logs).sum(axis=0))
    trusted = targets * np.exp(q * logs) if q else targets
    total = (targets - trusted).sum() / q if q else -np.vdot(targets, logs)
    return float(total), np.exp(logs) * trusted.sum(axis=0) - trusted
