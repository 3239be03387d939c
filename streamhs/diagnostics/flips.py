"""How likely a label is to be a flip, given its row's score.

The true class is the second with probability σ(score / overlap), and class c is then flipped at
the rate ρ_c. A row labelled y = ±1 is a flip with probability A / (A + B), where
A = ρ_(−y)·σ(−y·score / overlap) and B = (1 − ρ_y)·σ(y·score / overlap).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from streamhs.diagnostics.histogram import CountScores
from streamhs.diagnostics.study import Study
from streamhs.support.types import Array

# Distances from the boundary, over the median one. A bin is 4% wide, however sharp the boundary.
DISTANCES = np.geomspace(1e-6, 1e3, 511)
# The likelihood has two kinds of peak: much overlap with few flips, and the reverse.
STARTING_OVERLAPS = (1e-3, 1e-2, 1e-1, 1.0)
# Imagined flipped and unflipped rows of each class, so that no data proves a rate of 0.
IMAGINED_ROWS = 0.5


class FlipModel(NamedTuple):
    overlap: float
    """The distance, on the model's scale, over which one true class gives way to the other."""
    rates: tuple[float, float]
    """The share of each true class that has the other's label."""

    def probability(self, margins: Array, codes: Array) -> Array:
        """A / (A + B), for rows with these values of y·score and these labels."""
        rates = np.array(self.rates)
        return np.asarray(expit(np.log(rates[::-1] / (1 - rates))[codes] - margins / self.overlap))


class Flips(NamedTuple):
    model: FlipModel
    expected: Array
    """For each label, the sum over its rows of the probability of a flip."""
    confusion: Array

    @property
    def rates(self) -> Array:
        """The share of each true class that is flipped, free of the model's imagined rows."""
        true_rows = self.confusion.sum(axis=1) - self.expected + self.expected[::-1]
        return np.asarray(self.expected[::-1] / np.maximum(true_rows, 1))


@dataclass(frozen=True)
class FitFlips(CountScores[Flips]):
    """Maximum likelihood, on the histogram of the scores by label."""

    unit: float

    @classmethod
    def of(cls, study: Study) -> Self:
        unit = float(np.median(np.abs(study.scores))) or study.unit
        edges = unit * np.concatenate([-DISTANCES[::-1], [0], DISTANCES])
        return cls(study.model.halfspace, edges, unit)

    def finish(self, combined: Array) -> Flips:
        ends = np.concatenate([self.edges[:1], self.edges, self.edges[-1:]]) / self.unit
        used = combined.any(axis=0)
        middles, counts = ((ends[:-1] + ends[1:]) / 2)[used], combined[:, used]
        fitted = _likeliest(middles, counts)
        chances = fitted.probability(np.array([-middles, middles]), np.array([[0], [1]]))
        model = fitted._replace(overlap=fitted.overlap * self.unit)
        return Flips(model, (counts * chances).sum(axis=1), self.confusion(combined))


def _likeliest(scores: Array, counts: Array) -> FlipModel:
    """Searches over the logarithms of the overlap and of the two rates."""
    n = float(counts.sum())
    bounds = [(math.log(DISTANCES[0]), math.log(DISTANCES[-1]))]
    bounds += 2 * [(math.log(0.01 / n), math.log(0.5))]
    wrong = counts[0, scores > 0].sum() + counts[1, scores <= 0].sum()
    rate = min((wrong + IMAGINED_ROWS) / n, 0.4)
    fits = (
        minimize(
            _negative_log_likelihood,
            np.log([overlap, rate, rate]),
            (scores, counts),
            method="L-BFGS-B",
            jac=True,
            bounds=bounds,
            options={"ftol": 1e-13},
        )
        for overlap in STARTING_OVERLAPS
    )
    overlap, first, second = np.exp(min(fits, key=lambda fit: fit.fun).x).tolist()
    return FlipModel(overlap, (first, second))


def _negative_log_likelihood(logs: Array, scores: Array, counts: Array) -> tuple[float, Array]:
    z, rates = scores / np.exp(logs[0]), np.exp(logs[1:])
    truths = expit(np.array([-z, z]))
    labels = (1 - rates[:, None]) * truths + (rates[:, None] * truths)[::-1]
    value = (counts * np.log(labels)).sum() + IMAGINED_ROWS * np.log(rates * (1 - rates)).sum()
    # The slope in each bin's probability of the second label.
    pull = counts[1] / labels[1] - counts[0] / labels[0]
    by_overlap = -(1 - rates.sum()) * (pull * z * truths[0] * truths[1]).sum()
    by_rates = rates * (pull * truths).sum(axis=1) * [1, -1]
    by_rates += IMAGINED_ROWS * (1 - 2 * rates) / (1 - rates)
    return -float(value), -np.append(by_overlap, by_rates)
