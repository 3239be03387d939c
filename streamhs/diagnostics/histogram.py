"""The histogram of the scores by label."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, Job
from streamhs.kernels.counts import bins_of
from streamhs.sampling.folds import FoldModels
from streamhs.support.types import Array

R = TypeVar("R")


@dataclass(frozen=True)
class CountScores(Job[R]):
    """Counts of shape (2, len(edges) + 1), by class code and by the bin (edge k − 1, edge k]."""

    scorer: FoldModels
    edges: Array
    is_weighted: ClassVar[bool] = False
    """Whether rows count by the user's weights."""

    def map(self, block: Block) -> Array:
        bins = bins_of(self.scorer.scores(block)[0], self.edges)
        weights = block.user_weights if self.is_weighted else None
        return by_class(bins, block.codes, len(self.edges) + 1, weights)

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint(result=16 * (len(self.edges) + 1))


def by_class(bins: Array, codes: Array, n_bins: int, weights: Array | None = None) -> Array:
    return np.bincount(2 * bins + codes, weights, 2 * n_bins).reshape(n_bins, 2).T
