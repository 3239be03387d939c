"""Choosing among models by how they do on held-out rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.model.softmax import Rankings, SoftmaxCalibration
from streamhs.solvers.objective import RowLoss
from streamhs.solvers.result import Round
from streamhs.support.types import Array

T = TypeVar("T")

# In standard errors of the difference. A later candidate is more robust, and so has more
# variance: it must win by a little. Chance alone rarely gives a clear win.
CAUTION, CLEARLY = 0.5, 2.0
# The part of a cost that is Brier score. More would favour a model that hedges over a right one.
BRIER_SHARE = 1 / 8
# A candidate this implausible adds nothing to a blend.
NEGLIGIBLE_SHARE = 0.1
# A ranking may give up this share of what the scores tell of the labels: about 0.002 of AUC.
RANKING_SLACK = 0.02
RIDGE_FACTOR, MOST_MOVES = 10**0.5, 12
# Margins are counted in bins of this width in their logarithm, to find the scale that suits them.
BIN_WIDTH = 1 / 8


@dataclass(frozen=True)
class Outcome:
    """How one model does on some rows."""

    margins: Array
    """The score of each row's label, less the best of the others."""
    weights: Array
    rankings: Rankings | None = None
    """For many classes."""

    @classmethod
    def of(cls, fits: Iterable[tuple[Linear, Block]]) -> Self:
        """Of each model on its rows, one after another."""
        margins, weights, rankings = [], [], []
        for linear, rows in fits:
            weights.append(rows.weights)
            for part, scores in linear.score_tiles(rows.features):
                if len(scores) == 1:
                    margins.append(np.where(rows.codes[part], scores[0], -scores[0]))
                else:
                    rankings.append(ranked := Rankings.of(scores, rows.codes[part]))
                    margins.append(np.where(ranked.own < 0, ranked.own, -ranked.groups[1]))
        joined = Rankings.joined(rankings) if rankings else None
        return cls(
            np.concatenate(margins, dtype=float), np.concatenate(weights, dtype=float), joined
        )

    @cached_property
    def errors(self) -> Array:
        return np.asarray(self.weights * (self.margins <= 0))

    @cached_property
    def briers(self) -> Array:
        """Half of each row's Brier score, once the scores are calibrated to these rows.

        It is smooth, so it tells models apart on fewer rows than their errors do, and it still can
        where a class is so rare that no model beats the majority. Unlike the likelihood it is
        bounded, so wrong labels far from the boundary cannot decide it.
        """
        if self.rankings:
            calibration = SoftmaxCalibration.fit(self.rankings, self.weights / self.weights.mean())
            return np.asarray(self.weights * calibration.briers(self.rankings) / 2)
        return np.asarray(self.weights * _squared_miss(self._best_sharpness() * self.margins))

    @cached_property
    def costs(self) -> Array:
        """What models are chosen by. Errors are what counts, and Brier scores steady them."""
        return np.asarray(self.errors + BRIER_SHARE * (self.briers - self.errors))

    def measured(self) -> Self:
        """With its Brier scores worked out now, on this thread."""
        _ = self.briers
        return self

    def round(self, stage: str) -> Round:
        n, total = len(self.margins), self.weights.sum()
        return Round(stage, n, self.errors.sum() * n / total, 0.0, loss=self.briers.sum() / total)

    def _best_sharpness(self) -> float:
        sizes = np.abs(self.margins)
        logs = np.log(np.maximum(sizes, 1e-9 * sizes.max(initial=0) or 1e-300))
        bins = 2 * ((logs - logs.min(initial=0)) / BIN_WIDTH).astype(np.intp) + (self.margins > 0)
        counts, sums = (np.bincount(bins, self.weights * part) for part in (1, self.margins))
        means = sums[counts > 0] / counts[counts > 0]
        grid = np.arange(-logs.max(initial=0) - 4, -logs.min(initial=0) + 4, 0.5)
        for _ in range(2):
            totals = (
                _squared_miss(np.exp(np.minimum(grid, 600))[:, None] * means) @ counts[counts > 0]
            )
            best = grid[totals.argmin()]
            grid = best + np.linspace(-0.5, 0.5, 25)
        return float(np.exp(min(best, 600)))


def lag(losses: Array, others: Array) -> float:
    """By how many standard errors the sum of these losses exceeds that of the same rows' others."""
    differences = losses - others
    return float(differences.sum() / max(np.linalg.norm(differences), 1e-9))


def lags(outcomes: Sequence[Outcome]) -> Array:
    """How many standard errors each one's cost is above the best one's."""
    best = min((outcome.costs for outcome in outcomes), key=np.sum)
    return np.array([lag(outcome.costs, best) for outcome in outcomes])


def choose(outcomes: Sequence[Outcome], caution: float = CAUTION) -> int:
    """The first that is about as good as the best."""
    return int(np.argmax(lags(outcomes) <= caution))


def has_peaked(outcomes: Sequence[Outcome]) -> bool:
    """Whether the last is clearly worse than the best, or the last two are worse."""
    behind = lags(outcomes)
    return bool(behind[-1] > CLEARLY or (len(behind) > 2 and behind[-2:].min() > CAUTION))


def blend_shares(outcomes: Sequence[Outcome], codes: Array) -> Array:
    """Each one's share of a blend, by how well it could be the best but for chance.

    The first must be logistic regression, which sets the standard for a ranking. All their margins
    must be in standard deviations.
    """
    shares = np.zeros(len(outcomes))
    plausible = np.flatnonzero(np.exp(-(lags(outcomes) ** 2) / 2) >= NEGLIGIBLE_SHARE).tolist()
    among = _sound_rankers({k: outcomes[k] for k in sorted({0, *plausible})}, codes)
    shares[among] = np.exp(-(lags([outcomes[k] for k in among]) ** 2) / 2)
    shares[shares < NEGLIGIBLE_SHARE] = 0
    best, shares = int(shares.argmax()), shares / shares.sum()
    mean = Outcome(shares @ [outcome.margins for outcome in outcomes], outcomes[0].weights)
    # Averaging models from different local minima can be worse than either. A mean of margins
    # against different rival classes would overstate that, but one score has no rivals.
    if not outcomes[0].rankings and lag(mean.costs, outcomes[best].costs) > CLEARLY / 2:
        return np.asarray(np.eye(len(shares))[best])
    return np.asarray(shares)


def with_best_ridge(
    first: T,
    attempt: Callable[[T, float], T],
    outcome_of: Callable[[T], Outcome],
    may_rise: bool = True,
) -> T:
    """Lower the ridge while that helps, or else raise it. `attempt` multiplies it by a factor."""
    best, outcome = first, outcome_of(first)
    for factor in [1 / RIDGE_FACTOR] + [RIDGE_FACTOR] * may_rise:
        for _ in range(MOST_MOVES):
            trial = attempt(best, factor)
            if not is_better(tried := outcome_of(trial), outcome):
                break
            best, outcome = trial, tried
        if best is not first:
            break
    return best


def gains_by_scaling(linear: Linear, rows: Block, factor: float) -> bool:
    """Whether scores times this factor have a clearly lower logistic loss on these rows."""
    plain, scaled = (RowLoss(rows, Loss.LOGISTIC, 0) for _ in range(2))
    for part, scores in linear.score_tiles(rows.features):
        scaled.slopes(part, factor * scores)
        plain.slopes(part, scores)
    return scaled.total < 0.99 * plain.total


def constant_loss(class_weights: Array) -> float:
    """The logistic loss of a model that knows only how common each class is."""
    shares = np.maximum(class_weights / class_weights.sum(), 1e-300)
    return float(-class_weights @ np.log(shares))


def is_better(outcome: Outcome, other: Outcome, caution: float = CAUTION) -> bool:
    """Tiny gains can be significant, and are still not worth another fit."""
    is_worth_it = outcome.briers.sum() < (1 - RANKING_SLACK / 20) * other.briers.sum() - 1e-3
    return bool(is_worth_it and lag(other.briers, outcome.briers) > caution)


def _sound_rankers(outcomes: dict[int, Outcome], codes: Array) -> list[int]:
    """All but those that rank the rows clearly worse, for no clear gain in error.

    Where a class is rare or mostly unlabelled, errors cannot tell a good ranking from none.
    """
    best = min(outcomes.values(), key=lambda outcome: outcome.briers.sum())
    class_weights = np.bincount(codes, best.weights)
    majority = best.weights * (codes != class_weights.argmax())
    total = class_weights.sum()
    explained = (total - class_weights @ class_weights / total) / 2 - best.briers.sum()
    return [
        k
        for k, own in outcomes.items()
        if own.briers.sum() <= best.briers.sum() + RANKING_SLACK * max(explained, 0)
        or lag(own.briers, best.briers) <= CLEARLY
        or all(lag(errors, own.errors) > CLEARLY for errors in (best.errors, majority))
    ]


def _squared_miss(margins: Array) -> Array:
    return np.asarray(np.square(0.5 - 0.5 * np.tanh(margins / 2)))
