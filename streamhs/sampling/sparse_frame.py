"""The frame of sparse rows.

Most columns keep the user's own units, since a weighting such as TF-IDF says which of them deserve
large coefficients. Only a column that is far out of line with the rest gets a unit of its own.
The commonest columns are turned to their principal axes, and the others are only standardised.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.csr import CsrMatrix, places_of, sparse, variances
from streamhs.kernels.csr_loops import standardise
from streamhs.kernels.tiles import readable
from streamhs.model.linear import Linear
from streamhs.sampling.frame import Frame
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# A column's values may be this many times larger or smaller than the median column's.
LEEWAY = 8.0
# Fewer values than this show neither that a column is small nor how it is correlated.
FEWEST_VALUES = 8
# A measurement with more values than this gets a weaker ridge.
ENOUGH_VALUES = 64
MOST_TURNED = 256
# The frame is judged from up to this many values, each of which needs this much working memory.
SAMPLED_VALUES, BYTES_PER_VALUE = 2**20, 128


@dataclass(frozen=True)
class SparseFrame(Frame):
    turned: Array
    """The columns that `basis` is for. Each of their coordinates is one of its axes."""
    covariance: Array
    """Of those columns, in their units."""
    shares: Array
    """Of the rows that hold a value in each column."""
    row_squares: float

    @classmethod
    def of(cls, sample: Block, n_bytes: int) -> Self:
        X, d = sparse(sample.features), sample.features.shape[1]
        most = min(SAMPLED_VALUES, n_bytes // BYTES_PER_VALUE)
        X = X.cut(slice(None, None, len(X.values) // most + 1)).summed()
        n, (used, own) = X.shape[0], np.unique(X.indices, return_inverse=True)
        with np.errstate(over="ignore"):
            values = X.values.astype(float)
            counts, sums, squares = (np.bincount(own, values**power) for power in (0, 1, 2))
        if not np.isfinite(squares).all():
            raise InputError("A column of X is too large to square. Rescale it.")
        means = sums / n
        spreads = np.sqrt(variances(means, squares / n))
        is_offset = (np.abs(means) > spreads) & (spreads > 0) & ~_is_boilerplate(means)
        sizes = np.where(is_offset, spreads, np.sqrt(squares / counts))
        usual = float(np.median(sizes[own])) if len(own) else 1.0
        is_odd = (sizes > usual * LEEWAY) | ((sizes < usual / LEEWAY) & (counts >= FEWEST_VALUES))
        units = np.where(is_odd, sizes, usual)

        def of_all(of_used: Array, others: float, dtype: Any = float) -> Array:
            whole = np.full(d, others, dtype)
            whole[used] = of_used
            return whole

        common = np.sort(np.argsort(-counts, kind="stable")[:MOST_TURNED])
        common = common[counts[common] >= min(FEWEST_VALUES, n / 2)]
        # A common column in a unit of its own is a measurement and not a word. The ridge that rare
        # words need would hide its finer correlations, and its many values need less.
        units[common] /= np.where(is_odd, np.sqrt(np.maximum(counts / ENOUGH_VALUES, 1)), 1)[common]
        rows = X.renumbered(places_of(used[common], d), len(common)).to_scipy().astype(float)
        covariance = (rows.T @ rows).toarray() / n - np.outer(means[common], means[common])
        covariance /= np.outer(units[common], units[common])
        along, basis = np.linalg.eigh(covariance)
        relative = np.square(spreads / units)
        relative[common] = np.maximum(along, 0)
        # A direction that the sample lacks is like a column that it holds once.
        gains = of_all(np.maximum(relative, 1 / n) ** -0.5, n**0.5)
        # The few columns that are larger than the rest must not set the ridge for all.
        lengths = np.minimum(np.square((values - (means * is_offset)[own]) / units[own]), 4).sum()
        frame = of_all(means, 0), of_all(units, usual), basis, gains, used[common], covariance
        return cls(*frame, of_all(counts / n, 0.5 / n, "f4"), max(float(lengths) / n, 1.0))

    @cached_property
    def inverse_scale(self) -> Array:
        gains = self.gains.copy()
        gains[self.turned] = np.maximum(np.diag(self.covariance), self.shares.min()) ** -0.5
        return np.asarray(gains / self.scale)

    @property
    def squared_length(self) -> float:
        return self.row_squares

    @property
    def usual_sizes(self) -> Array:
        return np.asarray(np.maximum(self.scale, 1 / self.inverse_scale))

    def linear(self, point: Array) -> Linear:
        rows = point.reshape(-1, len(self.gains) + 1)
        coef = rows[:, :-1] * self.gains
        coef[:, self.turned] = coef[:, self.turned] @ self.basis.T
        coef /= self.scale
        return Linear(coef, rows[:, -1].copy(), self.centre)

    def point(self, linear: Linear) -> Array:
        along = linear.coef * self.scale
        along[:, self.turned] = along[:, self.turned] @ self.basis
        return self._with_offsets(along / self.gains, linear)

    def whitened(self, centred: Array) -> Array:
        along = np.divide(centred, self.scale, dtype=self.gains.dtype)
        along[..., self.turned] = along[..., self.turned] @ self.basis
        along *= self.gains
        return np.asarray(along)

    def squared_norms(self, units: Array) -> Array:
        squares = np.square(units)
        squares[self.turned] = squares[self.turned] @ np.square(self.basis)
        return np.asarray(self.gains**2 * squares)

    def in_float32(self) -> Self:
        """Sparse sums are centred afterwards, so a large mean would cancel a float32's digits."""
        means = np.square(self.centre[self.turned] / self.scale[self.turned])
        variances = np.diag(self.covariance)
        return self if (means > 1e4 * variances)[variances > 1e-12].any() else super().in_float32()

    def for_steps(self) -> Self:
        """A frame in which the rows themselves stay sparse, with every coordinate in its unit.

        Only the columns that are seldom 0, and so cost little to fill in, are centred and turned.
        """
        is_filled = self.shares[self.turned] > 1 / 2
        filled, covariance = self.turned[is_filled], self.covariance[is_filled][:, is_filled]
        centre, ones = np.zeros(len(self.centre)), np.broadcast_to(np.float32(1), self.gains.shape)
        centre[filled], basis = self.centre[filled], np.linalg.eigh(covariance)[1]
        return replace(
            self, centre=centre, basis=basis, gains=ones, turned=filled, covariance=covariance
        )

    def rows(self, X: CsrMatrix, index: Array) -> CsrMatrix:
        """Some rows in the coordinates of a frame `for_steps`. The turned columns come first."""
        return CsrMatrix(*standardise(X.arrays, readable(index), *self._for_kernel), X.shape[1])

    def with_columns(self, places: Array) -> Self:
        """For other columns, each with its place among these, or −1 if it is new."""
        rarest, is_new = self.shares.argmin(), places < 0
        sources = np.where(is_new, rarest, places)
        scale = np.where(is_new, np.median(self.scale), self.scale[sources])
        turned = places_of(places[~is_new], len(self.scale))[self.turned]
        return replace(
            self,
            centre=np.where(is_new, 0, self.centre[sources]),
            scale=scale.astype(self.scale.dtype),
            gains=self.gains[sources],
            turned=np.flatnonzero(~is_new)[turned],
            shares=self.shares[sources],
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    @cached_property
    def _for_kernel(self) -> tuple[Any, Any]:
        gains, slots = (1 / self.scale).astype("f4"), places_of(self.turned, len(self.scale))
        usual = gains[self.shares.argmin()]
        is_unusual = np.packbits((gains != usual) | (slots >= 0), bitorder="little")
        filling = slots, self.turned.astype(np.int32), self.centre[self.turned]
        return (usual, gains, is_unusual), (*filling, np.ascontiguousarray(self.basis, "f4"))


def _is_boilerplate(means: Array) -> Array:
    """Whether each column may be one of several words that all the rows share.

    In TF-IDF those have the same weight, below 1, which varies only with the row's length. Scaling
    that variation up would let a row that lacks them outweigh everything that it does say.
    """
    _, group, sizes = np.unique(means, return_inverse=True, return_counts=True)
    return np.asarray((sizes[group] > 1) & (means > 0) & (means < 1))
