"""Choosing among halfspaces by how they do on held-out rows."""

from dataclasses import dataclass, field

import numpy as np

from streamhs.model.probabilities import Calibration
from streamhs.support.types import Array

# In standard errors of the difference. A later candidate has a narrower band, and so more
# variance: it must win by a little. Chance alone rarely gives a clear win.
CAUTION = 0.5
CLEARLY = 2.0
# A candidate this implausible adds nothing to a blend.
NEGLIGIBLE = 0.1
# A ranking may give up this share of what the scores tell of the labels: about 0.002 of AUC.
RANKING_SLACK = 0.02


@dataclass
class Contest:
    """The scores that some candidates give the same held-out rows."""

    codes: Array
    weights: Array
    scores: list[Array] = field(default_factory=list)
    mistakes: list[Array] = field(default_factory=list)

    def enter(self, scores: Array) -> None:
        self.scores.append(scores)
        self.mistakes.append(self._mistakes(scores))

    def choose(self, caution: float = CAUTION, among: list[int] | None = None) -> int:
        """The first candidate that is about as good as the best."""
        among = among or list(range(len(self.scores)))
        return among[int(np.argmax(self.lags(among) <= caution))]

    def shares(self) -> Array:
        """Each candidate's share of a blend, by how well it could be the best but for chance.

        The first candidate must be logistic regression, which sets the standard for a ranking.
        """
        shares = np.zeros(len(self.scores))
        plausible = np.flatnonzero(np.exp(-(self.lags() ** 2) / 2) >= NEGLIGIBLE).tolist()
        among = self._sound_rankers(sorted({0, *plausible}))
        shares[among] = np.exp(-(self.lags(among) ** 2) / 2)
        shares[shares < NEGLIGIBLE] = 0
        best = int(shares.argmax())
        # A blend fails where its candidates lie in different valleys, with a ridge between them.
        if lag(self._mistakes(shares @ self.scores), self.mistakes[best]) > CLEARLY / 2:
            return np.asarray(np.eye(len(shares))[best])
        return np.asarray(shares / shares.sum())

    def lags(self, among: list[int] | None = None) -> Array:
        """How many standard errors each candidate's error is above the best one's."""
        mistakes = [self.mistakes[k] for k in among] if among else self.mistakes
        best = min(mistakes, key=np.sum)
        return np.array([lag(own, best) for own in mistakes])

    def has_peaked(self) -> bool:
        """Whether the last candidate is clearly worse than the best, or the last two are worse."""
        lags = self.lags()
        return bool(lags[-1] > CLEARLY or (len(lags) > 2 and lags[-2:].min() > CAUTION))

    def _sound_rankers(self, among: list[int]) -> list[int]:
        """The candidates but those that rank the rows clearly worse, for no clear gain in error.

        Error looks only at the boundary. Where a class is rare or mostly unlabelled, it cannot
        tell a good ranking from none. The likelihood of the calibrated scores can.
        """
        surprises = {k: self._surprises(self.scores[k]) for k in among}
        likeliest = min(among, key=lambda k: surprises[k].sum())
        constant = min((self._mistakes(score) for score in (-1.0, 1.0)), key=np.sum)
        least = surprises[likeliest].sum()
        told = constant_loss(np.bincount(self.codes, self.weights)) - least
        return [
            k
            for k in among
            if surprises[k].sum() <= least + RANKING_SLACK * told
            or lag(surprises[k], surprises[likeliest]) <= CLEARLY
            or all(lag(m, self.mistakes[k]) > CLEARLY for m in (self.mistakes[likeliest], constant))
        ]

    def _mistakes(self, scores: Array | float) -> Array:
        return np.asarray(self.weights * ((scores > 0) != self.codes), float)

    def _surprises(self, scores: Array) -> Array:
        second = Calibration.fit(scores, self.codes, self.weights).probability(scores)
        chances = np.maximum(np.where(self.codes, second, 1 - second), 1e-12)
        return np.asarray(-self.weights * np.log(chances))


def constant_loss(class_weights: Array) -> float:
    """The logistic loss of a model that knows only how common each class is."""
    shares = np.maximum(class_weights / class_weights.sum(), 1e-300)
    return float(-class_weights @ np.log(shares))


def lag(losses: Array, others: Array) -> float:
    """By how many standard errors the sum of these losses exceeds that of the same rows' others."""
    differences = losses - others
    return float(differences.sum() / max(np.linalg.norm(differences), 1e-12))
