"""The DKW test of whether w·x and the standardised columns are normal."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.diagnostics.study import Study
from streamhs.engine.job import Footprint, Job, added
from streamhs.kernels.counts import COLUMN_BINS, COLUMN_REACH, column_counts
from streamhs.kernels.matrix import finite
from streamhs.model.linear import Linear
from streamhs.solvers.opgd import NORMALITY_EFFECT
from streamhs.support.gaussian import distance_from_normal, dkw_width
from streamhs.support.types import Array

# Of data too wide to whiten, only the columns that weigh most in the score are tested.
WIDE_DATA_COLUMNS = 256


@dataclass(frozen=True)
class Normality:
    """Gaps between an empirical CDF and that of the normal with the same mean and variance.

    A constant has a gap of 0. Passing is necessary for normal features, and does not prove them.
    """

    is_normal: bool
    score_gap: float
    column_gap: float
    """The largest among the columns tested."""
    worst_column: str
    columns_tested: int
    dkw_width: float
    """The gap that sampling can explain, with δ shared among the columns and the score."""
    tolerance: float
    """The DKW width, or the smallest gap that matters if that is more."""


class _Sums(NamedTuple):
    counts: Array
    moments: Array


@dataclass(frozen=True)
class CompareWithNormal(Job[Normality]):
    direction: Linear
    columns: Array
    names: tuple[str, ...]
    scale: Array
    delta: float

    @classmethod
    def of(cls, study: Study, delta: float) -> Self:
        columns = np.arange(study.passes.n_features)
        if not study.frame.is_full:
            heaviest = np.argsort(-np.abs(study.influence), kind="stable")
            columns = np.sort(heaviest[:WIDE_DATA_COLUMNS])
        names = tuple(map(study.feature_name, columns.tolist()))
        return cls(standardised_score(study), columns, names, study.frame.scale[columns], delta)

    def map(self, block: Block) -> _Sums:
        scores = self.direction.scores(block.features).reshape(-1, 1)
        of_score = column_counts(scores, np.zeros(1, np.intp), np.zeros(1), np.ones(1))
        centre = self.direction.centre[self.columns]
        counts, moments = block.features.column_counts(self.columns, centre, self.scale)
        return _Sums(np.vstack([of_score[0], counts]), finite(np.hstack([of_score[1], moments])))

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint(result=8 * (COLUMN_BINS + 2) * (len(self.columns) + 1))

    def combine(self, earlier: _Sums, later: _Sums) -> _Sums:
        return added(earlier, later)

    def finish(self, combined: _Sums) -> Normality:
        n = int(combined.counts[0].sum())
        edges = np.linspace(-COLUMN_REACH, COLUMN_REACH, COLUMN_BINS + 1)[1:-1]
        gaps = [
            distance_from_normal(counts, edges, mean, second - mean**2) if second else 0.0
            for counts, mean, second in zip(combined.counts, *combined.moments / n, strict=True)
        ]
        width, worst = dkw_width(n, self.delta / len(gaps)), int(np.argmax(gaps[1:]))
        tolerance = max(width, NORMALITY_EFFECT)
        columns = gaps[1 + worst], self.names[worst], len(self.names)
        return Normality(max(gaps) <= tolerance, gaps[0], *columns, width, tolerance)


def standardised_score(study: Study) -> Linear:
    """w·x with mean about 0 and variance about 1. It is 0 where the model's scores do not vary."""
    coef = study.model.coef / study.spread if study.spread else np.zeros_like(study.model.coef)
    return Linear(coef, np.zeros(1), study.frame.centre)
