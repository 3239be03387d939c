"""The loss of k scores. It sees scores and labels, never features, so any Matrix can use it.

With p the softmax share of a row's label, the loss is (1 − p^q)/q. As q → 0 that is the logistic
loss −log p, and at q = 1 it is a soft count of errors. Its gradient is the logistic one times p^q,
so a row that the model contradicts badly loses its pull.
"""

import numpy as np

from streamhs.kernels.compiler import kernel
from streamhs.kernels.losses import EXPONENT_LIMIT, fast_exp
from streamhs.kernels.matrix import finite
from streamhs.support.types import Array


class SoftmaxLoss:
    """The loss on some rows. It keeps weighted totals over the tiles that it has been shown."""

    def __init__(self, codes: Array, weights: Array, q: float, n_classes: int) -> None:
        self._codes, self._weights, self._q = codes, weights, float(q)
        self.total = self.errors = 0.0
        self.curvatures = np.zeros(n_classes)
        """Σ weight·p^q·s·(1 − s), where s is each class's share: the bend in its own score."""

    def slopes(self, rows: slice, scores: Array) -> Array:
        """The loss's derivative in each of the (k, n) scores of these rows. It overwrites them."""
        scores = np.ascontiguousarray(scores)
        codes, weights = self._codes[rows].astype(np.intp), self._weights[rows].astype(np.float64)
        total, errors = _to_slopes(scores, codes, weights, self._q, self.curvatures)
        self.total += finite(total)
        self.errors += errors
        return scores


@kernel
def _to_slopes(
    scores: Array, codes: Array, weights: Array, q: float, curvatures: Array
) -> tuple[float, float]:
    # Each inner loop runs along the rows, so that it vectorises however few the classes are.
    real, (n_classes, n) = scores.dtype.type, scores.shape
    top, sums, pulls = scores[0].copy(), np.zeros(n, real), np.empty(n, real)
    for k in range(1, n_classes):
        for i in range(n):
            top[i] = scores[k, i] if scores[k, i] > top[i] else top[i]
    gaps = np.empty(n)
    for i in range(n):
        gaps[i] = top[i] - scores[codes[i], i]
    for k in range(n_classes):
        for i in range(n):
            scores[k, i] = fast_exp(max(np.float64(scores[k, i] - top[i]), -EXPONENT_LIMIT))
            sums[i] += scores[k, i]

    total = errors = 0.0
    for i in range(n):
        surprise = gaps[i] + np.log(np.float64(sums[i]))
        trust = np.exp(-min(q * surprise, EXPONENT_LIMIT)) if q else 1.0
        total += weights[i] * ((1 - trust) / q if q else surprise) + 0 * gaps[i]  # Keeps a NaN.
        errors += weights[i] if gaps[i] > 0 else 0.0
        pulls[i], sums[i] = weights[i] * trust, 1 / sums[i]

    for k in range(n_classes):
        bend = real(0)
        for i in range(n):
            share = scores[k, i] * sums[i]
            scores[k, i] = pulls[i] * share
            bend += scores[k, i] * (real(1) - share)
        curvatures[k] += bend
    for i in range(n):
        scores[codes[i], i] -= pulls[i]
    return total, errors
