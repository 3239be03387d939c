"""Counts of the rows by label and by prediction, for any number of classes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, Job, added
from streamhs.kernels.matrix import FEWEST_PRODUCT_ROWS, tile_bytes
from streamhs.model.linear import predicted_codes
from streamhs.sampling.folds import FoldModels
from streamhs.support.types import Array

TOP = 5
BYTES_PER_PAIR = 12


class Confusion(NamedTuple):
    """Rows count by the user's weights."""

    labelled: Array
    predicted: Array
    right: Array
    """Like the two above, one total for each class."""
    within_top: float
    """The rows whose label is among the best `TOP` classes."""
    mistakes: Any
    """A sparse (label, prediction) table of the wrong rows. It may lack its smallest counts."""
    is_whole: bool

    @classmethod
    def of_table(cls, table: Array) -> "Confusion":
        from scipy.sparse import csr_array

        totals = table.sum(axis=1), table.sum(axis=0), np.diag(table)
        return cls(*totals, table.sum(), csr_array(table - np.diag(totals[2])), True)


@dataclass(frozen=True)
class CountConfusion(Job[Confusion]):
    scorer: FoldModels
    most_pairs: int
    """Beyond this many pairs of classes, the rarest are forgotten."""

    def map(self, block: Block) -> Confusion:
        from scipy.sparse import csr_array  # Slow to import, and fitting does not need it.

        codes, k = block.codes, self.scorer.n_scores
        weights = np.ones(block.n_rows, int) if block.user_weights is None else block.user_weights
        predictions, ahead = np.empty((2, block.n_rows), np.int32)
        for rows, scores in self.scorer.score_tiles(block):
            predictions[rows] = predicted_codes(scores)
            # A tie counts against the label, so a model without an opinion gains nothing.
            own = np.take_along_axis(scores, codes[None, rows].astype(np.intp), 0)
            ahead[rows] = np.count_nonzero(scores >= own, axis=0) - 1
        is_wrong = predictions != codes

        def by_class(classes: Array, counted: Array) -> Array:
            return np.bincount(classes, counted, k).astype(weights.dtype)

        pairs = codes[is_wrong].astype(np.int32), predictions[is_wrong]
        return Confusion(
            by_class(codes, weights),
            by_class(predictions, weights),
            by_class(codes, weights * ~is_wrong),
            weights[(ahead < TOP) | ~is_wrong].sum(),
            csr_array((weights[is_wrong], pairs), (k, k)),
            True,
        )

    def combine(self, earlier: Confusion, later: Confusion) -> Confusion:
        totals = added(earlier, later)._replace(is_whole=earlier.is_whole and later.is_whole)
        if (mistakes := totals.mistakes).nnz <= self.most_pairs:
            return totals
        mistakes.data[np.argsort(-mistakes.data, kind="stable")[self.most_pairs // 2 :]] = 0
        mistakes.eliminate_zeros()
        return totals._replace(is_whole=False)

    def footprint(self, block_rows: int) -> Footprint:
        k, d = self.scorer.linears[0].coef.shape
        result = BYTES_PER_PAIR * self.most_pairs + 32 * k
        return Footprint(result, max(3 * result, tile_bytes(k, min(d, FEWEST_PRODUCT_ROWS), 8)))
