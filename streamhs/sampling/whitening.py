"""The frame of dense rows: coordinates in which the features have mean 0 and covariance I."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.model.linear import Linear
from streamhs.sampling.frame import Frame
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# Wider data is standardised, and whitened only in its strongest directions.
FULL_WHITENING_LIMIT = 1024
STRONG_DIRECTIONS = 32
# Matrices of d × d numbers alive at once, counting the workspace of the eigensolver.
SQUARE_MATRICES = 7
# The covariance costs rows × d². This keeps it to a fraction of a second.
COVARIANCE_WORK = 2**32


@dataclass(frozen=True)
class Whitening(Frame):
    """Standardised coefficients are basis·(gains·u), plus the rest of u where the basis is partial.

    With b < d basis vectors, u has b + d entries: b along the basis, and d for all that is
    orthogonal to it. Either way, `gains`² is the curvature of a ridge on those coefficients.
    """

    is_constant: Array | bool = False
    """The columns that had one value in the sample, so that their scale is only a stand-in."""

    @classmethod
    def of(
        cls,
        sample: Block,
        matrix_bytes: int,
        seed: int,
        shrinks: bool = False,
        is_mapped: bool = False,
    ) -> Self:
        """If it `shrinks`, a covariance from under 2d rows, being mostly noise, is mixed with I."""
        if isinstance(sample.features, CsrMatrix):
            return cls.by_column(sample.features, sample.weights)
        d = sample.features.shape[1]
        is_full = d <= FULL_WHITENING_LIMIT and full_whitening_bytes(d) <= matrix_bytes
        sample = covariance_rows(sample)
        X = sample.features
        # Mapped features are bounded. A bump is nearly always near 0, and is not wild elsewhere.
        share = sample.weights * (np.ones(X.shape[0]) if is_mapped else _outlier_discount(X))
        share /= share.sum()
        mean, scale, is_constant = _mean_and_scale(X, share)

        def slices() -> Iterator[Array]:
            for part, rows in X.slices():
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
        if shrinks:
            variances += max(1 - sample.n_rows / (2 * d), 0) * (1 - variances)
        # Below this a direction holds only rounding, which must not be blown up to variance 1.
        is_real = variances > variances.max() * (1e-14 if X.dtype == np.float64 else 1e-12)
        gains = np.where(is_real, variances, 1.0) ** -0.5
        return cls(mean.astype(X.precision), scale, basis, gains, is_constant)

    @classmethod
    def by_column(cls, X: CsrMatrix, weights: Array) -> Self:
        """Only standardise: turning sparse columns toward each other would fill them in."""
        mean, scale, _ = _mean_and_scale(X, weights / weights.sum(dtype=float))
        # A column that the sample lacks is like one that it holds once.
        usual = np.median(np.abs(X.values[: 2**16])) if len(X.values) else 0.0
        scale[~X.used_columns()] = (usual or 1.0) / np.sqrt(X.shape[0])
        return cls(mean, scale, np.empty((len(mean), 0)), np.ones(len(mean)))

    @classmethod
    def identity(cls, sample: Block, centred: bool = False) -> Self:
        """Leave the features as they are. If `centred`, move and scale all of them alike."""
        d = sample.features.shape[1]
        mean, scale = np.zeros(d), np.ones(d)
        if centred:
            mean, scale, _ = _mean_and_scale(
                sample.features, np.full(sample.n_rows, 1 / sample.n_rows)
            )
        centre = mean.astype(sample.features.precision)
        return cls(centre, np.full(d, scale.max()), np.empty((d, 0)), np.ones(d))

    def widened(self, rows: Block) -> Self:
        if not np.any(self.is_constant):
            return self
        shares = rows.weights / rows.weights.sum(dtype=float)
        _, scale, is_constant = _mean_and_scale(rows.features, shares)
        scale = np.where(self.is_constant & ~is_constant, scale, self.scale)
        return replace(
            self, scale=scale.astype(self.scale.dtype), is_constant=self.is_constant & is_constant
        )

    @property
    def is_full(self) -> bool:
        return bool(self.basis.shape[0] == self.basis.shape[1])

    @property
    def inverse_scale(self) -> Array:
        """It is huge for the constant columns, so that any other value there stands out."""
        huge = float(np.finfo(self.centre.dtype).max) ** 0.75
        return np.asarray(np.minimum(1 / self.scale + huge * self.is_constant, huge))

    @property
    def squared_length(self) -> float:
        return len(self.scale)

    @property
    def usual_sizes(self) -> Array:
        return np.asarray(1 / self.inverse_scale)

    def linear(self, point: Array) -> Linear:
        rows, size = point.reshape(-1, len(self.gains) + 1), self.basis.shape[1]
        stretched = self.gains * rows[:, :-1]
        coef = stretched[:, :size] @ self.basis.T
        if not self.is_full:
            coef += self._beside_basis(stretched[:, size:])
        return Linear(coef / self.scale, rows[:, -1].copy(), self.centre)

    def point(self, linear: Linear) -> Array:
        standardised = linear.coef * self.scale
        along = standardised @ self.basis
        if not self.is_full:
            along = np.hstack([along, self._beside_basis(standardised)])
        return self._with_offsets(along / self.gains, linear)

    def whitened(self, centred: Array) -> Array:
        standardised = centred / self.scale
        along = standardised @ self.basis
        if not self.is_full:
            along = np.concatenate([along, standardised - along @ self.basis.T], axis=-1)
        return np.asarray(along * self.gains)

    def whitened_slices(self, X: Matrix) -> Iterator[tuple[slice, Array]]:
        """Stored rows in these coordinates, a few at a time."""
        return ((part, self.whitened(rows - self.centre)) for part, rows in X.slices())

    def squared_norms(self, units: Array) -> Array:
        along = np.einsum("j,jk,jk->k", units**2, self.basis, self.basis)
        return np.asarray(self.gains**2 * (along if self.is_full else np.append(along, units**2)))

    def _beside_basis(self, vectors: Array) -> Array:
        return np.asarray(vectors - vectors @ self.basis @ self.basis.T)


def full_whitening_bytes(n_features: int) -> int:
    return SQUARE_MATRICES * 8 * n_features**2


def covariance_rows(sample: Block) -> Block:
    """The rows of a sample that its covariance is estimated from."""
    return sample.cut(
        slice(None, None, -(-sample.n_rows // affordable_rows(sample.features.shape[1])))
    )


def affordable_rows(n_features: int) -> int:
    """How many rows to estimate a covariance from."""
    return max(COVARIANCE_WORK // n_features**2, 8 * min(n_features, FULL_WHITENING_LIMIT))


def _mean_and_scale(X: Matrix, shares: Array) -> tuple[Array, Array, Array]:
    """Also gives a mask of the constant columns."""
    mean, variance = X.column_moments(shares)
    if not np.isfinite(variance).all():
        column = np.isfinite(variance).argmin()
        raise InputError(f"Column {column} of X is too large to square. Rescale it.")
    return (
        mean,
        np.where(variance > 0, np.sqrt(variance), np.maximum(np.abs(mean), 1)),
        variance == 0,
    )


def _outlier_discount(X: Matrix) -> Array:
    """Weights that keep a few wild rows from setting the scale for all the others."""
    few = np.sort(X.thinned(2**18), axis=0)  # Quantiles are found far faster after NumPy's sort.
    low, middle, high = np.quantile(few, [0.05, 0.5, 0.95], axis=0)
    # A column that is nearly always one value has no spread to be wild against.
    spread = np.where(high > low, high - low, np.inf)
    distance = np.empty(X.shape[0])
    with np.errstate(over="ignore"):
        for part, rows in X.slices():
            rows -= middle
            rows /= spread
            distance[part] = np.einsum("ij,ij->i", rows, rows)
    limit = 8 * np.quantile(distance, 0.9, method="lower") or np.inf
    return np.divide(limit, distance, out=np.ones(X.shape[0]), where=distance > limit)
