"""Many classes: a normal cluster for each, and three ways to get a label wrong.

The clusters share one covariance, so the best classifier there can be is linear.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from streamhs.data.synthetic import CLUSTER_ADVERSARIES
from streamhs.support.errors import InputError
from streamhs.support.types import Array

MAX_CLASSES = 10_000
# Tables with a column for each class are made this many values at a time.
TABLE_VALUES = 2**21
# The separation is set on a simulated sample: this many rows, or fewer where classes are many.
SIMULATED_ROWS, SIMULATED_SCORES = 200_000, 2**25
# `far` gives a row the least fitting of this many other classes.
FAR_CHOICES = 4


@dataclass(frozen=True)
class Clusters:
    classes: int
    features: int
    noise: float
    adversary: str
    overlap: float
    """The error of the best classifier, on true labels."""
    correlation: float
    """Of neighbouring columns."""
    seed: int

    def __post_init__(self) -> None:
        if self.adversary not in CLUSTER_ADVERSARIES:
            raise InputError(
                f"adversary={self.adversary!r} is not for {self.classes} classes. Choose from "
                f"{', '.join(CLUSTER_ADVERSARIES)}."
            )
        if not (0 < self.overlap <= 0.6 and abs(self.correlation) < 1):
            raise InputError(
                f"overlap={self.overlap} must be above 0 and at most 0.6, and "
                f"correlation={self.correlation} between -1 and 1."
            )

    def draw(self, random: np.random.Generator, size: int, rows: int) -> tuple[Array, Array, Array]:
        """The first `rows` of a batch of `size`: features, labels, and which labels are wrong."""
        truth = random.integers(self.classes, size=size)[:rows]
        uniform = random.random(size)[:rows]
        others = random.integers(1, self.classes, (size, FAR_CHOICES))[:rows] + truth[:, None]
        others %= self.classes
        X = random.standard_normal((len(truth), self.features), np.float32)
        flipped = uniform < self.noise
        if self.adversary == "far":  # No BLAS, whose bits vary.
            flipped = np.einsum("ij,ij->i", X, self._far_sides[truth]) > ndtri(1 - self.noise)
        X += np.float32(self._separation) * self._centres[truth]

        wrong = others[flipped, 0]
        if self.adversary == "neighbour":
            wrong = self._neighbours[truth[flipped]]
        elif self.adversary == "far":
            fits = np.einsum("ij,ikj->ik", X[flipped], self._centres[others[flipped]])
            wrong = others[flipped, fits.argmin(axis=1)]
        truth[flipped] = wrong
        return self._mixed(X), truth.astype(np.int8 if self.classes <= 128 else np.int16), flipped

    @property
    def coef(self) -> Array:
        """Of shape (classes, features). The softmax of coef·x is each true class's probability."""
        rho = self.correlation
        coef = self._centres.astype(np.float64) * self._separation / self._gain
        coef[:, 1:] /= np.sqrt(1 - rho**2)
        coef[:, :-1] -= rho * coef[:, 1:]
        return coef

    def _mixed(self, X: Array) -> Array:
        """Each column takes on part of the one before it. `coef` undoes this."""
        X *= np.float32(self._gain)
        if rho := self.correlation:
            X[:, 1:] *= np.float32(np.sqrt(1 - rho**2))
            for j in range(1, self.features):
                X[:, j] += np.float32(rho) * X[:, j - 1]
        return X

    @property
    def _gain(self) -> float:
        """Keeps the features' variance near 1, however far apart the clusters are."""
        return float((1 + self._separation**2 / self.features) ** -0.5)

    @cached_property
    def _centres(self) -> Array:
        return self._unit_vectors(0)

    @cached_property
    def _far_sides(self) -> Array:
        """Away from the other clusters, and to one side so that the wrong labels tilt a fit."""
        return _normalised(self._centres + self._unit_vectors(1))

    @cached_property
    def _neighbours(self) -> Array:
        centres, nearest = self._centres.astype(np.float64), []
        for part in self._parts(self.classes):
            cosines = centres[part] @ centres.T
            cosines[np.arange(len(part)), part] = -np.inf
            nearest.append(cosines.argmax(axis=1))
        return np.concatenate(nearest)

    @cached_property
    def _separation(self) -> float:
        """The centres' distance from 0 at which a share `overlap` of the rows is nearer another."""
        random, centres = np.random.default_rng([self.seed, 2]), self._centres.astype(np.float64)
        # Only the noise within the span of the centres matters.
        if self.classes < self.features:
            centres = centres @ np.linalg.qr(centres.T).Q
        least = []
        for part in self._parts(min(SIMULATED_ROWS, SIMULATED_SCORES // self.classes)):
            own, noise = part % self.classes, random.standard_normal((len(part), centres.shape[1]))
            leads = noise @ centres.T
            leads -= leads[np.arange(len(part)), own, None]
            gaps = np.maximum(1 - centres[own] @ centres.T, 1e-12)
            least.append((leads / gaps).max(axis=1))
        # Rounding removes the last bits, which vary with the BLAS.
        return float(f"{np.quantile(np.concatenate(least), 1 - self.overlap):.3g}")

    def _unit_vectors(self, stream: int) -> Array:
        random = np.random.default_rng([self.seed, 0, stream])
        return _normalised(random.standard_normal((self.classes, self.features), np.float32))

    def _parts(self, rows: int) -> list[Array]:
        step = max(TABLE_VALUES // max(self.classes, self.features), 1)
        return [np.arange(start, min(start + step, rows)) for start in range(0, rows, step)]


def _normalised(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
