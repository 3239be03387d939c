"""One reading of some rows for two models: their gradients, and how much each row matters."""

from typing import Any

import numpy as np

from streamhs.kernels.compiler import inlined, kernel, loop
from streamhs.kernels.draws import salt_of, uniform
from streamhs.kernels.losses import EXPONENT_LIMIT, Loss, fast_log1p
from streamhs.kernels.simd import LANES, load, load_one, spread, store, store_totals
from streamhs.kernels.tiles import TILE_ROWS, readable, tile_rows
from streamhs.support.types import Array

F32 = np.float32

# A row's leverage is its mean squared standardised value, and is about 1. At this much, it has a
# value far beyond any that the scales were measured on.
NOVEL = 1e4
# The middle of a band, which narrower bands will need, is sampled up to 1/this times as densely.
BAND_CORE = F32(1 / 8)

_ONE, _LIMIT = F32(1), F32(EXPONENT_LIMIT)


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
    q: float,
) -> tuple[Array, Array, Array]:
    """Sums under two scores: the first with the logistic loss, the second with `loss` at `q`.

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
    return _wave_sums(*rows, centre, *model, int(loss), F32(q))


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
    return _draw_rows(
        np.asarray(reasons, F32), *rows, rates.astype(np.float32), most, salt_of(seed)
    )


@loop
def _measure_tile(X: Array, centre: Array, inverse_scale: Array, coef: Array, out: Array) -> None:
    """Four places of `out` for each row: its two scores without offsets, and its squared length."""
    d = X.shape[1]
    whole = d - d % LANES
    for i in range(0, len(X), 2):  # Two rows share each load of the model.
        upper, lower, k = i * d, min(i + 1, len(X) - 1) * d, np.uintp(4 * i)
        a0 = a1 = a2 = b0 = b1 = b2 = spread(centre.dtype.type(0))
        for j in range(0, whole, LANES):
            c, s = load(centre, j), load(inverse_scale, j)
            w0, w1 = load(coef, j), load(coef, d + j)
            a, b = load(X, upper + j) - c, load(X, lower + j) - c
            a0, a1, a2 = a0 + a * w0, a1 + a * w1, a2 + (a * s) * (a * s)
            b0, b1, b2 = b0 + b * w0, b1 + b * w1, b2 + (b * s) * (b * s)
        store_totals(out, k, a0, a1, a2, a2)
        store_totals(out, k + np.uintp(4), b0, b1, b2, b2)
    for i in range(len(X) if whole < d else 0):
        row, k = i * d, np.uintp(4 * i)
        for j in range(whole, d):
            x1 = load_one(X, row + j) - load_one(centre, j)
            out[k] += x1 * load_one(coef, j)
            out[k + np.uintp(1)] += x1 * load_one(coef, d + j)
            out[k + np.uintp(2)] += (x1 * load_one(inverse_scale, j)) ** 2


@inlined
def _odds(margin: Any) -> Any:
    """e^−m to five digits, as (e^(−m/64))^64, which vectorises. Float32 is enough for a slope."""
    x = min(max(-margin, -_LIMIT), _LIMIT) * F32(1 / 64)
    tail = F32(1 / 120) + x * (F32(1 / 720) + x * F32(1 / 5040))
    power = _ONE + x * (_ONE + x * (F32(1 / 2) + x * (F32(1 / 6) + x * (F32(1 / 24) + x * tail))))
    for _ in range(6):
        power *= power
    return power


@loop
def _steepness(
    margins: Array, count: int, loss: int, q: Any, slopes: Array, reasons: Array
) -> None:
    """−loss′(m) for each margin, and how much its row matters to that loss."""
    if loss == Loss.LOGISTIC:
        for i in range(count):
            odds = _odds(margins[i])
            slopes[i] = reasons[i] = odds / (_ONE + odds)
        for i in range(count if q else 0):
            surprise = max(-margins[i], F32(0)) + F32(fast_log1p(_odds(abs(margins[i]))))
            slopes[i] = reasons[i] = slopes[i] * _odds(q * surprise)
    else:
        for i in range(count):
            square = min(margins[i] * margins[i], F32(1e9))
            inside = max(_ONE - square, F32(0))
            slopes[i] = F32(35 / 32) * inside * inside * inside
            reasons[i] = BAND_CORE / ((abs(margins[i]) + BAND_CORE) * (_ONE + square * square))


@loop
def _add_rows_twice(
    X: Array, rows: Array, count: Any, slopes: Array, centre: Array, partial: Array, totals: Array
) -> None:
    """totals[k] += Σ slopes[k, i]·(X[i] − centre, 1) over some rows i, for k = 0 and 1.

    `partial` is zeroed scratch, and the last column of `slopes` is 0.
    """
    d = X.shape[1]
    whole, sum_p, sum_q = d - d % LANES, 0.0, 0.0
    rows[count : count + 3] = TILE_ROWS  # These fill the last four, and have no slope.
    for k in range(0, count, 4):
        i0, i1, i2, i3 = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
        p0, p1, p2, p3 = slopes[0, i0], slopes[0, i1], slopes[0, i2], slopes[0, i3]
        q0, q1, q2, q3 = slopes[1, i0], slopes[1, i1], slopes[1, i2], slopes[1, i3]
        sum_p, sum_q = sum_p + ((p0 + p1) + (p2 + p3)), sum_q + ((q0 + q1) + (q2 + q3))
        r0, r1 = np.intp(i0) % TILE_ROWS * d, np.intp(i1) % TILE_ROWS * d
        r2, r3 = np.intp(i2) % TILE_ROWS * d, np.intp(i3) % TILE_ROWS * d
        for j in range(0, whole, LANES):
            c = load(centre, j)
            x0, x1 = load(X, r0 + j) - c, load(X, r1 + j) - c
            x2, x3 = load(X, r2 + j) - c, load(X, r3 + j) - c
            p = spread(p0) * x0 + spread(p1) * x1 + spread(p2) * x2 + spread(p3) * x3
            q = spread(q0) * x0 + spread(q1) * x1 + spread(q2) * x2 + spread(q3) * x3
            store(partial, j, load(partial, j) + p)
            store(partial, d + j, load(partial, d + j) + q)
        for j in range(whole, d):
            c1 = load_one(centre, j)
            v0, v1 = load_one(X, r0 + j) - c1, load_one(X, r1 + j) - c1
            v2, v3 = load_one(X, r2 + j) - c1, load_one(X, r3 + j) - c1
            partial[np.uintp(j)] += p0 * v0 + p1 * v1 + p2 * v2 + p3 * v3
            partial[np.uintp(d + j)] += q0 * v0 + q1 * v1 + q2 * v2 + q3 * v3
    for j in range(d):
        totals[0, j] += partial[j]
        totals[1, j] += partial[d + j]
        partial[j] = partial[d + j] = 0
    totals[0, d] += sum_p
    totals[1, d] += sum_q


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
    q: Any,
) -> tuple[Array, Array, Array]:
    n, d = X.shape
    gradients, partial = np.zeros((3, 2, d + 1)), np.zeros(2 * d, centre.dtype)
    reasons, total, second_class = np.empty((3, n), F32), 0.0, 0.0
    measures, margins = np.empty(4 * TILE_ROWS, centre.dtype), np.empty(TILE_ROWS, F32)
    signs, slopes = np.empty(TILE_ROWS, F32), np.zeros((2, TILE_ROWS + 1), F32)
    first, second = np.empty(TILE_ROWS + 3, np.uint16), np.empty(TILE_ROWS + 3, np.uint16)

    for start in range(0, n, tile_rows(X)):
        tile, labels = X[start : start + tile_rows(X)], codes[start:]
        count, costs, group_of = len(tile), weights[start:], groups[start:]
        _measure_tile(tile, centre, inverse_scale, coef, measures)
        leverage = reasons[0, start:]
        for i in range(count):
            leverage[i] = min(F32(measures[4 * i + 2]) * F32(1 / d), F32(NOVEL))
            signs[i] = _ONE if labels[i] else -_ONE
            total += costs[i] + F32(0) * (measures[4 * i] + measures[4 * i + 1])  # Keeps a NaN.
            second_class += costs[i] * labels[i]

        for k in range(2):
            slope, offset = slopes[k], offsets[k]
            for i in range(count):
                margins[i] = signs[i] * (measures[4 * i + k] + offset)
            own_loss, own_q = (loss, q) if k else (Loss.LOGISTIC.value, F32(0))
            _steepness(margins, count, own_loss, own_q, slope, reasons[1 + k, start:])
            for i in range(count):
                slope[i] *= -signs[i] * costs[i]

        in_first = in_second = np.uintp(0)
        for i in range(count):  # No branch: it could not be predicted.
            first[in_first] = second[in_second] = i
            in_first += np.uintp(group_of[i] == 1)
            in_second += np.uintp(group_of[i] == 2)
        _add_rows_twice(tile, first, np.intp(in_first), slopes, centre, partial, gradients[1])
        _add_rows_twice(tile, second, np.intp(in_second), slopes, centre, partial, gradients[2])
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
    n = len(weights)
    r0, r1, r2, r3 = rates
    leverage, first, last = reasons[0], reasons[1], reasons[2]
    e0 = e1 = e2 = e3 = F32(0)
    for i in range(n):
        e0, e1 = e0 + min(weights[i] * r0, _ONE), e1 + min(weights[i] * r1 * leverage[i], _ONE)
        e2 += min(weights[i] * r2 * first[i], _ONE)
        e3 += min(weights[i] * r3 * last[i], _ONE)
    c0, c1, c2, c3 = [F32(most / max(float(expected), most)) for expected in (e0, e1, e2, e3)]

    chances = np.empty(n, F32)
    for i in range(n):
        w = weights[i]
        plain = max(c0 * min(w * r0, _ONE), c1 * min(w * r1 * leverage[i], _ONE))
        sloped = max(c2 * min(w * r2 * first[i], _ONE), c3 * min(w * r3 * last[i], _ONE))
        chances[i] = max(plain, sloped) if groups[i] else _ONE

    index, keys, count = np.empty(n, np.intp), np.empty(n, F32), 0
    for i in range(n):
        draw = F32(uniform(positions[i], salt))
        if draw <= chances[i]:
            index[count], keys[count] = i, draw / chances[i] if groups[i] else F32(0)
            count += 1
    return index[:count].copy(), chances[index[:count]], keys[:count].copy()
