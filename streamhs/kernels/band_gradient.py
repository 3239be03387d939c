"""One round of OPGD on one block: the band gradient and the DKW band counts."""

import numpy as np

from streamhs.kernels.compiler import kernel
from streamhs.kernels.tiles import TILE_ROWS, add_rows, readable, score_tile, tile_rows
from streamhs.support.types import Array

# The histogram of w·x has this many equal bins on ±REACH; the outer two also take the tails.
BINS = 256
REACH = 8.0


def band_sums(
    X: Array, codes: Array, centre: Array, coef: Array, threshold: float, low: float, high: float
) -> tuple[Array, int, int, Array, Array]:
    """Sums over rows with p = coef·(x − centre), and y = ±1 for codes 1 and 0.

    Returns
        Σ y·(x − centre) over the band low ≤ p ≤ high, of shape (d,);
        the number of rows in the band;
        the number of rows where sign(p + threshold) is not y;
        the histogram of p by code, of shape (2, BINS);
        (Σ p, Σ p²), which are not finite if any value in X is not.
    """
    real = centre.dtype.type
    return _band_sums(
        readable(X),
        readable(codes),
        centre,
        coef.astype(real),
        *map(real, (threshold, low, high)),
    )


@kernel
def _band_sums(
    X: Array, codes: Array, centre: Array, coef: Array, threshold: float, low: float, high: float
) -> tuple[Array, int, int, Array, Array]:
    real = centre.dtype.type
    pull, moments, histogram = np.zeros(X.shape[1]), np.zeros(2), np.zeros(2 * BINS, np.int64)
    in_band = errors = 0
    partial = np.zeros_like(centre)
    p, signs = np.empty(TILE_ROWS, real), np.empty(TILE_ROWS, real)
    cells, inside = np.empty(TILE_ROWS, np.uint32), np.empty(TILE_ROWS, np.uint32)
    rows = np.empty(TILE_ROWS, np.intp)

    for start in range(0, len(X), tile_rows(X)):
        labels = codes[start : start + tile_rows(X)]
        score_tile(X, start, start + len(labels), centre, coef, real(0), p)

        first = second = real(0)
        for i in range(len(labels)):  # Vectorised.
            first += p[i]
            second += p[i] * p[i]
            errors += (p[i] > -threshold) != (labels[i] != 0)
            position = p[i] * real(BINS / (2 * REACH)) + real(BINS / 2)
            position = position if position > real(0) else real(0)  # NaN lands here too.
            position = position if position < real(BINS - 1) else real(BINS - 1)
            cells[i] = np.int32(position) + np.int32(labels[i]) * np.int32(BINS)
            inside[i] = (p[i] >= low) & (p[i] <= high)
        moments[0] += first
        moments[1] += second

        count = np.uintp(0)
        for i in range(len(labels)):  # No branch: half the rows may be in the band.
            histogram[cells[i]] += 1
            rows[count] = start + i
            count += inside[i]
        taken = int(np.intp(count))
        for k in range(taken):
            signs[k] = 2 * codes[np.uintp(rows[k])] - 1
        add_rows(X, rows, signs, taken, centre, partial, pull)
        in_band += taken
    return pull, in_band, errors, histogram.reshape(2, BINS), moments
