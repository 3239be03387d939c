"""For two classes: what every threshold would give, from a fine histogram of the scores."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamhs.diagnostics.histogram import CountScores
from streamhs.diagnostics.study import Study
from streamhs.model.fitted import Model
from streamhs.support.types import Array

# Each class's scores are cut at this many quantiles, so few pairs of rows share a bin.
QUANTILES = 2047
THRESHOLDS = (0.01, 0.02, 0.05, *(k / 10 for k in range(1, 10)), 0.95, 0.98, 0.99)


@dataclass(frozen=True)
class OperatingPoint:
    """What predicting the second class from this probability on would give."""

    threshold: float
    precision: float | None
    recall: float | None
    f1: float | None
    predicted_share: float


class Curves(NamedTuple):
    table: Array
    """The (2, 2) confusion matrix at the chosen threshold."""
    auc: float | None
    average_precision: float | None
    by_threshold: tuple[OperatingPoint, ...]


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def retrieval(right: float, labelled: float, predicted: float) -> tuple[float | None, ...]:
    """A class's precision, recall and F1."""
    return ratio(right, predicted), ratio(right, labelled), ratio(2 * right, labelled + predicted)


@dataclass(frozen=True)
class TraceCurves(CountScores[Curves]):
    cuts: Array
    """The scores above which the second class is predicted: at THRESHOLDS, and at the chosen."""
    is_weighted = True

    @classmethod
    def of(cls, study: Study, threshold: float | None) -> Self:
        cuts = _cuts(study.model, np.array([*THRESHOLDS, threshold or 0.5]))
        cuts[-1] *= threshold is not None
        edges = [cuts]
        for code in (0, 1):
            scores = np.sort(study.fair_scores[study.pilot.codes == code])
            ranks = np.linspace(0, len(scores) - 1, min(len(scores), QUANTILES))
            edges.append(scores[ranks.round().astype(int)])
        # A bin that holds one value alone tells real ties from rows that merely share a bin.
        edges.append(np.nextafter(edges[-1], -np.inf))
        return cls(study.scorer, np.unique(np.concatenate(edges)), cuts)

    def finish(self, combined: Array) -> Curves:
        *tables, chosen = (self._table(combined, cut) for cut in self.cuts)
        points = tuple(map(_operating_point, THRESHOLDS, tables))
        (negatives, positives), (n_negative, n_positive) = combined, combined.sum(axis=1)
        outranked = np.cumsum(negatives) - negatives / 2
        auc = ratio(positives @ outranked, float(n_negative) * float(n_positive))

        # Within a bin of different scores, a typical row has half of the bin ahead of it.
        is_one_value = np.pad(self.edges[:-1] == np.nextafter(self.edges[1:], -np.inf), 1)
        ahead = np.cumsum(combined[:, ::-1], axis=1)[:, ::-1] - combined * ~is_one_value / 2
        used = positives > 0
        precisions = ahead[1, used] / ahead[:, used].sum(axis=0)
        return Curves(chosen, auc, ratio(positives[used] @ precisions, n_positive), points)

    def _table(self, counts: Array, cut: float) -> Array:
        split = int(np.searchsorted(self.edges, cut)) + 1
        return np.column_stack([counts[:, :split].sum(axis=1), counts[:, split:].sum(axis=1)])


def _operating_point(threshold: float, table: Array) -> OperatingPoint:
    predicted = table[:, 1].sum()
    precision, recall, f1 = retrieval(table[1, 1], table[1].sum(), predicted)
    return OperatingPoint(threshold, precision, recall, f1, float(predicted / table.sum()))


def _cuts(model: Model, thresholds: Array) -> Array:
    """The highest scores whose probabilities are below the thresholds, exact to the last bit."""

    def score(order: Array) -> Array:
        """Floats of one sign are in the order of their bits."""
        return np.asarray(np.sign(order) * np.abs(order).view(np.float64))

    order = np.full(len(thresholds), -np.float64(1e150).view(np.int64))
    highest = -order
    for step in [2**62, *(2**bit for bit in range(62, -1, -1))]:
        trial = np.minimum(order, highest - step) + step
        with np.errstate(over="ignore"):
            order = np.where(model.probabilities(score(trial)[None])[1] < thresholds, trial, order)
    return score(order)
