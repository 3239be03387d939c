"""The units that sparse columns are fitted in.

Most keep the user's own, since a weighting such as TF-IDF says which columns deserve large
coefficients. Only a column that is far out of line with the rest is rescaled, and only one that is
seldom 0 is centred, so that rows stay about as sparse as they were.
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
# The units are judged from about this many values.
SAMPLED_VALUES = 2**19


@dataclass(frozen=True)
class Units:
    usual_gain: np.float32
    gains: Array
    """(d,) float32: what each column is multiplied by."""
    centres: Array
    """(c, 2): the number and the mean of each column that is centred."""
    slots: Array
    """(d,) each column's place in `centres`, or −1."""
    is_unusual: Array
    """A bit for each column: whether it is centred or has another gain."""
    squared_length: float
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
        is_centred = np.abs(means) > spreads
        sizes = np.where(is_centred & (spreads > 0), spreads, np.sqrt(squares / counts))
        usual = float(np.median(sizes[own])) if len(own) else 1.0

        gains = np.full(d, 1 / usual, np.float32)
        is_tiny = (sizes < usual / LEEWAY) & (counts >= FEWEST_TO_ENLARGE)
        is_odd = is_tiny | (sizes > usual * LEEWAY)
        gains[used[is_odd]] = 1 / np.maximum(sizes[is_odd], 1e-38)
        centres = np.column_stack([used, means])[is_centred]
        bits = np.packbits(places_of(used[is_odd | is_centred], d) >= 0, bitorder="little")
        units = cls(np.float32(1 / usual), gains, centres, places_of(used[is_centred], d), bits, 1)
        # The few columns that are larger than the rest must not set the ridge for all.
        lengths = np.minimum(np.square(units.applied(X, np.arange(X.shape[0])).values), 4).sum(
            dtype=float
        )
        return replace(units, squared_length=max(lengths / X.shape[0], 1.0))

    def applied(self, X: CsrMatrix, rows: Array) -> CsrMatrix:
        own = self.usual_gain, self.is_unusual, self.gains, self.slots, self.centres
        starts, indices, values = X.arrays
        return CsrMatrix(*standardise(starts, indices, values, readable(rows), *own), X.shape[1])

    def standardised(self, block: Block, rows: Array | None = None) -> Block:
        """All the block's rows in these units, or those that `rows` lists."""
        rows = np.arange(block.n_rows) if rows is None else rows
        return block.take(rows, features=self.applied(sparse(block.features), rows))

    def stored(self, linear: Linear) -> Linear:
        """Scores in these units as the same scores of the stored features."""
        coef = np.multiply(linear.coef, self.gains, order="C")
        shift = coef[:, self.centres[:, 0].astype(int)] @ self.centres[:, 1]
        return Linear(coef, linear.intercept - shift, np.zeros(len(self.gains)))

    def own(self, linear: Linear) -> Linear:
        """The reverse of `stored`."""
        shift = linear.coef[:, self.centres[:, 0].astype(int)] @ self.centres[:, 1]
        return Linear(linear.coef / self.gains, linear.intercept + shift, np.zeros(len(self.gains)))
