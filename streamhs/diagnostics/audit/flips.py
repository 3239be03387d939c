"""Tells flipped labels from classes that overlap.

A row's true class has the probabilities π = softmax(sharpness·scores + shift·tilts). Its label is
then replaced by class j with probability ρ_j, that class's floor, wherever the row lies:

    P(label is j) = ρ_j + (1 − Σρ)·π_j.

Overlap fades with distance from the boundary and a floor does not, which is all that tells them
apart. So a floor is kept only where the rows show it clearly.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from streamhs.data.block import Block
from streamhs.diagnostics.audit.judge import Judge
from streamhs.support.types import Array

# Beside the label's own score, only this many of the best others are held for a row.
MOST_RIVALS = 16
# A floor must raise the log-likelihood by this much: three standard errors.
SIGNIFICANT_GAIN = 4.5
# Flips out of a class can be measured if this share of it lies where it is this likely.
CLEAR_SHARE, CLEAR_PROBABILITY = 0.1, 0.9
# A floor that was too unsure to keep, yet above this, leaves the rate unknown and not 0.
NEGLIGIBLE_FLOOR = 0.01
# A pseudo-count keeps each floor above 0, so that a lone label far on the wrong side is a flip.
PSEUDO_COUNT = 0.5
HIGHEST_FLOOR = 0.49
# In the unit of a typical margin. No fitted boundary is surer of its place than the upper end.
SHARPNESS_RANGE = (1e-3, 1e3)


class TopScores(NamedTuple):
    """For n rows, (m, n) classes and their scores: the label first, and then its best rivals."""

    codes: Array
    scores: Array

    @classmethod
    def of(cls, scores: Array, codes: Array) -> Self:
        """From (k, n) scores."""
        if len(scores) == 1:
            return cls.of_margins((2.0 * codes - 1) * scores[0], codes)
        others, rivals = scores.T.copy(), min(len(scores) - 1, MOST_RIVALS)
        others[np.arange(len(codes)), codes] = -np.inf
        classes = np.vstack([codes, np.argpartition(others, -rivals)[:, -rivals:].T])
        return cls(classes.astype(np.int32), np.take_along_axis(scores, classes, 0).astype(float))

    @classmethod
    def of_block(cls, block: Block, judge: Judge) -> Self:
        tiles = judge.score_tiles(block)
        parts = [cls.of(scores, block.codes[rows]) for rows, scores in tiles]
        return cls(*map(np.hstack, zip(*parts, strict=True)))

    @classmethod
    def of_margins(cls, margins: Array, codes: Array) -> Self:
        return cls(np.array([codes, 1 - codes], np.int32), np.array([margins, 0 * margins]))

    @property
    def predictions(self) -> Array:
        return self._best(self.scores, 0)

    def best_rival(self, values: Array) -> Array:
        """The class other than the label that has the highest of these (m, n) values."""
        return self._best(values, 1)

    def _best(self, values: Array, first: int) -> Array:
        columns = np.arange(values.shape[1])
        return np.asarray(self.codes[first + values[first:].argmax(axis=0), columns])


@dataclass(frozen=True)
class FlipModel:
    sharpness: float
    offsets: Array
    """(K,) shift·tilts. A robust fit, or class costs, can move the boundary from even odds."""
    floors: Array
    """(K,)"""
    is_measurable: Array
    """(K,) whether the rows can tell flips out of each class from overlap."""

    def truth(self, top_scores: TopScores) -> Array:
        """π, for each of these classes."""
        logits = self.sharpness * top_scores.scores + self.offsets[top_scores.codes]
        return np.asarray(softmax(logits, axis=0))

    def label_probabilities(self, truth: Array, codes: Array) -> Array:
        return np.asarray(self.floors[codes] + (1 - self.floors.sum()) * truth)

    def flip_probabilities(self, truth: Array, codes: Array) -> Array:
        """For rows with these labels, where π of the label is `truth`."""
        return np.asarray(self.floors[codes] * (1 - truth) / self.label_probabilities(truth, codes))

    def scaled(self, factors: Array) -> Self:
        return replace(self, floors=self.floors * factors)


class KnownFlips(FlipModel):
    """For scores that are the log-probabilities of the true label, given the row's label too."""

    @classmethod
    def of(cls, n_classes: int) -> Self:
        return cls(1.0, np.zeros(n_classes), np.zeros(n_classes), np.ones(n_classes, bool))

    def flip_probabilities(self, truth: Array, codes: Array) -> Array:
        return 1 - truth


def fit_flips(top_scores: TopScores, counts: Array, shares: Array) -> FlipModel:
    """By maximum likelihood. A column stands for `counts` rows, and `shares` are the labels'."""
    fit = _Likelihood(top_scores, counts.astype(float), shares)
    is_free, is_sure = np.ones(2, bool), np.ones(2, bool)
    best, cost = fit.best(is_free)
    is_clear = fit.clear_classes(best)
    for floor in np.argsort(best[2:], kind="stable"):
        others = is_free & (np.arange(2) != floor)
        without, cost_without = fit.best(others, best)
        # Of two classes, one's floor is the other's flip rate.
        is_seen = len(shares) > 2 or is_clear[1 - floor]
        if not (is_seen and cost_without - cost > SIGNIFICANT_GAIN):
            is_sure[floor] = np.exp(best[2 + floor]) < NEGLIGIBLE_FLOOR
            is_free, best, cost = others, without, cost_without
    is_known = is_sure[::-1] if len(shares) == 2 else is_free.any() or is_sure.all()
    return replace(fit.model(best), is_measurable=is_clear & is_known)


@dataclass(frozen=True)
class _Likelihood:
    """In four numbers: log sharpness, the shift, and the logarithms of two kinds of floor.

    With two classes, each has its own floor. With more, one kind is spread evenly over the labels
    and the other by how common they are.
    """

    top_scores: TopScores
    counts: Array
    shares: Array

    def model(self, point: Array) -> FlipModel:
        sharpness, floors = np.exp(point[0]) / self._unit, np.exp(point[2:]) @ self._spreads
        return FlipModel(float(sharpness), point[1] * self._tilts, floors, self.shares > 0)

    def best(self, is_free: Array, start: Array | None = None) -> tuple[Array, float]:
        """There are two minima, overlap with few flips and the reverse, so a grid gives a start."""
        least = np.log(PSEUDO_COUNT / (self.counts.sum() + 1))
        tops = np.where(is_free, np.log(HIGHEST_FLOOR), least)
        bounds = np.array([np.log(SHARPNESS_RANGE), (-50, 50), *((least, most) for most in tops)])
        # The first has no slope, and gives each label its share of the rows.
        flat = np.log(self.shares[1] / self.shares[0]) if len(self.shares) == 2 else 1.0
        grid = [np.array([-1, flat, least, least])]
        grid += [np.array([a, 0, *[floor] * 2]) for a in range(0, 8, 2) for floor in (-7, -3)]
        starts = [min((p.clip(*bounds.T) for p in grid), key=lambda p: self._cost(p)[0])]
        starts.append((grid[0] if start is None else start).clip(*bounds.T))
        options = {"ftol": 1e-11, "maxiter": 100}
        ends = [minimize(self._cost, p, jac=True, bounds=bounds, options=options) for p in starts]
        end = min(ends, key=lambda end: end.fun)
        return end.x, float(end.fun)

    def clear_classes(self, point: Array) -> Array:
        """Whether enough of each class lies where no other is likely."""
        rows = self.counts * (truth := self.model(point).truth(self.top_scores))
        codes, k = self.top_scores.codes.ravel(), len(self.shares)
        clear = np.bincount(codes, (rows * (truth >= CLEAR_PROBABILITY)).ravel(), k)
        return np.asarray(clear > CLEAR_SHARE * np.bincount(codes, rows.ravel(), k))

    def _cost(self, point: Array) -> tuple[float, Array]:
        model, (codes, scores) = self.model(point), self.top_scores
        truth = model.truth(self.top_scores)
        likelihoods = model.label_probabilities(truth[0], codes[0])
        cost, slopes = -self.counts @ np.log(likelihoods), -self.counts / likelihoods
        by_logit = slopes * (1 - model.floors.sum()) * truth[0]
        by_sharpness = by_logit @ (scores[0] - np.einsum("ij,ij->j", truth, scores))
        tilts = self._top_tilts
        by_shift = by_logit @ (tilts[0] - np.einsum("ij,ij->j", truth, tilts))
        by_floors = (self._spreads[:, codes[0]] - truth[0]) @ slopes * np.exp(point[2:])
        return float(cost), np.array([by_sharpness * model.sharpness, by_shift, *by_floors])

    @cached_property
    def _unit(self) -> float:
        distances = np.abs(self.top_scores.scores[0] - self.top_scores.scores[1:].max(axis=0))
        median = np.quantile(distances, 0.5, weights=self.counts, method="inverted_cdf")
        return float(median or distances.max() or 1)

    @cached_property
    def _spreads(self) -> Array:
        k = len(self.shares)
        return np.eye(2) if k == 2 else np.array([np.full(k, 1 / k), self.shares])

    @cached_property
    def _tilts(self) -> Array:
        logs = np.log(self.shares)
        return np.array([0.0, 1.0]) if len(logs) == 2 else np.asarray(logs - logs.mean())

    @cached_property
    def _top_tilts(self) -> Array:
        return np.asarray(self._tilts[self.top_scores.codes])
