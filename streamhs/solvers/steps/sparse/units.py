"""The units that sparse columns are fitted in.

Most keep the user's own, since a weighting such as TF-IDF says which columns deserve large
coefficients. Only a column that is far out of line with the rest is rescaled.

Steps that are scaled column by column crawl where columns are correlated. So the columns that are
seldom 0, which can be filled in at little cost, are centred and turned to their principal axes.
Neither changes what the ridge asks of a model.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.csr import CsrMatrix, places_of, sparse, variances
from streamhs.kernels.csr_loops import standardise
from streamhs.kernels.tiles import readable
from streamhs.model.linear import Linear
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# A column's values may be this many times larger or smaller than the median column's.
LEEWAY = 8.0
# One or two small values may be chance, and the column's others would then be blown up.
FEWEST_TO_ENLARGE = 8
# Turning a row costs the square of this many columns, so any more are only centred.
MOST_TURNED = 512
# The units are judged from about this many values.
SAMPLED_VALUES = 2**19


@dataclass(frozen=True)
class Units:
    usual_gain: np.float32
    gains: Array
    """(d,) float32: what each column is multiplied by."""
    is_unusual: Array
    """A bit for each column: whether it is filled in or has another gain."""
    slots: Array
    """(d,) each column's place in `filled`, or −1."""
    filled: Array
    means: Array
    """Of the filled columns, as they are stored."""
    axes: Array
    """A float32 rotation of the first filled columns, with an axis in each of its own columns."""
    squared_length: float = 1.0
    """Of a typical row, in these units."""

    @classmethod
    def of(cls, sample: Block) -> Self:
        X, d = sparse(sample.features), sample.features.shape[1]
        X = X.cut(slice(None, None, len(X.values) // SAMPLED_VALUES + 1)).summed()
        used, own = np.unique(X.indices, return_inverse=True)
        with np.errstate(over="ignore"):
            values = X.values.astype(float)
            counts, sums, squares = (np.bincount(own, values**power) for power in (0, 1, 2))
        if not np.isfinite(squares).all():
            raise InputError("A column of X is too large to square. Rescale it.")
        means = sums / X.shape[0]
        spreads = np.sqrt(variances(means, squares / X.shape[0]))
        is_offset = (np.abs(means) > spreads) & (spreads > 0) & ~_is_boilerplate(means)
        sizes = np.where(is_offset, spreads, np.sqrt(squares / counts))
        usual = float(np.median(sizes[own])) if len(own) else 1.0

        gains = np.full(d, 1 / usual, np.float32)
        is_tiny = (sizes < usual / LEEWAY) & (counts >= FEWEST_TO_ENLARGE)
        is_odd = is_tiny | (sizes > usual * LEEWAY)
        gains[used[is_odd]] = 1 / np.maximum(sizes[is_odd], 1e-38)
        is_filled = counts > X.shape[0] / 2
        bits = np.packbits(places_of(used[is_odd | is_filled], d) >= 0, bitorder="little")
        filled = used[is_filled].astype(np.int32), means[is_filled]
        unturned = np.empty((0, 0), np.float32)
        units = cls(np.float32(1 / usual), gains, bits, places_of(filled[0], d), *filled, unturned)
        return units._turned_for(X)

    def _turned_for(self, X: CsrMatrix) -> Self:
        rows, count = self.applied(X, np.arange(X.shape[0])), min(len(self.filled), MOST_TURNED)
        dense = rows.values[rows.starts[:-1, None] + np.arange(count)].astype(float)
        axes = np.ascontiguousarray(np.linalg.eigh(dense.T @ dense)[1], np.float32)
        # The few columns that are larger than the rest must not set the ridge for all.
        lengths = np.minimum(np.square(rows.values), 4).sum(dtype=float)
        return replace(self, axes=axes, squared_length=max(lengths / X.shape[0], 1.0))

    def applied(self, X: CsrMatrix, rows: Array) -> CsrMatrix:
        gains = self.usual_gain, self.gains, self.is_unusual
        filling = self.slots, self.filled, self.means, self.axes
        return CsrMatrix(*standardise(X.arrays, readable(rows), gains, filling), X.shape[1])

    def standardised(self, block: Block, rows: Array | None = None) -> Block:
        """All the block's rows in these units, or those that `rows` lists."""
        rows = np.arange(block.n_rows) if rows is None else rows
        return block.take(rows, features=self.applied(sparse(block.features), rows))

    def stored(self, linear: Linear) -> Linear:
        """Scores in these units as the same scores of the stored features."""
        coef, turned = np.array(linear.coef, float, order="C"), self.filled[: len(self.axes)]
        coef[:, turned] = coef[:, turned] @ self.axes.T
        coef *= self.gains
        shift = coef[:, self.filled] @ self.means
        return Linear(coef, linear.intercept - shift, np.zeros(len(self.gains)))

    def own(self, linear: Linear) -> Linear:
        """The reverse of `stored`."""
        coef, turned = linear.coef / self.gains, self.filled[: len(self.axes)]
        coef[:, turned] = coef[:, turned] @ self.axes
        shift = linear.coef[:, self.filled] @ self.means
        return Linear(coef, linear.intercept + shift, np.zeros(len(self.gains)))


def _is_boilerplate(means: Array) -> Array:
    """Whether each column may be one of several words that all the rows share.

    In TF-IDF those have the same weight, below 1, which varies only with the row's length. Scaling
    that variation up would let a row that lacks them outweigh everything that it does say.
    """
    _, group, sizes = np.unique(means, return_inverse=True, return_counts=True)
    return np.asarray((sizes[group] > 1) & (means > 0) & (means < 1))
