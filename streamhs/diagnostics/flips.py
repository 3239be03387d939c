"""How many labels are flips, going by the histogram of the scores by label."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamhs.diagnostics.histogram import CountScores
from streamhs.diagnostics.study import Study
from streamhs.model.probabilities import Calibration
from streamhs.support.types import Array

# Distances from the boundary, over the median one. A bin is 4% wide, however sharp the boundary.
DISTANCES = np.geomspace(1e-6, 1e3, 511)


class Flips(NamedTuple):
    calibration: Calibration
    """Fitted to these rows, which need not be like those that the model was fitted to."""
    expected: Array
    """For each label, the sum over its rows of the probability of a flip."""
    confusion: Array

    @property
    def rates(self) -> Array:
        """The share of each true class that is flipped, without the pseudo-counts."""
        true_rows = self.confusion.sum(axis=1) - self.expected + self.expected[::-1]
        return np.asarray(self.expected[::-1] / np.maximum(true_rows, 1))


@dataclass(frozen=True)
class FitFlips(CountScores[Flips]):
    unit: float

    @classmethod
    def of(cls, study: Study) -> Self:
        unit = float(np.median(np.abs(study.scores))) or study.unit
        edges = unit * np.concatenate([-DISTANCES[::-1], [0], DISTANCES])
        return cls(study.model.linear, edges, unit)

    def finish(self, combined: Array) -> Flips:
        ends = np.concatenate([self.edges[:1], self.edges, self.edges[-1:]])
        used = combined.any(axis=0)
        middles, counts = ((ends[:-1] + ends[1:]) / 2)[used], combined[:, used]
        fitted = Calibration.of_histogram(middles, counts, self.unit, centred=False)
        chances = fitted.flip_probability(np.array([-middles, middles]), np.array([[0], [1]]))
        return Flips(fitted, (counts * chances).sum(axis=1), self.confusion(combined))
