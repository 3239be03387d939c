"""Losses of the margin m = y·score, and their sums and gradients over a block."""

from enum import IntEnum

import numpy as np

from streamhs.kernels.compiler import inlined, kernel, loop
from streamhs.kernels.tiles import TILE_ROWS, add_rows, readable, score_tile, tile_rows
from streamhs.support.types import Array


class Loss(IntEnum):
    LOGISTIC = 0
    """−log p, where p = σ(m). With q > 0 it is (1 − p^q)/q, whose slope fades for wrong rows."""
    HINGE = 1
    """max(1 − m, 0), with the corner rounded"""
    EXPONENTIAL = 2
    """e^−m, continued as a straight line where it would overflow"""
    RAMP = 3
    """A smooth step from 1 at m ≤ −1 to 0 at m ≥ 1. Rows outside that band have no pull."""

    @classmethod
    def _missing_(cls, value: object) -> "Loss | None":
        """In pickles of release 0.2.0, 4 is the logistic loss at q = ½."""
        return cls.LOGISTIC if value == 4 else None


# Rounding the corner over ±0.01 gives L-BFGS a gradient, and adds at most 0.0025 to a row's loss.
HINGE_ROUNDING = 0.01
# e^30 times a feature still fits float32, and e^−30 is nothing beside any other row.
EXPONENT_LIMIT = 30.0

_UNWEIGHTED = np.empty(0, np.float32)


def loss_sums(
    X: Array,
    codes: Array,
    weights: Array | None,
    centre: Array,
    coef: Array,
    offset: float,
    loss: int,
    q: float = 0.0,
) -> tuple[float, Array, float, int]:
    """Weighted sums over rows with m = y·(coef·(x − centre) + offset).

    Returns
        Σ loss(m), which is not finite if any value in X is not;
        its gradient in (coef, offset), of shape (d + 1,);
        the weight of the misclassified rows;
        the number of rows that pull on the gradient.
    """
    real = centre.dtype.type
    return _loss_sums(
        readable(X),
        readable(codes),
        readable(_UNWEIGHTED if weights is None else weights),
        centre,
        coef.astype(real),
        real(offset),
        int(loss),
        float(q),
    )


def to_slopes(scores: Array, codes: Array, weights: Array | None, loss: int, q: float) -> Array:
    """Overwrite (n,) scores with the loss's slopes. Returns the sums of loss, errors and slopes."""
    labels = readable(codes), readable(_UNWEIGHTED if weights is None else weights)
    return _to_slopes(scores, *labels, int(loss), float(q))


def loss_values(margins: Array, loss: Loss, q: float = 0.0) -> tuple[Array, Array]:
    """loss(m) and its derivative, for each margin."""
    return _loss_values(np.array(margins, np.float64), int(loss), float(q))


def exact_loss(margins: Array, loss: Loss) -> Array:
    """loss(m) without the rounding of the hinge's corner, for bounds that are proved for it."""
    return np.maximum(1 - margins, 0) if loss == Loss.HINGE else loss_values(margins, loss)[0]


def curvatures(margins: Array, weights: Array, loss: Loss, q: float = 0.0) -> Array:
    """Each row's share of the second derivative, smoothed where that is erratic or negative."""
    if loss == Loss.RAMP:
        m = np.clip(margins, -1, 1)
        inside = weights * (1 - m * m) ** 2
        # The second derivative cancels as far as the band's labels are mixed.
        purity = 6 * float(inside @ m) / max(float(inside @ (1 - m * m)), 1e-12)
        return np.asarray(inside * (1 - m * m) * max(purity, 0.1))
    if loss == Loss.EXPONENTIAL:
        return np.asarray(weights * np.exp(np.clip(-margins, -EXPONENT_LIMIT, 5)))
    if loss == Loss.HINGE:  # As a steep logistic loss that bends at the corner.
        margins, weights = 4 * (margins - 1), 4 * weights
    slopes = loss_values(margins, Loss.LOGISTIC)[1]
    return np.asarray(weights * -slopes * (1 + slopes) ** (1 + q))


@inlined
def fast_exp(x: float) -> float:
    """e^x to eleven digits for |x| ≤ 30, as (e^(x/64))^64. Unlike libm's, it vectorises."""
    x *= 1 / 64
    tail = 1 / 40320 + x * (1 / 362880 + x * (1 / 3628800 + x * (1 / 39916800)))
    middle = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * tail)))
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * middle)))
    for _ in range(6):
        power *= power
    return power


@inlined
def fast_log1p(x: float) -> float:
    """log(1 + x) to ten digits for 0 ≤ x ≤ 1, as 2·atanh(x / (2 + x))."""
    z = x / (2 + x)
    s = z * z
    tail = 1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17 + s * (1 / 19))))
    return 2 * z * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * tail)))))


@loop
def evaluate_loss(
    margins: Array, count: int, loss: int, q: float, values: Array, slopes: Array
) -> None:
    if loss == Loss.LOGISTIC:
        for i in range(count):
            small = fast_exp(-min(abs(margins[i]), EXPONENT_LIMIT))
            values[i] = max(-margins[i], 0.0) + fast_log1p(small)
            slopes[i] = -(small if margins[i] > 0 else 1.0) / (1 + small)
        for i in range(count if q else 0):
            trust = fast_exp(-min(q * values[i], EXPONENT_LIMIT))
            values[i], slopes[i] = (1 - trust) / q, trust * slopes[i]
    elif loss == Loss.HINGE:
        for i in range(count):
            gap = 1 - margins[i] + HINGE_ROUNDING
            rounded = min(max(gap, 0.0), 2 * HINGE_ROUNDING)
            slopes[i] = -rounded / (2 * HINGE_ROUNDING)
            values[i] = -slopes[i] * (gap - rounded / 2)
    elif loss == Loss.EXPONENTIAL:
        for i in range(count):
            slopes[i] = -fast_exp(min(max(-margins[i], -EXPONENT_LIMIT), EXPONENT_LIMIT))
            values[i] = -slopes[i] * (1 + max(-margins[i] - EXPONENT_LIMIT, 0.0))
    else:
        for i in range(count):
            m = min(max(margins[i], -1.0), 1.0)
            s = m * m
            values[i] = 0.5 - m * (35 + s * (-35 + s * (21 - 5 * s))) / 32
            slopes[i] = -35 / 32 * (1 - s) ** 3


@kernel
def _loss_values(margins: Array, loss: int, q: float) -> tuple[Array, Array]:
    values, slopes = np.empty(len(margins)), np.empty(len(margins))
    evaluate_loss(margins, len(margins), loss, q, values, slopes)
    return values, slopes


@loop
def _slopes_of_tile(
    scores: Array,
    codes: Array,
    weights: Array,
    loss: int,
    q: float,
    scratch: Array,
    slopes: Array,
    sums: Array,
) -> None:
    """Adds the loss, errors and slopes to `sums`. A score that is not finite makes a NaN."""
    margins, values = scratch[0], scratch[1]
    total, errors, slope_sum, margin_sum = sums[0], sums[1], sums[2], 0.0
    for i in range(len(codes)):
        margins[i] = scores[i] if codes[i] else -scores[i]
        margin_sum += margins[i]
        errors += weights[i] if (scores[i] > 0) != (codes[i] != 0) else 0.0
    evaluate_loss(margins, len(codes), loss, q, values, slopes)
    for i in range(len(codes)):
        total += weights[i] * values[i]
        slopes[i] *= weights[i] if codes[i] else -weights[i]
        slope_sum += slopes[i]
    sums[0] = total if np.isfinite(margin_sum) else np.nan
    sums[1], sums[2] = errors, slope_sum


@kernel
def _to_slopes(scores: Array, codes: Array, weights: Array, loss: int, q: float) -> Array:
    scratch, slopes, sums = np.empty((2, TILE_ROWS)), np.empty(TILE_ROWS), np.zeros(3)
    ones = np.ones(TILE_ROWS, np.float32)
    for start in range(0, len(scores), TILE_ROWS):
        tile, labels = scores[start:], codes[start : start + TILE_ROWS]
        costs = weights[start:] if len(weights) else ones
        _slopes_of_tile(tile, labels, costs, loss, q, scratch, slopes, sums)
        for i in range(len(labels)):
            tile[i] = slopes[i]
    return sums


@kernel
def _loss_sums(
    X: Array,
    codes: Array,
    weights: Array,
    centre: Array,
    coef: Array,
    offset: float,
    loss: int,
    q: float,
) -> tuple[float, Array, float, int]:
    gradient, partial = np.zeros(X.shape[1] + 1), np.zeros_like(centre)
    sums, pulling = np.zeros(3), 0
    scores, factors = np.empty(TILE_ROWS, centre.dtype), np.empty(TILE_ROWS, centre.dtype)
    scratch, slopes = np.empty((2, TILE_ROWS)), np.empty(TILE_ROWS)
    rows, ones = np.empty(TILE_ROWS, np.intp), np.ones(TILE_ROWS, np.float32)

    for start in range(0, len(X), tile_rows(X)):
        labels = codes[start : start + tile_rows(X)]
        costs = weights[start:] if len(weights) else ones
        score_tile(X, start, start + len(labels), centre, coef, offset, scores)
        _slopes_of_tile(scores, labels, costs, loss, q, scratch, slopes, sums)
        count = np.uintp(0)
        for i in range(len(labels)):  # No branch: half the rows may be in the band.
            rows[count], factors[count] = start + i, slopes[i]
            count += np.uintp(slopes[i] != 0)
        taken = int(np.intp(count))
        add_rows(X, rows, factors, taken, centre, partial, gradient)
        pulling += taken
    gradient[-1] = sums[2]
    return sums[0], gradient, sums[1], pulling
