"""Coordinates in which the features have mean 0 and covariance I.

The rows are never rewritten. A solver holds a point (u, t) in these coordinates; the transform
turns it into weights for the stored features, and turns their gradient back.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.tiles import working_dtype
from streamhs.model.fitted import Halfspace
from streamhs.support.errors import InputError
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

# Wider data is standardised, and whitened only in its strongest directions.
FULL_WHITENING_LIMIT = 1024
STRONG_DIRECTIONS = 32
# Matrices of d × d numbers alive at once, counting the workspace of the eigensolver.
SQUARE_MATRICES = 7
# The covariance costs rows × d². This keeps it to a fraction of a second.
COVARIANCE_WORK = 2**32
SLICE_BYTES = 2 * MIB


@dataclass(frozen=True)
class Whitening:
    """Standardised weights are basis·(gains·u), plus the rest of u where the basis is partial.

    With k < d basis vectors, u has k + d entries: k along the basis, and d for all that is
    orthogonal to it. Either way, `gains`² is the curvature of a ridge on standardised weights.
    """

    centre: Array
    """In the precision that the kernels work in."""
    scale: Array
    basis: Array
    gains: Array

    @classmethod
    def of(cls, sample: Block, matrix_bytes: int, seed: int) -> Self:
        d = sample.features.shape[1]
        is_full = d <= FULL_WHITENING_LIMIT and full_whitening_bytes(d) <= matrix_bytes
        rows = affordable_rows(d)
        X = sample.features[:: -(-sample.n_rows // rows)]
        share = sample.row_weights[:: -(-sample.n_rows // rows)] * _outlier_discount(X)
        share /= share.sum()
        mean, scale = _mean_and_scale(X, share)

        def slices() -> Iterator[Array]:
            for part, rows in _slices(X):
                rows -= mean
                rows /= scale
                rows *= np.sqrt(share[part, None])
                yield rows

        if is_full:
            variances, basis = np.linalg.eigh(sum(Z.T @ Z for Z in slices()))
        else:
            basis = np.random.default_rng(seed).standard_normal((d, min(STRONG_DIRECTIONS, d - 1)))
            for _ in range(2):  # Subspace iteration, which never forms a d × d matrix.
                basis = np.linalg.qr(sum(Z.T @ (Z @ basis) for Z in slices()))[0]
            variances, turn = np.linalg.eigh(sum((P := Z @ basis).T @ P for Z in slices()))
            basis = basis @ turn
            rest = max((d - variances.sum()) / (d - len(variances)), 0.01)
            variances = np.append(np.maximum(variances, rest), np.full(d, rest))
        # Below this a direction holds only rounding, which must not be blown up to variance 1.
        is_real = variances > variances.max() * (1e-14 if X.dtype == np.float64 else 1e-12)
        gains = np.where(is_real, variances, 1.0) ** -0.5
        return cls(mean.astype(working_dtype(X.dtype)), scale, basis, gains)

    @classmethod
    def identity(cls, sample: Block, centred: bool = False) -> Self:
        """Leave the features as they are. If `centred`, move and scale all of them alike."""
        d = sample.features.shape[1]
        mean, scale = np.zeros(d), np.ones(d)
        if centred:
            mean, scale = _mean_and_scale(
                sample.features, np.full(sample.n_rows, 1 / sample.n_rows)
            )
        centre = mean.astype(working_dtype(sample.features.dtype))
        return cls(centre, np.full(d, scale.max()), np.empty((d, 0)), np.ones(d))

    @property
    def is_full(self) -> bool:
        return bool(self.basis.shape[0] == self.basis.shape[1])

    def origin(self) -> Array:
        return np.zeros(len(self.gains) + 1)

    def halfspace(self, point: Array) -> Halfspace:
        """The halfspace u·z + t of the point (u, t), where z is a whitened row."""
        stretched, k = self.gains * point[:-1], self.basis.shape[1]
        weights = self.basis @ stretched[:k]
        if not self.is_full:
            weights += self._beside_basis(stretched[k:])
        return Halfspace(weights / self.scale, float(point[-1]), self.centre)

    def whitened(self, centred: Array) -> Array:
        """Rows x − centre in these coordinates. A gradient in the weights transforms alike."""
        standardised = centred / self.scale
        along = standardised @ self.basis
        if not self.is_full:
            along = np.concatenate([along, standardised - along @ self.basis.T], axis=-1)
        return np.asarray(along * self.gains)

    def whitened_slices(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Stored rows in these coordinates, a few at a time."""
        return ((part, self.whitened(rows - self.centre)) for part, rows in _slices(X))

    def squared_norms(self, units: Array) -> Array:
        """‖units·(standardised weights)‖² for a unit step along each coordinate of u."""
        along = np.einsum("j,jk,jk->k", units**2, self.basis, self.basis)
        return np.asarray(self.gains**2 * (along if self.is_full else np.append(along, units**2)))

    def _beside_basis(self, vector: Array) -> Array:
        return np.asarray(vector - self.basis @ (vector @ self.basis))


def full_whitening_bytes(n_features: int) -> int:
    return SQUARE_MATRICES * 8 * n_features**2


def affordable_rows(n_features: int) -> int:
    """How many rows to estimate a covariance from."""
    return max(COVARIANCE_WORK // n_features**2, 8 * min(n_features, FULL_WHITENING_LIMIT))


def _slices(X: Array) -> Iterator[tuple[slice, Array]]:
    """Float64 copies of a few rows at a time."""
    step = max(SLICE_BYTES // (8 * X.shape[1]), 1)
    for start in range(0, len(X), step):
        yield slice(start, start + step), X[start : start + step].astype(np.float64)


def _mean_and_scale(X: Array, share: Array) -> tuple[Array, Array]:
    # Measuring from one row keeps a constant column at exactly 0, and a large mean out of the sums.
    anchor = X[share.argmax()].astype(np.float64)
    first, second = np.zeros((2, X.shape[1]))
    with np.errstate(over="ignore", invalid="ignore"):
        for part, rows in _slices(X):
            rows -= anchor
            first += share[part] @ rows
            second += share[part] @ np.square(rows, out=rows)
        scale = np.sqrt(np.maximum(second - first**2, 0))
    if not np.isfinite(scale).all():
        column = np.isfinite(scale).argmin()
        raise InputError(f"Column {column} of X is too large to square. Rescale it.")
    return anchor + first, np.where(scale > 0, scale, np.maximum(np.abs(anchor), 1))


def _outlier_discount(X: Array) -> Array:
    """Weights that keep a few wild rows from setting the scale for all the others."""
    few = X[:: -(-X.size // 2**18)].astype(np.float64)
    low, middle, high = np.quantile(few, [0.05, 0.5, 0.95], axis=0)
    # A column that is nearly always one value has no spread to be wild against.
    spread = np.where(high > low, high - low, np.inf)
    distance = np.empty(len(X))
    with np.errstate(over="ignore"):
        for part, rows in _slices(X):
            rows -= middle
            rows /= spread
            distance[part] = np.einsum("ij,ij->i", rows, rows)
    limit = 8 * np.quantile(distance, 0.9, method="lower") or np.inf
    return np.divide(limit, distance, out=np.ones(len(X)), where=distance > limit)
