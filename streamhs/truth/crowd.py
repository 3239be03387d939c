"""How likely a row's votes are under each true label.

An annotator is right as often as their skill and the class's ease say. When wrong, they make the
crowd's mistakes, tilted to the labels that they favour. Where there is room, each one also has a
confusion matrix, which is shrunk to that as far as cross-validation says. A row's votes are
judged by a matrix that was counted without its fold, or they would vouch for themselves.

A rule always gives the same label, so what it tells is in whether it votes at all: its vote
multiplies the odds of that label by the odds of its precision over those of the class.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit, softmax

from streamhs.data.votes import Cast
from streamhs.support.types import Array

FOLDS = 5
# Imagined votes that pull an annotator's skill and habits to the crowd's.
PSEUDO_VOTES = 5.0
# The same for each line of a confusion matrix. Cross-validation chooses among these.
SHRINKAGES = (2.0, 5.0, 15.0, 50.0, 200.0, 1e4)
# One whose votes are all for one label is a rule, if that has less than this chance in the crowd.
RULE_CHANCE = 1e-3
# The precision that rules are taken to have until their overlaps say otherwise.
USUAL_PRECISION, AGREEMENT_STEPS = 0.7, 20


class Tally(NamedTuple):
    """Sums over votes, each shared among the true classes by their probability."""

    cast: Array
    """(A, K) by annotator and label."""
    right: Array
    """(A, K) the same, of those that are right."""
    seen: Array
    """(A, K) by annotator and true class."""
    pooled: Array
    """(K, K) by label and true class."""
    classes: Array
    """(K,) the rows of each true class."""
    matrices: Array
    """(FOLDS, A, K, K) by fold, annotator, label and true class. Empty where there is no room."""

    @classmethod
    def of(cls, votes: Cast, truth: Array, folds: Array, n_annotators: int, is_full: bool) -> Self:
        """`truth` is (n, K), and `folds` (n,)."""
        (n, k), (rows, annotators, labels) = truth.shape, votes
        pairs, size = annotators * k + labels, n_annotators * k
        matrices = np.zeros(0)
        if is_full:
            lines = _indicator(rows, folds[rows] * size + pairs, n, FOLDS * size).T @ truth
            matrices = lines.reshape(FOLDS, n_annotators, k, k)
        return cls(
            np.bincount(pairs, None, size).reshape(-1, k),
            np.bincount(pairs, truth[rows, labels], size).reshape(-1, k),
            (_indicator(rows, annotators, n, n_annotators).T @ truth).astype(float),
            (_indicator(rows, labels, n, k).T @ truth).astype(float),
            truth.sum(axis=0, dtype=float),
            matrices,
        )

    @property
    def is_rule(self) -> Array:
        shares = self.cast.sum(axis=0) / self.cast.sum()
        is_unlikely = shares[self.cast.argmax(axis=1)] ** (self.votes - 1).clip(0) < RULE_CHANCE
        return np.asarray((np.count_nonzero(self.cast, axis=1) == 1) & is_unlikely)

    @property
    def is_mostly_rules(self) -> bool:
        return bool(2 * self.votes[self.is_rule].sum() > self.votes.sum())

    @property
    def votes(self) -> Array:
        return np.asarray(self.cast.sum(axis=1))

    @property
    def shares(self) -> Array:
        return np.asarray((self.classes + 1) / (self.classes + 1).sum())


class Crowd(NamedTuple):
    """Terms of the log-likelihood of each true class, which add up over a row's votes."""

    by_annotator: Array
    """(A, K)"""
    by_label: Array
    """(K, K), but for rules."""
    by_pair: Array
    """(A, K) what an annotator's label adds to that same class."""
    by_fold: Array
    """(FOLDS·A·K, K) what the annotators' own matrices add, if there are any."""
    is_rule: Array

    def log_likelihoods(self, votes: Cast, folds: Array) -> Array:
        """(n, K), but for a constant in each row."""
        n, (n_annotators, k) = len(folds), self.by_pair.shape
        rows, annotators, labels = votes
        logs = _indicator(rows, annotators, n, n_annotators) @ self.by_annotator
        rows, annotators, labels = (part[~self.is_rule[annotators]] for part in votes)
        logs += _indicator(rows, labels, n, k) @ self.by_label
        np.add.at(logs, (rows, labels), self.by_pair[annotators, labels])
        if self.by_fold.size:
            lines = (folds[rows] * n_annotators + annotators) * k + labels
            logs += _indicator(rows, lines, n, len(self.by_fold)) @ self.by_fold
        return np.asfortranarray(logs)  # NumPy is slow to reduce along a short last axis.

    @classmethod
    def of(cls, tally: Tally, precisions: Array | None = None) -> Self:
        """`precisions` are those of `agreed_precisions`, where most votes are by rules."""
        habits, is_rule, k = Habits.of(tally), tally.is_rule, len(tally.classes)
        by_annotator, by_label = np.log(habits.slips), np.log(habits.mistakes + np.eye(k))
        by_pair = np.log(habits.accuracy) - by_annotator - np.log(habits.tilts)
        by_fold = _own_matrices(tally.matrices, habits) if tally.matrices.size else np.zeros(0)
        if precisions is None:
            shares = tally.shares[tally.cast.argmax(axis=1)]
            gains = logit(_shrunk(tally.right.sum(axis=1), tally.votes, shares)) - logit(shares)
        else:
            gains = logit(precisions) - logit(1 / k)
        by_annotator[is_rule] = (gains[:, None] * (tally.cast > 0))[is_rule]
        terms = (term.astype(np.float32) for term in (by_annotator, by_label, by_pair, by_fold))
        by_annotator, by_label, by_pair, by_fold = terms
        return cls(by_annotator, by_label, by_pair, by_fold, is_rule)


class Habits(NamedTuple):
    """P(a gives the wrong label l | true class k) = slips[a, k] · mistakes[l, k] · tilts[a, l]."""

    accuracy: Array
    slips: Array
    mistakes: Array
    tilts: Array

    @classmethod
    def of(cls, tally: Tally) -> Self:
        k = len(tally.classes)
        overall = (tally.right.sum() + 1) / (tally.votes.sum() + 2)
        skill = _shrunk(tally.right.sum(axis=1), tally.votes, overall)
        ease = _shrunk(tally.right.sum(axis=0), tally.seen.sum(axis=0), overall)
        accuracy = expit(logit(skill)[:, None] + logit(ease) - logit(overall))
        mistakes = (tally.pooled + 1) * (1 - np.eye(k))
        mistakes /= mistakes.sum(axis=0)
        missed, wrong = (np.maximum(part - tally.right, 0) for part in (tally.seen, tally.cast))
        tilts = (wrong + PSEUDO_VOTES) / (missed @ mistakes.T + PSEUDO_VOTES)
        return cls(accuracy, (1 - accuracy) / (tilts @ mistakes), mistakes, tilts)

    @property
    def matrices(self) -> Array:
        """(A, K, K) by annotator, label and true class."""
        wrong = self.slips[:, None] * self.mistakes * self.tilts[:, :, None]
        return np.asarray(wrong + self.accuracy[:, None] * np.eye(len(self.mistakes)))


def _own_matrices(counts: Array, habits: Habits) -> Array:
    """The logarithm of each fold's matrices over those that the habits give."""
    others, usual = np.maximum(counts.sum(axis=0) - counts, 0), habits.matrices
    ratios, totals = others / usual, others.sum(axis=2, keepdims=True)
    candidates = (np.log((ratios + pseudo) / (totals + pseudo)) for pseudo in SHRINKAGES)
    best = max(candidates, key=lambda logs: float(np.vdot(counts, logs)))
    return np.asarray(best.reshape(-1, counts.shape[-1]))


def agreed_precisions(votes: Cast, n_annotators: int, k: int) -> Array:
    """Each rule's precision, from the rows where it meets others, if classes are equally common.

    A classifier cannot judge rules, since it reads the same features and learns to copy them.
    """
    rows, annotators, labels = votes
    is_met, n = np.bincount(rows)[rows] > 1, len(np.unique(rows))
    cast, met = (np.bincount(annotators, counted, n_annotators) for counted in (None, is_met))
    # A rule that votes on more rows than a class has must be wrong on the rest.
    highest, precisions = n / k / np.maximum(cast, 1), np.full(n_annotators, USUAL_PRECISION)
    for _ in range(AGREEMENT_STEPS):
        logs = np.zeros((rows.max() + 1, k))
        np.add.at(logs, (rows, labels), (logit(precisions) - logit(1 / k))[annotators])
        right = np.bincount(annotators, softmax(logs, 1)[rows, labels] * is_met, n_annotators)
        precisions = np.minimum(_shrunk(right, met, USUAL_PRECISION), highest)
        # Where it votes alone, its label is taken to be at least twice as likely as any other.
        lone = (cast - met) / np.maximum(cast, 1)
        precisions += lone * np.maximum(2 / (k + 1) - precisions, 0)
    return np.asarray(np.maximum(precisions, 1 / k))


def _shrunk(part: Array, whole: Array, usual: Array | float) -> Array:
    return np.asarray((part + PSEUDO_VOTES * usual) / (whole + PSEUDO_VOTES))


def _indicator(rows: Array, columns: Array, n_rows: int, n_columns: int) -> csr_array:
    """A 1 for each vote. `rows` must be rising."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=n_rows))])
    return csr_array((np.ones(len(rows), np.float32), columns, starts), (n_rows, n_columns))
