"""Each row's true label, as probabilities, from its held-out scores and the evidence about it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from streamhs.data.block import Block
from streamhs.data.votes import Cast, Votes
from streamhs.sampling.folds import FoldModels, folds_of
from streamhs.solvers.validation import Calibrated
from streamhs.support.types import Array
from streamhs.truth.crowd import FOLDS, Crowd
from streamhs.truth.noise import Clues, NoiseModel, narrowed

# Until answers say otherwise, a label multiplies the odds of its class by e to this power.
LABEL_STRENGTH = 2.0
# No model is surer than this share of random labels would let it be.
DOUBT = 1e-3
# A first estimate adds this much of a random vote to each row, or a lone vote would be certain.
RANDOM_VOTES = 0.5
# Rows are worked on so few at a time that they have about this many scores.
TILE_SCORES = 2**17
# Of the folds in which annotators are counted.
SEED = 0xC20D


class Prior(NamedTuple):
    """What a row's features say of its class, by models that did not see it."""

    models: FoldModels
    calibration: Calibrated
    class_costs: Array | None
    """Those that the models were fitted with, which tilt their probabilities."""

    def probabilities(self, block: Block) -> Array:
        """(n, K)"""
        shares = self.calibration.probabilities(self.models.scores(block)).T
        if self.class_costs is not None:
            shares = shares / self.class_costs
            shares /= shares.sum(axis=1, keepdims=True)
        return np.asarray(shares, np.float32)


class CodedVotes(NamedTuple):
    """The votes, in terms of a fit's classes."""

    stored: Votes
    codes: Array
    """Of each of the votes' labels, or −1 for one that is no class."""

    def on(self, block: Block) -> Cast:
        rows, annotators, labels = self.stored.on(block.position_array)
        codes = self.codes[labels]
        if self.codes.min() >= 0:
            return Cast(rows, annotators, codes)
        return Cast(rows[codes >= 0], annotators[codes >= 0], codes[codes >= 0])

    @staticmethod
    def folds(block: Block) -> Array:
        return folds_of(block, FOLDS, SEED).astype(np.intp)


@dataclass(frozen=True)
class Teacher:
    """Infers true labels. It holds nothing for each row, so it is small enough to send to workers.

    It reads blocks whose codes are the given labels, with the reviewers' answers laid over them.
    """

    n_classes: int
    answered: Array
    """The positions of the reviewed rows."""
    prior: Prior | None = None
    votes: CodedVotes | None = None
    crowd: Crowd | None = None
    """Without it, a row's probabilities are the shares of its votes."""
    noise: NoiseModel | None = None

    @property
    def is_informed(self) -> bool:
        """Whether it knows more of unanswered rows than their labels say."""
        return bool(self.votes or (self.noise and self.noise.has_pattern))

    def probabilities(self, block: Block) -> Array:
        """(K, n) that each class is a row's true one."""
        found = np.empty((block.n_rows, self.n_classes), np.float32, "F")
        for rows, tile in self.tiles(block):
            found[rows] = self.inferred(self.clues(tile))
        known = np.flatnonzero(np.isin(block.position_array, self.answered))
        found[known] = self.one_hot(block.codes[known])
        return found.T

    def inferred(self, clues: Clues) -> Array:
        """(n, K) the same, without a row's own answer."""
        logits = self.noise.logits(clues) if self.noise else clues.scores + clues.likelihoods
        return np.asarray(softmax(logits, axis=1))

    def clues(self, block: Block) -> Clues:
        scores = np.zeros((block.n_rows, self.n_classes), np.float32, "F")
        if self.prior:
            scores = np.log(self.prior.probabilities(block) + DOUBT / self.n_classes)
            scores -= scores.mean(axis=1, keepdims=True)
        if self.votes is None:
            labels = self.one_hot(block.codes)
            return Clues(block.features, scores, LABEL_STRENGTH * labels, labels)
        votes = self.votes.on(block)
        if self.crowd:
            logs = self.crowd.log_likelihoods(votes, self.votes.folds(block))
        else:
            logs = np.full_like(scores, RANDOM_VOTES / self.n_classes)
            np.add.at(logs, (votes.rows, votes.labels), 1)
            np.log(logs, out=logs)
        logs -= logs.max(axis=1, keepdims=True)
        return Clues(block.features, scores, logs, softmax(logs, axis=1))

    def tiles(self, block: Block) -> Iterator[tuple[slice, Block]]:
        step = max(TILE_SCORES // self.n_classes, 1)
        for start in range(0, block.n_rows, step):
            yield (rows := slice(start, start + step)), block.cut(rows)

    def one_hot(self, codes: Array) -> Array:
        return np.asarray(codes == np.arange(self.n_classes)[:, None], np.float32).T

    def with_columns(self, columns: Array) -> Self:
        if prior := self.prior:
            linears = tuple(narrowed(linear, columns) for linear in prior.models.linears)
            prior = prior._replace(models=prior.models._replace(linears=linears))
        return replace(self, prior=prior, noise=self.noise and self.noise.with_columns(columns))
