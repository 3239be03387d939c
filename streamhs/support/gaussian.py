"""Closed forms for normal features, and the bounds that go with sampling."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

NORMAL = NormalDist()


def normal_mass(low: float, high: float) -> float:
    return NORMAL.cdf(high) - NORMAL.cdf(low)


def dkw_width(n_rows: int, delta: float) -> float:
    """η: with probability 1 − δ, an empirical CDF of n rows is within η of the truth everywhere."""
    return math.sqrt(math.log(2 / delta) / (2 * n_rows))


def distance_from_normal(
    counts: NDArray[Any], inner_edges: NDArray[Any], mean: float, variance: float
) -> float:
    """The largest gap between a histogram's CDF and that of the normal with these moments."""
    if variance <= 0:
        return 0.5
    law = NormalDist(mean, math.sqrt(variance))
    empirical = np.cumsum(counts)[:-1] / counts.sum()
    return float(np.max(np.abs(empirical - [law.cdf(edge) for edge in inner_edges])))


def error_interval(error: float, n_rows: float, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for a share measured on n rows."""
    spread = NORMAL.inv_cdf((1 + confidence) / 2) ** 2 / n_rows
    middle = error + spread / 2
    half = math.sqrt(max(spread * error * (1 - error), 0) + spread**2 / 4)
    return max((middle - half) / (1 + spread), 0.0), min((middle + half) / (1 + spread), 1.0)


def disagreement(w: NDArray[Any], t: float, v: NDArray[Any], s: float) -> float:
    """Pr[sign(w·x + t) ≠ sign(v·x + s)] for x ~ N(0, I), by Owen's T function."""
    from scipy.special import owens_t  # Slow to import, and only evaluation needs it.

    w_norm, v_norm = float(np.linalg.norm(w)), float(np.linalg.norm(v))
    if w_norm == 0 or v_norm == 0:
        p, q = (NORMAL.cdf(b / n) if n else float(b > 0) for b, n in ((t, w_norm), (s, v_norm)))
        return p * (1 - q) + q * (1 - p)
    w, v = w / w_norm, v / v_norm
    # The formula divides by the thresholds, and is continuous at 0.
    h, k = t / w_norm or 1e-150, s / v_norm or 1e-150
    # 1 − cos θ and sin θ come from the chords, which keep their digits at tiny angles.
    chord, other = float(np.linalg.norm(w - v)), float(np.linalg.norm(w + v))
    versine, sine = chord**2 / 2, max(chord * other / 2, 1e-150)
    share = 2 * owens_t(h, (k - h + versine * h) / (h * sine))
    share += 2 * owens_t(k, (h - k + versine * k) / (k * sine))
    return float(min(max(share + ((h < 0) != (k < 0)), 0), 1))
