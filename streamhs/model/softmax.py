"""From the scores of many classes to the probability of each label."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamhs.support.types import Array

# Beyond the best few classes, scores are kept as means over groups of ranks that grow this much.
RANK_GROWTH = 1.15
# Half an imagined random label keeps the floor above 0, however few the rows.
PSEUDO_COUNT = 0.5


class Rankings(NamedTuple):
    """Rows' scores below their best, in a few dozen numbers each, however many the classes."""

    own: Array
    """(n,) of the row's label."""
    groups: Array
    """(g, n) the mean of each group of ranks, the best first."""
    sizes: Array
    """(g,) the classes in each group."""

    @classmethod
    def of(cls, scores: Array, codes: Array) -> Self:
        ranked, firsts = np.sort(scores, axis=0)[::-1], [0]
        while (following := max(int(firsts[-1] * RANK_GROWTH), firsts[-1] + 1)) < len(scores):
            firsts.append(following)
        sizes = np.diff([*firsts, len(scores)])
        means = np.add.reduceat(ranked - ranked[0], firsts) / sizes[:, None]
        return cls(scores[codes, np.arange(len(codes))] - ranked[0], means.astype("f4"), sizes)

    @classmethod
    def joined(cls, parts: Sequence["Rankings"]) -> Self:
        own, groups, sizes = zip(*parts, strict=True)
        return cls(np.concatenate(own, dtype=float), np.hstack(groups), sizes[0])


class SoftmaxCalibration(NamedTuple):
    """P(label) = (1 − floor)·softmax(scores / scale) + floor / K.

    `floor` is the share of labels that are as if drawn at random. The defaults give the
    probabilities of multinomial logistic regression.
    """

    scale: float = 1.0
    floor: float = 0.0

    def probabilities(self, scores: Array) -> Array:
        """Of shape (K, n), as the scores are, and in the same order within a column."""
        shares = (scores - scores.max(axis=0)) / self.scale
        np.exp(shares, out=shares)
        shares *= (1 - self.floor) / shares.sum(axis=0)
        shares += self.floor / len(scores)
        return np.asarray(shares)

    def briers(self, rankings: Rankings) -> Array:
        """Each row's squared distance between these probabilities and its label."""
        own, groups, sizes = rankings
        powers, chance = np.exp(groups / self.scale), self.floor / sizes.sum()
        unit = (1 - self.floor) / (sizes @ powers)
        squares = sizes @ np.square(unit * powers + chance)
        return np.asarray(1 - 2 * (unit * np.exp(own / self.scale) + chance) + squares)

    @classmethod
    def fit(cls, rankings: Rankings, weights: Array) -> Self:
        """Maximum likelihood, with a weak pull towards a scale of 1 for when rows are few."""
        from scipy.optimize import minimize  # Slow to import, and predicting does not need it.

        own, groups, sizes = rankings
        chance, n = 1 / sizes.sum(), float(weights.sum())

        def cost(logs: Array) -> tuple[float, Array]:
            scale, floor = math.exp(logs[0]), math.exp(logs[1])
            powers = np.exp(groups / scale)
            totals = sizes @ powers
            shares = np.exp(own / scale) / totals
            chances = (1 - floor) * shares + floor * chance
            slopes = weights / chances
            means = sizes @ (powers * groups) / totals
            by_scale = (1 - floor) * (slopes @ (shares * (own - means))) / scale + logs[0]
            by_floor = floor * (slopes @ (shares - chance)) - PSEUDO_COUNT
            value = logs[0] ** 2 / 2 - PSEUDO_COUNT * logs[1] - weights @ np.log(chances)
            return float(value), np.array([by_scale, by_floor])

        bounds = [(-8, 8), (math.log(0.01 / (1 + n)), math.log(0.999))]
        start, options = [0, math.log(0.1)], {"ftol": 1e-6}  # The scores have only seven digits.
        best = minimize(cost, start, jac=True, bounds=bounds, options=options).x
        return cls(*np.exp(best).tolist())
