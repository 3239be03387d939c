"""Quick fits to a sample, by which feature maps are proposed and compared.

The model is logistic regression in which a share ρ of the labels are drawn at random:

    P(class k) = (1 − ρ)·softmax(scores)ₖ + ρ/K

ρ is fitted too. A row's loss is at most log(K/ρ), so a wrong label has little influence.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from streamhs.boundaries.sample import Sample
from streamhs.data.mapper import map_dense
from streamhs.model.feature_map import FeatureMap
from streamhs.model.linear import predicted_codes
from streamhs.support.types import Array

# Ridges on standardised features, in units of one row's loss. They are tried in this order.
RIDGES = tuple(512 / 8**step for step in range(7))
# The next ridge is tried while the last one lowered the held-out loss by this share.
WORTH_GOING_ON = 0.005
# The bounds of ρ, and where it starts.
LEAST_FLOOR, MOST_FLOOR, FIRST_FLOOR = 0.002, 0.6, 0.2
# Held-out scores are judged at the best of these scales, so that mere confidence wins nothing.
SCALES = 0.7, 1.0, 1.4, 2.0, 3.0
# A rough fit is enough to compare maps.
ITERATIONS = 30
# A guess at a row's curvature, for the preconditioner. It is at most 1/4.
CURVATURE = 0.05
# Whatever needs no labels, such as a covariance, is measured on this many rows.
MOMENT_ROWS = 4096


class QuickFit(NamedTuple):
    """Coefficients on standardised features, and ρ."""

    coef: Array
    """(k, m + 1), with the intercepts last. Two classes share one score."""
    floor: float


class Misfit(NamedTuple):
    """What a fit leaves. For a useless feature f, ‖Σ residual·f‖² / Σ variance·f² is about χ²₁."""

    residuals: Array
    """(k, n)"""
    variances: Array
    """(n,)"""


class Validated(NamedTuple):
    """How a map does on held-out rows, at its best ridge."""

    feature_map: FeatureMap
    ridge: float
    losses: Array
    """Each row's weighted Brier score, which is bounded and varies less than a count of errors."""
    mistakes: Array
    """Each row's weight if it is misclassified, and otherwise 0."""
    fitted: QuickFit
    """The fit that left out the first fold."""

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def error(self) -> float:
        return float(self.mistakes.mean())


def lead(losses: Array, others: Array) -> float:
    """How much lower the mean of `losses` is, in standard errors of the paired difference."""
    gains = others - losses
    return float(gains.mean() * math.sqrt(len(gains)) / (gains.std() or 1.0))


class Trial:
    """A sample's standardised features under one map."""

    def __init__(self, sample: Sample, feature_map: FeatureMap) -> None:
        self.sample, self.feature_map = sample, feature_map
        self.features = features = map_dense(feature_map, sample.X)
        features -= features.mean(axis=0, dtype=float).astype(np.float32)
        spreads = np.sqrt(np.einsum("ij,ij->j", features, features) / len(features))
        self.spreads = np.where(spreads > 1e-6, spreads, np.float32(np.inf))
        features /= self.spreads

    def judged(self, near: float = RIDGES[0]) -> Validated:
        """Lower the ridge, from a step above `near`, for as long as held-out rows gain by it."""
        results: list[Validated] = []
        for validated in self.along([ridge for ridge in RIDGES if ridge <= 8 * max(near, 1)]):
            results.append(validated)
            if results[1:] and validated.loss > (1 - WORTH_GOING_ON) * results[-2].loss:
                break
        return min(results, key=lambda validated: validated.loss)

    def along(self, ridges: Iterable[float]) -> Iterator[Validated]:
        """The result at each ridge. Each fit starts from the one before."""
        sample, folds = self.sample, self.sample.folds
        rows = np.concatenate(list(map(np.flatnonzero, folds)))
        codes, weights = sample.codes[rows], sample.weights[rows]
        fits = [self._origin] * len(folds)
        for ridge in ridges:
            fits = [self.fit(ridge, g, ~fold) for g, fold in zip(fits, folds, strict=True)]
            pairs = zip(fits, folds, strict=True)
            scores = np.hstack([self._scores(fitted.coef)[:, fold] for fitted, fold in pairs])
            mistakes = weights * (predicted_codes(scores) != codes)
            losses = min((_briers(scale * scores, codes, weights) for scale in SCALES), key=np.sum)
            yield Validated(self.feature_map, ridge, losses, mistakes, fits[0])

    def fit(
        self, ridge: float, start: QuickFit | None = None, rows: Array | None = None
    ) -> QuickFit:
        """To all the rows, or to those of a mask."""
        sample, (variances, axes) = self.sample, self._principal_axes
        coef, floor = start or self._origin
        weights = (sample.weights if rows is None else sample.weights * rows).astype(np.float32)
        n, k = float(weights.sum()) or 1.0, len(coef)
        # Along the principal axes and in these units, the loss curves alike in every direction.
        units = np.append(variances + ridge * k / (CURVATURE * n), 1).astype(np.float32) ** -0.5

        def fit_at(point: Array) -> QuickFit:
            coef = point[:-1].reshape(k, -1).astype(np.float32) * units
            coef[:, :-1] = coef[:, :-1] @ axes.T
            return QuickFit(coef, LEAST_FLOOR + MOST_FLOOR * float(expit(point[-1])))

        def objective(point: Array) -> tuple[float, Array]:
            coef, floor = fit_at(point)
            loss, slopes, floor_slope = _loss(self._scores(coef), sample.codes, weights, floor)
            loss += ridge / 2 * float(np.square(coef[:, :-1]).sum())
            gradient = (slopes @ self.features + ridge * coef[:, :-1]) @ axes
            gradient = np.column_stack([gradient, slopes.sum(axis=1)]) * units
            floor_slope *= MOST_FLOOR * float(expit(point[-1]) * expit(-point[-1]))
            return loss / n, np.append(gradient.astype(float), floor_slope) / n

        point = np.column_stack([coef[:, :-1] @ axes, coef[:, -1]]) / units
        # A strong ridge drives ρ to 0, where its slope vanishes, so it never starts from there.
        floor_point = logit(np.clip(floor, FIRST_FLOOR, 0.9 * MOST_FLOOR) / MOST_FLOOR)
        return fit_at(_descend(objective, np.append(point.astype(float), floor_point)))

    def chances(self, fitted: QuickFit) -> Array:
        """(K, n)"""
        chances = _softmax(self._scores(fitted.coef))
        return np.asarray((1 - fitted.floor) * chances + fitted.floor / len(chances))

    def impurities(self, fitted: QuickFit) -> Array:
        """Each row's Gini impurity: the chance that two draws of its true class would differ."""
        return np.asarray(np.maximum(1 - np.square(_softmax(self._scores(fitted.coef))).sum(0), 0))

    def misfit(self, fitted: QuickFit) -> Misfit:
        codes, weights = self.sample.codes, self.sample.weights
        residuals = -self.chances(fitted)
        expected = 1 - np.square(residuals).sum(axis=0)
        residuals[codes, np.arange(len(codes))] += 1
        # With its own square in its variance, no single row can make a feature look useful.
        variances = (expected + np.square(residuals).sum(axis=0)) / 2
        if len(residuals) == 2:
            residuals = math.sqrt(2) * residuals[1:]
        return Misfit((weights * residuals).astype("f4"), (weights**2 * variances).astype("f4"))

    def importance(self, fitted: QuickFit) -> Array:
        """For each column, the standard deviation of the scores' terms that depend on it."""
        terms: list[list[int]] = [[] for _ in range(self.sample.n_columns)]
        for feature, columns in enumerate(self.feature_map.sources()):
            for column in columns:
                terms[column].append(feature)
        rows = self.features[:MOMENT_ROWS]
        return np.sqrt([(fitted.coef[:, own] @ rows[:, own].T).var(axis=1).sum() for own in terms])

    @property
    def _origin(self) -> QuickFit:
        k = 1 if self.sample.n_classes == 2 else self.sample.n_classes
        return QuickFit(np.zeros((k, self.features.shape[1] + 1), np.float32), FIRST_FLOOR)

    @cached_property
    def _principal_axes(self) -> tuple[Array, Array]:
        rows = self.features[: max(MOMENT_ROWS, 6 * self.features.shape[1])]
        variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        return np.maximum(variances, 0), axes

    def _scores(self, coef: Array) -> Array:
        return np.asarray(coef[:, :-1] @ self.features.T + coef[:, -1:])


def _descend(objective: Callable[[Array], tuple[float, Array]], start: Array) -> Array:
    options = {"maxiter": ITERATIONS, "maxfun": 2 * ITERATIONS, "ftol": 1e-5, "maxcor": 6}
    return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)


def _softmax(scores: Array) -> Array:
    if len(scores) == 1:
        scores = np.vstack([np.zeros_like(scores), scores])
    powers = np.exp(np.maximum(scores - scores.max(axis=0), -30))  # Lower ones are slow, and 0.
    return np.asarray(powers / powers.sum(axis=0))


def _briers(scores: Array, codes: Array, weights: Array) -> Array:
    """Each row's weighted Brier score, at the ρ that suits these rows best."""
    misses = _softmax(scores)
    to_random = 1 / len(misses) - misses
    misses[codes, np.arange(len(codes))] -= 1
    slope, size = (weights @ (own * to_random).sum(axis=0) for own in (misses, to_random))
    floor = np.float32(np.clip(-slope / (size or 1.0), 0, MOST_FLOOR))
    return np.asarray(weights * np.square(misses + floor * to_random).sum(axis=0))


def _loss(scores: Array, codes: Array, weights: Array, floor: float) -> tuple[float, Array, float]:
    """The summed loss, and its slopes in the scores and in the floor."""
    slopes, given = _softmax(scores), (codes, np.arange(len(codes)))
    own, at_random = slopes[given], 1 / len(slopes)
    likelihoods = (1 - floor) * own + floor * at_random
    slopes[given] -= 1
    slopes = slopes[-len(scores) :] * (weights * (1 - floor) * own / likelihoods)
    loss = -float(np.sum(weights * np.log(likelihoods), dtype=float))
    return loss, slopes, float(weights @ ((own - at_random) / likelihoods))
