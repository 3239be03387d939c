"""From the scores of many classes to the probability of each label."""

from typing import NamedTuple

import numpy as np

from streamhs.support.types import Array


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
