"""How a stream's model did on each wave before it learned from it."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.model.linear import Linear, predicted_codes
from streamhs.solvers.default.solver import SURPRISE
from streamhs.support.types import Array

# A wave may have this many times the usual mistakes, beside what chance explains.
LEEWAY = 1.25
# A class with this many rows is expected to be missed half the time.
LEARNING_ROWS = 16


class TrackRecord(NamedTuple):
    rows: Array
    mistakes: Array
    """Both by class."""

    @classmethod
    def of(cls, counts: Array, error: float) -> Self:
        """Of a model with this error, fitted to these counts of rows."""
        return cls(counts + 1, (counts + 1) * np.maximum(error, 1 / (1 + counts / LEARNING_ROWS)))

    def tested(self, linear: Linear, wave: Block, seed: int) -> tuple[Self, Block]:
        """The record with this wave, and the wave with no more than the usual share of mistakes.

        A wide model can fit a run of wrong labels, even under a robust loss, where the earlier rows
        are not at hand to contradict them. Mistakes that keep coming become usual, and then count.
        """
        is_wrong = linear.converted(predicted_codes, wave.features) != wave.codes
        n, wrong = wave.n_rows, int(is_wrong.sum())
        expected = float((self.mistakes / self.rows)[wave.codes].sum())
        usual = LEEWAY * expected + SURPRISE * math.sqrt(expected)
        chance = usual / (n - usual) * (n - wrong) / wrong if wrong > usual else 1.0
        rows, mistakes = (np.bincount(wave.codes, w, len(self.rows)) for w in (None, is_wrong))
        draws = np.random.default_rng([seed, int(wave.positions[0])]).random(n)
        record = type(self)(self.rows + rows, self.mistakes + mistakes)
        return record, wave.take(~is_wrong | (draws < chance))
