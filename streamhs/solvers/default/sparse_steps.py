"""Steps on sparse rows: a mean and a variance for each coefficient, as `row_steps.py` explains."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.csr import sparse
from streamhs.kernels.row_steps import (
    MEAN,
    VARIANCE,
    add_ridge,
    lane_sums,
    merged_table,
    step_many_scores,
    step_one_score,
    table_width,
)
from streamhs.kernels.tiles import readable
from streamhs.model.linear import Linear
from streamhs.sampling.sparse_frame import SparseFrame
from streamhs.solvers.default.learner import Learner
from streamhs.support.types import Array

OFFSET_VARIANCE = 4.0
# Rows are put in the frame's coordinates this many at a time, so that they stay in the cache.
BATCH_ROWS = 2048


@dataclass(frozen=True)
class SparseLearner(Learner):
    """After e epochs it has met every row e times and the ridge e times, so more do not overfit."""

    frame: SparseFrame
    n_scores: int
    table: Array
    """(d + 1, 2, width) float32 means and variances. The last are the offsets'."""
    epochs: int = 1
    """Counting the one under way."""

    @classmethod
    def at(
        cls,
        frame: SparseFrame,
        q: float,
        ridge: float,
        linear: Linear,
        sample: Block,
        n_rows: float,
    ) -> Self:
        """As if it had reached this model on `n_rows` rows like the sample's."""
        k, d = linear.coef.shape
        table = np.zeros((d + 1, 2, table_width(k)), np.float32)
        table[:, VARIANCE], table[-1, VARIANCE] = 1 / ridge, OFFSET_VARIANCE
        table[:, MEAN, :k] = frame.point(linear).reshape(k, -1).T
        learner = cls(frame, q, ridge, k, table)
        if n_rows:
            trial = learner.in_lane(1, 0)
            trial.step(trial.batch(sample, np.arange(sample.n_rows)), np.zeros(k), n_rows)
            gained = table[:, VARIANCE] / trial.table[:, VARIANCE] - 1
            gained[table[:, MEAN] == 0] = 0  # Those rows had no such column, or no such class.
            table[:, VARIANCE] /= 1 + gained * (n_rows / sample.weights.sum(dtype=float))
        return learner

    @property
    def linear(self) -> Linear:
        return self.frame.linear(self.table[:, MEAN, : self.n_scores].T)

    def batch(self, rows: Block, index: Array) -> Block:
        return rows.take(index, features=self.frame.rows(sparse(rows.features), index))

    def in_lane(self, lanes: int, wave_rows: int) -> Self:
        """Lanes that share a column split its precision, or each would correct it in full."""
        table = self.table.copy()
        if lanes > 1:
            table[:, VARIANCE] *= self._splits(lanes, wave_rows)[:, None]
        return replace(self, table=table)

    def step(self, batch: Block, shifts: Array, n_rows: float) -> Self:
        step = step_one_score if self.n_scores == 1 else step_many_scores
        codes, weights, order = batch.codes, batch.weights, np.arange(batch.n_rows)
        if batch.targets is not None:  # A step for each likely class, weighted by its probability.
            order, codes = np.nonzero(batch.targets >= 0.1 / batch.targets.shape[1])
            weights = weights[order] * batch.targets[order, codes]
        labels = readable(codes.astype(np.uint16)), readable(weights)
        step(*sparse(batch.features).arrays, *labels, readable(order), shifts, self.table, self.q)
        return self

    def sums(self, before: Self, n_rows: int, lanes: int, wave_rows: int) -> tuple[Any, ...]:
        lane_sums(before.table, self.table, self._splits(lanes, wave_rows))
        return (self.table,)

    def merged(self, sums: tuple[Any, ...]) -> Self:
        return replace(self, table=merged_table(self.table, sums[0]))

    def with_ridge(self, ridge: float, n_rows: float) -> Self:
        return replace(self._with_more_ridge((ridge - self.ridge) * self.epochs), ridge=ridge)

    def faded(self, factor: float) -> Self:
        table = self.table.copy()
        table[:, VARIANCE] /= factor
        add_ridge(table, (1 - factor) * self.ridge * self.epochs)
        table[-1, VARIANCE] = np.minimum(table[-1, VARIANCE], OFFSET_VARIANCE)
        return replace(self, table=table)

    def in_next_epoch(self) -> Self:
        return replace(self._with_more_ridge(self.ridge), epochs=self.epochs + 1)

    def with_columns(self, frame: SparseFrame, places: Array) -> Self:
        """For other columns, each with its place among these, or −1 if it is new."""
        table = self.table[np.append(places, -1)]
        is_new = np.append(places < 0, False)
        table[is_new, MEAN], table[is_new, VARIANCE] = 0, 1 / self.ridge / self.epochs
        return replace(self, frame=frame, table=table)

    def _with_more_ridge(self, ridge: float) -> Self:
        table = self.table.copy()
        add_ridge(table, ridge)
        return replace(self, table=table)

    def _splits(self, lanes: int, wave_rows: int) -> Array:
        """How many of the lanes are expected to meet each column."""
        counts = np.append(self.frame.shares * np.float32(wave_rows), np.float32(lanes))
        return np.asarray(np.clip(counts, 1, lanes))
