"""Watches the values of each feature, to tell which dtype keeps them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


class FeatureSummary:
    """The mean, spread and range of each feature so far, ignoring missing values.

    Means and spreads count each row by its weight. Sparse rows, for which `n_features` is None,
    may have too many features for that. Only their extreme values are watched, all as one feature.
    """

    def __init__(self, n_features: int | None, dtype: np.dtype[Any]) -> None:
        self._dtype, self._is_sparse = dtype, n_features is None
        n_features = 1 if n_features is None else n_features
        self._squares = np.zeros(n_features)
        self._masses = np.zeros(n_features)
        self._low = np.full(n_features, np.inf)
        self._high = np.full(n_features, -np.inf)
        self.counts = np.zeros(n_features, np.int64)
        self.n_missing = np.zeros(n_features, np.int64)
        self.means = np.zeros(n_features)
        self.rounded = np.zeros(n_features, bool)
        """Whether the dtype changes any value at all."""

    @np.errstate(over="ignore", invalid="ignore")
    def update(self, rows: Any, missing: Mask | None, weights: Any = None) -> None:
        if self._is_sparse:
            rows, weights = _extremes(rows.data, self._dtype)[:, None], None
        self._low = np.fmin(self._low, np.fmin.reduce(rows))
        self._high = np.fmax(self._high, np.fmax.reduce(rows))
        counts = np.full(rows.shape[1], len(rows))
        if missing is not None:
            counts -= missing.sum(axis=0)
            self.n_missing += len(rows) - counts
            rows = np.where(missing, 0, rows)
        if not (self.rounded.all() or np.can_cast(rows.dtype, self._dtype)):
            self.rounded |= (rows.astype(self._dtype) != rows).any(axis=0)
        if weights is None:
            masses, sums = counts, rows.sum(axis=0, dtype=np.float64)
        else:
            present = np.ones((len(rows), 1)) if missing is None else ~missing
            masses, sums = (np.einsum("i,ij->j", weights, part) for part in (present, rows))
        means = _ratio(sums, masses)
        deviations = rows - means
        if missing is not None:
            deviations[missing] = 0
        if weights is not None:
            deviations *= np.sqrt(weights)[:, None]
        self._add(counts, masses, means, np.einsum("ij,ij->j", deviations, deviations))

    @np.errstate(over="ignore", invalid="ignore")
    def absorb(self, later: "FeatureSummary") -> None:
        """Add the rows that another one watched."""
        self._low, self._high = np.fmin(self._low, later._low), np.fmax(self._high, later._high)
        self.n_missing += later.n_missing
        self.rounded |= later.rounded
        self._add(later.counts, later._masses, later.means, later._squares)

    def _add(self, counts: Any, masses: Any, means: Any, squares: Any) -> None:
        # Chan's update, since a plain sum of squares loses a small spread on a large offset.
        share, shift = _ratio(masses, self._masses + masses), means - self.means
        self._squares += squares
        self._squares += shift**2 * self._masses * share
        self.means += shift * share
        self._masses += masses
        self.counts += counts

    @np.errstate(over="ignore", invalid="ignore")
    def spoiled(self) -> Mask:
        """The features that lose their units digit, or half the digits of their spread."""
        if self._dtype.kind != "f":
            return np.zeros_like(self.rounded)
        limits = np.finfo(self._dtype)
        eps = float(limits.eps)
        peak = np.maximum(-self._low, self._high)
        if self._dtype == np.float64:
            # Parsing has rounded these already. Beyond 64 bits they are not ids or timestamps.
            return np.asarray((peak > 2 / eps) & (peak <= 2.0**64))
        spread = np.sqrt(_ratio(self._squares, self._masses))
        error = np.maximum(peak * eps, float(limits.smallest_subnormal)) / 2
        blurred = (self._low < self._high) & (error > np.sqrt(eps) * spread)
        return np.asarray(self.rounded & (blurred | (peak > 2 / eps)))


def _extremes(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The values that are too large or too small to keep their digits, and the 0 of other rows."""
    sizes, limits = np.abs(values), np.finfo(np.result_type(dtype, np.float16))
    return np.append(values[(sizes > 2 / float(limits.eps)) | (sizes < limits.tiny)], 0.0)


def _ratio(sums: NDArray[Any], masses: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(sums / np.where(masses > 0, masses, 1))


@np.errstate(over="ignore", invalid="ignore")
def misfits(rows: NDArray[Any], dtype: np.dtype[Any]) -> Mask:
    """The values that `dtype` cannot hold. Missing ones are not among them."""
    if dtype.kind == "f":
        return np.asarray(np.isinf(rows.astype(dtype)))
    return np.asarray((rows.astype(dtype) != rows) & ~np.isnan(rows))
