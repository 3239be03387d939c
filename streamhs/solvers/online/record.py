"""How a model did on each wave before it learned from it, which makes those rows held-out rows."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.model.linear import Linear, predicted_codes
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import Rankings, SoftmaxCalibration
from streamhs.solvers.default import SURPRISE
from streamhs.support.types import Array

# Probabilities are fitted to the scores of this many rows, or to this many scores.
SCORED_ROWS, SCORES = 2**12, 2**20
# A wave may have this many times the usual mistakes, beside what chance explains.
LEEWAY = 1.25
# A class with this many rows is expected to be missed half the time.
LEARNING_ROWS = 16


@dataclass(frozen=True)
class TrackRecord:
    rows: Array
    mistakes: Array
    """Both by class."""
    scores: Array
    """(k, n) of a sample of the later half of the stream, with these codes and weights."""
    codes: Array
    weights: Array

    @classmethod
    def of(cls, n_scores: int, counts: Array, error: float) -> Self:
        """Of a model with this error, fitted to these counts of rows."""
        mistakes = (counts + 1) * np.maximum(error, 1 / (1 + counts / LEARNING_ROWS))
        sample = np.empty((n_scores, 0), "f4"), np.empty(0, np.uint16), np.empty(0, "f4")
        return cls(counts + 1, mistakes, *sample)

    def tested(
        self, linear: Linear, wave: Block, random: np.random.Generator
    ) -> tuple[Self, Block]:
        """The record with this wave, and the wave with no more than the usual share of mistakes.

        Steps meet a wave without the earlier rows to pull back, so a run of wrong labels would win
        even against a robust loss. Mistakes that keep coming become usual, and then count in full.
        """
        is_wrong = linear.converted(predicted_codes, wave.features) != wave.codes
        n, wrong = wave.n_rows, int(is_wrong.sum())
        expected = float((self.mistakes / self.rows)[wave.codes].sum())
        usual = LEEWAY * expected + SURPRISE * math.sqrt(expected)
        chance = usual / (n - usual) * (n - wrong) / wrong if wrong > usual else 1.0

        share = min(2 * n / self.rows.sum(), 1 / 4)
        sample, latest = wave.thinned(math.ceil(share * self._size)), slice(-self._size, None)
        record = replace(
            self,
            rows=self.rows + np.bincount(wave.codes, minlength=len(self.rows)),
            mistakes=self.mistakes + np.bincount(wave.codes, is_wrong, len(self.rows)),
            scores=np.hstack([self.scores, linear.scores(sample.features)], dtype="f4")[:, latest],
            codes=np.append(self.codes, sample.codes)[latest],
            weights=np.append(self.weights, sample.weights)[latest],
        )
        return record, wave.take(~is_wrong | (random.random(n) < chance))

    def calibration(self, has_floors: bool) -> Calibration | SoftmaxCalibration | None:
        """None while too few rows were scored."""
        if len(self.codes) < self._size / 2:
            return None
        weights = self.weights / self.weights.mean(dtype=float)
        if len(self.scores) == 1:
            return Calibration.fit(self.scores[0].astype(float), self.codes, weights, has_floors)
        rankings = Rankings.joined([Rankings.of(self.scores, self.codes)])
        return SoftmaxCalibration.fit(rankings, weights)

    @property
    def _size(self) -> int:
        return min(SCORED_ROWS, SCORES // len(self.scores))
