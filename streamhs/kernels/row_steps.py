"""A step for each sparse row, which touches only that row's columns.

Every coefficient has a mean and a variance, as in assumed density filtering. A row moves each mean
in proportion to its variance, and then lowers the variance. So a rare column takes long steps and
a common one short ones, and the first variance is one over the ridge.

A row's slope is the logistic one times p^q, so one that is badly contradicted counts for little.
"""

from typing import Any

import numpy as np

from streamhs.kernels.compiler import inlined, kernel
from streamhs.kernels.csr_loops import entries
from streamhs.kernels.losses import EXPONENT_LIMIT, fast_exp
from streamhs.kernels.simd import LANES, load, prefetch, spread, store
from streamhs.support.types import Array

MEAN, VARIANCE = 0, 1
# Early rows were met by a poor model, so variances fall more slowly than their curvature says.
CURVATURE_SHARE = 0.5


@inlined
def _certainty(variance: float) -> float:
    """σ(score), averaged over a normal score of this variance, is about σ(certainty·score)."""
    return float(1 / np.sqrt(1 + np.pi / 8 * variance))


@inlined
def _repeated(weight: float, curvature: float, variance: float) -> float:
    """The slope of a row that counts `weight` times. Each time leaves less for the next to gain."""
    return weight / (1 + max(weight - 1, 0.0) * max(curvature * variance, min(variance, 1.0) / 16))


@kernel
def step_one_score(
    starts: Array,
    indices: Array,
    values: Array,
    codes: Array,
    weights: Array,
    order: Array,
    shifts: Array,
    state: Array,
    q: float,
) -> None:
    """`state` is (d + 1, 2, 1), with the offset last. Codes and weights follow `order`."""
    table = state.reshape(-1, 2)
    for turn, i in enumerate(order):
        for p in entries(starts, order[min(turn + 1, len(order) - 1)]):
            prefetch(state, 2 * np.intp(indices[p]))
        score, variance = table[-1, MEAN], table[-1, VARIANCE]
        for p in entries(starts, i):
            j, x = np.uint32(indices[p]), np.float32(values[p])
            score += table[j, MEAN] * x
            variance += table[j, VARIANCE] * x * x
        sign, certainty = 2.0 * codes[turn] - 1, _certainty(variance)
        margin = sign * (certainty * score + shifts[0])
        share = 1 / (1 + fast_exp(min(max(-margin, -EXPONENT_LIMIT), EXPONENT_LIMIT)))
        trust = share**q if q else 1.0
        curvature = trust * certainty**2 * share * (1 - share)
        slope = (
            trust * certainty * sign * (1 - share) * _repeated(weights[turn], curvature, variance)
        )
        step, gain = np.float32(slope), np.float32(CURVATURE_SHARE * weights[turn] * curvature)
        for p in entries(starts, i):
            j, x = np.uint32(indices[p]), np.float32(values[p])
            covariance = table[j, VARIANCE] * x
            table[j, MEAN] += covariance * step
            table[j, VARIANCE] /= np.float32(1) + covariance * x * gain
        table[-1, MEAN] += table[-1, VARIANCE] * step
        table[-1, VARIANCE] /= 1 + table[-1, VARIANCE] * gain


@kernel
def step_many_scores(
    starts: Array,
    indices: Array,
    values: Array,
    codes: Array,
    weights: Array,
    order: Array,
    shifts: Array,
    state: Array,
    q: float,
) -> None:
    """The same for k scores, each weighed against the best. `state` is padded to whole vectors."""
    k, width, last = len(shifts), state.shape[2], len(state) - 1
    scores, variances = np.empty(width, np.float32), np.empty(width, np.float32)
    steps, gains = np.zeros(width, np.float32), np.zeros(width, np.float32)
    shares, certainties = np.empty(k), np.empty(k)
    for turn, i in enumerate(order):
        for c in range(0, width, LANES):
            score = load(state, 2 * width * last + c)
            variance = load(state, 2 * width * last + width + c)
            for p in entries(starts, i):
                place, x = 2 * width * indices[p] + c, spread(np.float32(values[p]))
                score = score + load(state, place) * x
                variance = variance + load(state, place + width) * x * x
            store(scores, c, score)
            store(variances, c, variance)
        for c in range(k):
            scores[c] += shifts[c]
        best = 0
        for c in range(k):
            best = c if scores[c] > scores[best] else best
        total, top, top_variance = 0.0, scores[best], variances[best]
        for c in range(k):
            certainties[c] = _certainty(variances[c] + top_variance)
            shares[c] = fast_exp(max(certainties[c] * (scores[c] - top), -EXPONENT_LIMIT))
            total += shares[c]
        label, weight = np.intp(codes[turn]), weights[turn]
        trust = (shares[label] / total) ** q if q else 1.0
        for c in range(k):
            share = shares[c] / total
            curvature = trust * certainties[c] ** 2 * share * (1 - share)
            slope = trust * certainties[c] * ((c == label) - share)
            steps[c] = slope * _repeated(weight, curvature, variances[c])
            gains[c] = CURVATURE_SHARE * weight * curvature
        for c in range(0, width, LANES):
            step, gain = load(steps, c), load(gains, c)
            for p in entries(starts, i):
                _move(state, 2 * width * indices[p] + c, width, np.float32(values[p]), step, gain)
            _move(state, 2 * width * last + c, width, np.float32(1), step, gain)


@inlined
def _move(state: Array, place: int, width: int, x: np.float32, step: Any, gain: Any) -> None:
    variance = load(state, place + width)
    covariance = variance * spread(x)
    store(state, place, load(state, place) + covariance * step)
    store(state, place + width, variance / (spread(np.float32(1)) + covariance * spread(x) * gain))


@kernel
def add_ridge(state: Array, ridge: float) -> None:
    """Add to each coefficient's precision, as evidence that it is 0. The offsets have no ridge."""
    for j in range(len(state) - 1):
        for c in range(state.shape[2]):
            kept = 1 / (1 + ridge * state[j, VARIANCE, c])
            state[j, MEAN, c] *= kept
            state[j, VARIANCE, c] *= kept


@kernel
def lane_sums(before: Array, after: Array, splits: Array) -> None:
    """Turn a lane's table into what it adds to the wave's: precision × its move, and precision.

    The lane began with `splits` times each column's variance in `before`.
    """
    for j in range(len(after)):
        for c in range(after.shape[2]):
            precision = np.float32(1) / after[j, VARIANCE, c]
            after[j, MEAN, c] = precision * (after[j, MEAN, c] - before[j, MEAN, c])
            after[j, VARIANCE, c] = precision - np.float32(1) / (splits[j] * before[j, VARIANCE, c])


@kernel
def merged_table(before: Array, sums: Array) -> Array:
    """The table after a wave, from the total of its lanes' `lane_sums`."""
    after = np.empty_like(before)
    for j in range(len(after)):
        for c in range(after.shape[2]):
            gained = max(sums[j, VARIANCE, c], np.float32(0))
            variance = before[j, VARIANCE, c] / (np.float32(1) + gained * before[j, VARIANCE, c])
            after[j, MEAN, c] = before[j, MEAN, c] + variance * sums[j, MEAN, c]
            after[j, VARIANCE, c] = variance
    return after


def table_width(n_scores: int) -> int:
    return 1 if n_scores == 1 else -(-n_scores // LANES) * LANES
