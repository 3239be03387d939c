"""One candidate model of sparse rows: a mean and a variance for each coefficient."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.csr import sparse
from streamhs.kernels.row_steps import (
    MEAN,
    VARIANCE,
    add_ridge,
    shrunk_means,
    step_many_scores,
    step_one_score,
    table_width,
)
from streamhs.kernels.tiles import readable
from streamhs.model.linear import Linear
from streamhs.solvers.recipe import Tuning
from streamhs.solvers.result import Round
from streamhs.solvers.softmax import prior_offsets
from streamhs.solvers.steps.outcomes import Outcomes
from streamhs.support.types import Array

# The share of labels that a robust learner first takes to be random, where classes are even.
FIRST_FLOOR = 0.2
# That guess counts as about this many rows.
FLOOR_ROWS = 1000.0
OFFSET_VARIANCE = 4.0


@dataclass
class RowLearner:
    """After e epochs it has met every row e times and the ridge e times, so more do not overfit."""

    ridge: float
    n_scores: int
    table: Array
    """(d + 1, 2, width) float32 means and variances. The last are the offsets'."""
    noise: Array
    """The floor, and how much is known of it."""
    epochs: int = 1
    """Counting the one under way."""

    @classmethod
    def at(cls, offsets: Array, n_features: int, ridge: float, floor: float) -> Self:
        k = len(offsets)
        table = np.zeros((n_features + 1, 2, table_width(k)), np.float32)
        table[:, VARIANCE] = 1 / ridge
        table[-1, MEAN, :k], table[-1, VARIANCE] = offsets, OFFSET_VARIANCE
        return cls(ridge, k, table, np.array([floor, FLOOR_ROWS]))

    @classmethod
    def resumed(cls, linear: Linear, tuning: Tuning, sample: Block, n_rows: int) -> Self:
        """About as a learner would be that had reached this model on `n_rows` like the sample's."""
        k, d = linear.coef.shape
        learner = cls.at(first_offsets(sample, max(k, 2)), d, tuning.ridge, tuning.floor)
        first = learner.table[:, VARIANCE].copy()
        learner.sweep(sample, np.random.default_rng(0).permutation(sample.n_rows), np.zeros(k))
        gained = first / learner.table[:, VARIANCE] - 1
        learner.table[:, VARIANCE] = first / (1 + gained * (n_rows / sample.n_rows))
        learner.table[:-1, MEAN, :k], learner.table[-1, MEAN, :k] = linear.coef.T, linear.offset
        return learner

    @property
    def floor(self) -> float:
        return float(self.noise[0])

    @property
    def linear(self) -> Linear:
        return self.linear_with(self.ridge)

    def linear_with(self, ridge: float) -> Linear:
        """About what another ridge would have led to, were the columns independent."""
        coef = shrunk_means(self.table, self.n_scores, (ridge - self.ridge) * self.epochs)
        offset = self.table[-1, MEAN, : self.n_scores].astype(float)
        return Linear(coef.T, offset, np.zeros(len(coef)))

    def sweep(self, rows: Block, order: Array, shifts: Array, learns_floor: bool = False) -> None:
        """A step for each row that `order` lists. `shifts` are added to the scores."""
        step = step_one_score if len(shifts) == 1 else step_many_scores
        labels = readable(rows.codes.astype(np.uint16)), readable(rows.weights)
        arrays = sparse(rows.features).arrays
        step(*arrays, *labels, readable(order), shifts, self.table, self.noise, learns_floor)

    def round(self, outcomes: Outcomes) -> Round:
        return outcomes.round(stage(self.floor, self.ridge))

    def start_epoch(self) -> None:
        add_ridge(self.table, self.ridge)
        self.epochs += 1

    def move_ridge(self, ridge: float) -> None:
        add_ridge(self.table, (ridge - self.ridge) * self.epochs)
        self.ridge = ridge


def first_floor(class_counts: tuple[int, ...]) -> float:
    """Random labels would fall on all classes alike, so a rare class shows that they are few."""
    usual = np.quantile(class_counts, 0.5, method="lower") / np.mean(class_counts)
    return FIRST_FLOOR * min(float(usual), 1.0)


def first_offsets(sample: Block, n_classes: int) -> Array:
    offsets = prior_offsets(sample, n_classes)
    return np.diff(offsets) if n_classes == 2 else offsets


def stage(floor: float, ridge: float) -> str:
    """What `history_` calls a candidate."""
    return f"floor={floor:.2g}, ridge={ridge:.3g}"
