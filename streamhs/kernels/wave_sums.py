"""One reading of some rows for two models: their gradients, and how much each row matters."""

import numpy as np

from streamhs.kernels.compiler import inlined, kernel, loop
from streamhs.kernels.draws import salt_of, uniform
from streamhs.kernels.losses import Loss, evaluate_loss
from streamhs.kernels.simd import LANES, load, load_one, spread, store_totals
from streamhs.kernels.tiles import TILE_ROWS, add_rows, readable, tile_rows
from streamhs.support.types import Array

# A row's leverage is its mean squared standardised value, and is about 1. At this much, it has a
# value far beyond any that the scales were measured on.
NOVEL = 1e4
# The middle of a band, which narrower bands will need, is sampled up to 1/this times as densely.
BAND_CORE = 1 / 8


def wave_sums(
    X: Array,
    codes: Array,
    weights: Array,
    groups: Array,
    centre: Array,
    inverse_scale: Array,
    coef: Array,
    offsets: Array,
    loss: int,
) -> tuple[Array, Array, Array]:
    """Sums under two scores: the first with the logistic loss, and the second with `loss`.

    `groups` holds 0, 1 or 2 for each row. Group 0 is left out of the gradients.

    Returns
        the gradient in (coef, offset), by group and by score, of shape (3, 2, d + 1);
        the weight of each class, which is not finite if any value in X is not;
        three reasons to keep each row, of shape (3, n): its leverage, its logistic slope, and
        its nearness to the band of the second score, or its slope where there is no band.
    """
    real = centre.dtype
    rows = readable(X), readable(codes), readable(weights), readable(groups)
    model = inverse_scale.astype(real), coef.astype(real), offsets.astype(real)
    return _wave_sums(*rows, centre, *model, int(loss))


def draw_rows(
    reasons: Array,
    weights: Array,
    groups: Array,
    positions: Array,
    rates: Array,
    most: float,
    seed: int,
) -> tuple[Array, Array, Array]:
    """A random sample, as the rows' indexes, their chances, and their draws over those chances.

    Each reason, and a fourth that all rows have, gives a row the chance weight·rate·reason. The
    largest counts. No reason may expect more than `most` rows. Group 0 is always kept.
    """
    rows = readable(weights), readable(groups), readable(positions)
    return _draw_rows(reasons, *rows, rates.astype(np.float32), most, salt_of(seed))


@loop
def _measure_tile(
    X: Array, start: int, count: int, centre: Array, inverse_scale: Array, coef: Array, out: Array
) -> None:
    """Four places of `out` for each row: its two scores without offsets, and its squared length."""
    d = X.shape[1]
    whole = d - d % LANES
    for i in range(count):
        row, k = (start + i) * d, np.uintp(4 * i)
        first = second = length = spread(centre.dtype.type(0))
        for j in range(0, whole, LANES):
            x = load(X, row + j) - load(centre, j)
            z = x * load(inverse_scale, j)
            first, second = first + x * load(coef, j), second + x * load(coef, d + j)
            length = length + z * z
        store_totals(out, k, first, second, length, length)
        for j in range(whole, d):
            x1 = load_one(X, row + j) - load_one(centre, j)
            out[k] += x1 * load_one(coef, j)
            out[k + np.uintp(1)] += x1 * load_one(coef, d + j)
            out[k + np.uintp(2)] += (x1 * load_one(inverse_scale, j)) ** 2


@inlined
def _nearness(margin: float) -> float:
    return BAND_CORE / ((abs(margin) + BAND_CORE) * (1 + min(margin * margin, 1e9) ** 2))


@kernel
def _wave_sums(
    X: Array,
    codes: Array,
    weights: Array,
    groups: Array,
    centre: Array,
    inverse_scale: Array,
    coef: Array,
    offsets: Array,
    loss: int,
) -> tuple[Array, Array, Array]:
    n, d = X.shape
    gradients, partial = np.zeros((3, 2, d + 1)), np.zeros_like(centre)
    reasons, total, second_class = np.empty((3, n), np.float32), 0.0, 0.0
    measures = np.empty(4 * TILE_ROWS, centre.dtype)
    margins, values, slopes = np.empty(TILE_ROWS), np.empty(TILE_ROWS), np.empty(TILE_ROWS)
    pulls = np.empty(TILE_ROWS, centre.dtype)
    rows, factors = np.empty(TILE_ROWS, np.intp), np.empty(TILE_ROWS, centre.dtype)

    for start in range(0, n, tile_rows(X)):
        labels = codes[start : start + tile_rows(X)]
        count, costs, group_of = len(labels), weights[start:], groups[start:]
        _measure_tile(X, start, count, centre, inverse_scale, coef, measures)
        leverage = reasons[0, start:]
        for i in range(count):
            leverage[i] = min(measures[4 * i + 2] / d, NOVEL)
            total += costs[i] + 0 * (measures[4 * i] + measures[4 * i + 1])  # Keeps a NaN.
            second_class += costs[i] * labels[i]

        for k in range(2):
            for i in range(count):
                score = measures[4 * i + k] + offsets[k]
                margins[i] = score if labels[i] else -score
            evaluate_loss(margins, count, loss if k else Loss.LOGISTIC.value, values, slopes)
            has_band, reason = k == 1 and loss == Loss.RAMP, reasons[1 + k, start:]
            for i in range(count):
                reason[i] = _nearness(margins[i]) if has_band else -slopes[i]
                pulls[i] = slopes[i] * (costs[i] if labels[i] else -costs[i])
            for group in (1, 2):
                taken = np.uintp(0)
                for i in range(count):  # No branch: it could not be predicted.
                    rows[taken], factors[taken] = start + i, pulls[i]
                    taken += np.uintp((pulls[i] != 0) & (group_of[i] == group))
                gradient, offset_slope = gradients[group, k], 0.0
                for i in range(np.intp(taken)):
                    offset_slope += factors[i]
                gradient[d] += offset_slope
                add_rows(X, rows, factors, int(np.intp(taken)), centre, partial, gradient)
    return gradients, np.array([total - second_class, second_class]), reasons


@kernel
def _draw_rows(
    reasons: Array,
    weights: Array,
    groups: Array,
    positions: Array,
    rates: Array,
    most: float,
    salt: np.uint64,
) -> tuple[Array, Array, Array]:
    n, one = len(weights), np.float32(1)
    chances, wanted = np.zeros(n, np.float32), np.ones(n, np.float32)
    for k in range(4):
        reason, expected = reasons[k - 1] if k else wanted, np.float32(0)
        for i in range(n):
            wanted[i] = min(weights[i] * rates[k] * reason[i], one)
            expected += wanted[i]
        cut = np.float32(most / max(float(expected), most))
        for i in range(n):
            chances[i] = max(chances[i], cut * wanted[i])

    index, keys, taken = np.empty(n, np.intp), np.empty(n, np.float32), 0
    for i in range(n):
        draw = uniform(positions[i], salt)
        if groups[i] == 0:
            chances[i], draw = 1, 0.0
        if draw <= chances[i]:
            index[taken], keys[taken] = i, draw / chances[i]
            taken += 1
    return index[:taken], chances[index[:taken]], keys[:taken].copy()
