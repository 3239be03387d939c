"""The loss of k scores. It sees scores and labels, never features, so any Matrix can use it.

With p the softmax share of a row's label, the loss is (1 − p^q)/q. As q → 0 that is the logistic
loss −log p, and at q = 1 it is a soft count of errors. Its gradient is the logistic one times p^q,
so a row that the model contradicts badly counts for little.
"""

import numpy as np

from streamhs.kernels.compiler import kernel
from streamhs.kernels.losses import EXPONENT_LIMIT, fast_exp
from streamhs.support.types import Array


@kernel
def to_slopes(
    scores: Array, codes: Array, weights: Array, q: float, curvatures: Array
) -> tuple[float, float]:
    """Overwrite (k, n) scores with the loss's slopes, and return its sum and the errors' weight.

    Adds Σ weight·p^q·s·(1 − s) to `curvatures`, where s is each class's share.
    """
    # Each inner loop runs along the rows, so that it vectorises however few the classes are.
    real, (n_classes, n) = scores.dtype.type, scores.shape
    top, sums, trusted = scores[0].copy(), np.zeros(n, real), np.empty(n, real)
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
        trusted[i], sums[i] = weights[i] * trust, 1 / sums[i]

    for k in range(n_classes):
        curvature = real(0)
        for i in range(n):
            share = scores[k, i] * sums[i]
            scores[k, i] = trusted[i] * share
            curvature += scores[k, i] * (real(1) - share)
        curvatures[k] += curvature
    for i in range(n):
        scores[codes[i], i] -= trusted[i]
    return total, errors
