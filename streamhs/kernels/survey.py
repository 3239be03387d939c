"""The two things that the default solver asks of a full pass, beside gradients."""

import numpy as np

from streamhs.kernels.compiler import kernel
from streamhs.kernels.draws import Lottery, wins
from streamhs.kernels.tiles import TILE_ROWS, readable, score_tile, tile_rows
from streamhs.support.types import Array

# Rows are held out in fours, which is how many are scored at once.
HELD_OUT_RUN = 4


def rows_within(
    X: Array, centre: Array, weights: Array, offset: float, radius: float
) -> tuple[Array, Array, float]:
    """The indexes of the rows with |score| < radius, those distances, and the sum of all."""
    real = centre.dtype.type
    return _rows_within(readable(X), centre, weights.astype(real), real(offset), real(radius))


def held_out_scores(
    X: Array, first: int, draw: Lottery, centre: Array, weights: Array, offsets: Array
) -> tuple[Array, Array]:
    """The indexes of the held-out rows, and their (k, n) scores. Row 0 is at position `first`."""
    real = centre.dtype.type
    return _held_out_scores(
        readable(X), int(first), draw, centre, weights.astype(real), offsets.astype(real)
    )


@kernel
def _rows_within(
    X: Array, centre: Array, weights: Array, offset: float, radius: float
) -> tuple[Array, Array, float]:
    rows, distances = np.empty(len(X) + 1, np.intp), np.empty(len(X) + 1, centre.dtype)
    scores = np.empty(TILE_ROWS, centre.dtype)
    count, total = np.uintp(0), 0.0
    for start in range(0, len(X), tile_rows(X)):
        stop = min(start + tile_rows(X), len(X))
        score_tile(X, start, stop, centre, weights, offset, scores)
        for i in range(stop - start):
            rows[count], distances[count] = start + i, abs(scores[i])
            count += np.uintp(abs(scores[i]) < radius)
            total += abs(scores[i])
    return rows[: np.intp(count)].copy(), distances[: np.intp(count)].copy(), total


@kernel
def _held_out_scores(
    X: Array, first: int, draw: Lottery, centre: Array, weights: Array, offsets: Array
) -> tuple[Array, Array]:
    runs = np.empty(len(X) // HELD_OUT_RUN + 2, np.intp)
    found = 0
    for start in range(-(first % HELD_OUT_RUN), len(X), HELD_OUT_RUN):
        if wins((first + start) // HELD_OUT_RUN, draw):
            runs[found] = start
            found += 1

    rows = np.empty(found * HELD_OUT_RUN, np.intp)
    scores = np.empty((len(offsets), len(rows)), centre.dtype)
    count = 0
    for run in runs[:found]:
        start, stop = max(run, 0), min(run + HELD_OUT_RUN, len(X))
        for k in range(len(offsets)):
            score_tile(X, start, stop, centre, weights[k], offsets[k], scores[k, count:])
        for row in range(start, stop):
            rows[count] = row
            count += 1
    return rows[:count], scores[:, :count]
