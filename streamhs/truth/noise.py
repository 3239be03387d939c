"""How labels go wrong, learned from the reviewed rows.

With x a row, S its log-probabilities from a model that did not see it, e its label as a one-hot
vector or its votes as probabilities, and L their log-likelihood,

    P(true label) = softmax(a·S + b·L + c + S·A + e·C + x·W).

An audit chooses rows by what this conditions on, so that choice needs no weights.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.model.linear import Linear
from streamhs.support.types import Array

# Ridges on the pattern, which is c, A, C and W. An infinite one leaves only a and b.
NO_PATTERN, RIDGES = np.inf, (10.0, 3.0, 1.0)
# This one pulls a and b to 1.
TRUST_RIDGE = 1.0
# Rows are scaled to this length for W, where a one-hot label has a length of 1 for C.
ROW_LENGTH = 2.0
# With more classes, each has too few answers for A and W, and C has only the mistakes seen.
MOST_FULL_CLASSES = 24
FOLDS = 5
# The ridge is chosen on no more than this many rows, and this many of their scores.
MOST_ROWS, MOST_SCORES = 2**12, 2**18
# A pattern is used if it predicts unseen answers better than none by this many standard errors.
# Few answers give a poor standard error, so it must also gain this much log-likelihood: 20 to 1.
SUPPORT, LEAST_GAIN = 1.5, 3.0


class Clues(NamedTuple):
    """What is known of some rows' true labels. The arrays are (n, K)."""

    features: Matrix
    scores: Array
    likelihoods: Array
    labels: Array

    def take(self, mask: Array) -> Self:
        features, scores, likelihoods, labels = self
        rows = np.flatnonzero(mask)
        return type(self)(features.take(rows), scores[rows], likelihoods[rows], labels[rows])


class NoiseModel(NamedTuple):
    trust: Array
    """a and b."""
    offsets: Array
    by_label: Array
    by_score: Array
    by_features: Linear | None
    ridge: float

    @property
    def has_pattern(self) -> bool:
        return self.ridge < NO_PATTERN

    def logits(self, clues: Clues) -> Array:
        logits = self.trust[0] * clues.scores + self.trust[1] * clues.likelihoods
        if self.has_pattern:
            logits += self.offsets + clues.labels @ self.by_label
        if self.by_score.size:
            logits += clues.scores @ self.by_score
        if self.by_features:
            logits += self.by_features.scores(clues.features).T
        return np.asarray(logits)

    def losses(self, clues: Clues, answers: Array) -> Array:
        return np.asarray(-log_softmax(self.logits(clues), 1)[np.arange(len(answers)), answers])

    @classmethod
    def fit(cls, clues: Clues, answers: Array, ridge: float) -> "NoiseModel":
        (n, k), has_pattern = clues.scores.shape, ridge < NO_PATTERN
        is_full = has_pattern and k <= MOST_FULL_CLASSES and n > 0
        is_free = np.full((k, k), is_full) | np.eye(k, dtype=bool)
        is_free[clues.labels.argmax(axis=1), answers] = True
        rows = _Standardised.of(clues.features) if is_full else None
        cuts = np.cumsum([2, k, is_free.sum(), k * k * is_full, k * len(rows.scale) if rows else 0])
        # The parameters are in units of their prior spread, so that each has a ridge of 1.
        units = np.full(cuts[-1], ridge**-0.5)
        units[:2] = TRUST_RIDGE**-0.5
        units[cuts[2] : cuts[3]] /= max(float(clues.scores.std()), 1.0) if n else 1

        def model_at(point: Array) -> tuple[NoiseModel, Array]:
            trust, offsets, free, by_score, coef = np.split(point * units, cuts[:-1])
            by_label = np.zeros((k, k), np.float32)
            by_label[is_free] = free
            parts = (part.astype(np.float32) for part in (1 + trust, offsets, by_score))
            trust, offsets, by_score = parts
            model = cls(trust, offsets, by_label, by_score.reshape(-1, k), None, ridge)
            return model, coef.reshape(-1, k).astype(np.float32)

        def cost(point: Array) -> tuple[float, Array]:
            model, coef = model_at(point)
            logs = log_softmax(model.logits(clues) + (rows.values @ coef if rows else 0), axis=1)
            slopes, own = np.exp(logs), (np.arange(n), answers)
            slopes[own] -= 1
            parts: list[Any] = [
                [np.vdot(clues.scores, slopes), np.vdot(clues.likelihoods, slopes)],
                slopes.sum(axis=0),
                (clues.labels.T @ slopes)[is_free],
            ]
            if rows:
                parts += [(clues.scores.T @ slopes).ravel(), (rows.values.T @ slopes).ravel()]
            value = point @ point / 2 - logs[own].sum(dtype=float)
            return float(value), point + units * np.concatenate(parts)

        start, options = np.zeros(cuts[-1]), {"ftol": 1e-5}
        model, coef = model_at(
            minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x
        )
        return model._replace(by_features=rows.linear(coef)) if rows else model

    def with_columns(self, columns: Array) -> Self:
        return self._replace(by_features=self.by_features and narrowed(self.by_features, columns))


class _Standardised(NamedTuple):
    """Rows in units that suit one ridge: (x[columns] − centre[columns]) / scale."""

    values: Any
    columns: Array
    centre: Array
    scale: Array

    @classmethod
    def of(cls, features: Matrix) -> Self:
        n, d = features.shape
        centre = np.zeros(d, features.precision)
        if isinstance(features, CsrMatrix):
            starts, indices, data = features.arrays
            entries = slice(starts[0], starts[-1])
            columns, places = np.unique(indices[entries], return_inverse=True)
            scale = np.ones(len(columns))  # Words keep their weights, and large numbers shrink.
            np.maximum.at(scale, places, np.abs(data[entries]))
            data = data[entries] / scale[places]
            values = csr_array((data, places, starts - starts[0]), (n, len(columns)))
        else:
            data = features.to_array().astype(float)
            centre[:], columns = data.mean(axis=0), np.flatnonzero(np.ptp(data, axis=0))
            scale = data[:, columns].std(axis=0)
            values = data = (data - centre)[:, columns] / scale
        shrink = (float(np.vdot(data, data)) / n) ** 0.5 / ROW_LENGTH or 1.0
        return cls((values / shrink).astype(np.float32), columns, centre, scale * shrink)

    def linear(self, coef: Array) -> Linear:
        whole = np.zeros((coef.shape[1], len(self.centre)), self.centre.dtype)
        whole[:, self.columns] = coef.T / self.scale
        return Linear(whole, np.zeros(len(whole)), self.centre)


def narrowed(linear: Linear, columns: Array) -> Linear:
    """The same scores, for rows that have values in only these columns."""
    centre = np.zeros(len(columns), linear.centre.dtype)
    return Linear(linear.coef[:, columns], linear.intercept, centre)


def folds_among(n_rows: int) -> list[Array]:
    """Masks that part the reviewed rows at random."""
    numbers = np.random.default_rng(0).permutation(n_rows) % FOLDS
    return [numbers == fold for fold in range(min(FOLDS, n_rows))]


def held_out_losses(clues: Clues, answers: Array, ridge: float, stride: int = 1) -> Array:
    """Each answer's loss, under a model of the other folds, or of every `stride`th row of them."""
    losses, is_used = np.zeros(len(answers)), np.arange(len(answers)) % stride == 0
    for is_held in folds_among(len(answers)):
        seen = is_used & ~is_held
        model = NoiseModel.fit(clues.take(seen), answers[seen], ridge)
        losses[is_held] = model.losses(clues.take(is_held), answers[is_held])
    return losses


def supported_ridge(clues: Clues, answers: Array) -> float:
    """The weakest ridge, and so the most of the pattern, that unseen answers speak for."""
    n, k = clues.scores.shape
    some = np.arange(n) % -(-n // min(MOST_ROWS, MOST_SCORES // k)) == 0
    clues, answers = clues.take(some), answers[some]
    chosen, best = NO_PATTERN, held_out_losses(clues, answers, NO_PATTERN)
    for ridge in RIDGES:
        losses = held_out_losses(clues, answers, ridge)
        gains = best - losses
        is_clear = standard_errors(gains) > SUPPORT and gains.sum() > LEAST_GAIN
        if not (is_clear if chosen == NO_PATTERN else gains.sum() > 1):
            break
        chosen, best = ridge, losses
    return chosen


def standard_errors(gains: Array) -> float:
    """How far the sum of these is above 0."""
    return float(gains.sum() / max(np.linalg.norm(gains), 1e-9))
