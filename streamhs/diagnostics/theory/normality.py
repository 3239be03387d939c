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
    linear: Linear
    score_units: tuple[float, float]
    """The centre and scale of its scores."""
    columns: Array
    names: tuple[str, ...]
    centre: Array
    scale: Array
    delta: float

    @classmethod
    def of(cls, study: Study, delta: float) -> Self:
        """Of data too wide to whiten, only the columns that weigh most in the score are tested."""
        if study.passes.dataset.is_sparse:  # Its frame would hold much for each column.
            order = np.argsort(study.heaviest.columns)
            columns, _, centre, spreads = (values[order] for values in study.heaviest)
            scale = np.where(spreads > 0, spreads, np.maximum(np.abs(centre), 1))
            linear, units = study.linear, (study.mean_score, study.spread or np.inf)
        else:
            columns = np.arange(study.passes.n_features)
            columns = columns if study.frame.is_full else np.sort(study.heaviest.columns)
            centre, scale = study.frame.centre[columns], study.frame.scale[columns]
            linear, units = standardised_score(study), (0.0, 1.0)
        names = tuple(map(study.feature_name, columns.tolist()))
        return cls(linear, units, columns, names, centre, scale, delta)

    def map(self, block: Block) -> _Sums:
        scores = self.linear.scores(block.features).reshape(-1, 1)
        of_score = column_counts(scores, np.zeros(1, np.intp), *np.array([self.score_units]).T)
        counts, moments = block.features.column_counts(self.columns, self.centre, self.scale)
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
