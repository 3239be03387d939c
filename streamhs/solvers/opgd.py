"""Online projected gradient descent on a narrowing ramp loss: Algorithm 2 of the OPGD paper."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.band_gradient import BINS, REACH
from streamhs.model.linear import Linear
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.result import PASS_LIMIT, Fit, Round
from streamhs.solvers.settings import Settings
from streamhs.solvers.sums import BandSums, SumBand, SumMoments
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.gaussian import NORMAL, distance_from_normal, dkw_width, normal_mass
from streamhs.support.types import Array

# The chance that any round's DKW band fails. It is split evenly over the rounds.
DELTA = 0.05
# A CDF nearer than this to the normal's is close enough, however many rows tell them apart.
NORMALITY_EFFECT = 0.01
# Without epsilon, the angle stops here. Float32 scores resolve no finer band.
SMALLEST_ANGLE = 1e-6


@dataclass(frozen=True)
class Schedule:
    """Angles fall from π/2 by `ratio` a round, down to `floor`."""

    step: float
    ratio: float
    floor: float

    @classmethod
    def of(cls, settings: Settings, threshold: float) -> Self:
        thinness = math.exp(threshold**2 / 2)  # How much thinner the rows lie at t than at 0.
        epsilon = settings.epsilon
        floor = min(epsilon * thinness, math.pi / 2) if epsilon else SMALLEST_ANGLE
        if settings.schedule == "paper" and epsilon:
            s = min(math.log(1 / epsilon) ** -1.5, 1)
            return cls(s * thinness, 1 - s**2 / 64, floor)
        # √(π/2)·e^(t²/2) is Newton's step without noise. Stay a little short of it.
        return cls(0.8 * math.sqrt(math.pi / 2) * thinness, 0.85, floor)

    @property
    def rounds(self) -> int:
        return 1 + math.ceil(math.log(self.floor / (math.pi / 2)) / math.log(self.ratio))

    def angles(self) -> Iterator[float]:
        return (max(math.pi / 2 * self.ratio**k, self.floor) for k in range(self.rounds))


def opgd(
    passes: Passes, frame: Whitening, w: Array, t: float, mean: Array, schedule: Schedule
) -> Iterator[tuple[Linear, tuple[float, float], BandSums]]:
    """Each round's halfspace, band and sums, from the unit vector w.

    `mean` is that of x − frame.centre over all rows.
    """
    for k, angle in enumerate(schedule.angles(), start=1):
        halfspace, shift = _halfspace(frame, w, t, mean)
        low, high = (-t * math.cos(angle) + side * math.sin(angle) for side in (-1, 1))
        sums = passes.run(SumBand(halfspace, low + shift, high + shift), f"round {k}")
        yield halfspace, (low, high), sums
        gradient = frame.whitened(sums.pull / passes.n_rows)
        w = _unit(w + schedule.step * (gradient - (w @ gradient) * w))


def solve(passes: Passes, pilot: Block, settings: Settings) -> Fit:
    if (weights := passes.pipeline.weight_sums) and weights.lightest < weights.heaviest:
        raise InputError(
            "solver='opgd' sets its bands and its stopping rule by counting rows, so it can use "
            "only weights of 0 and 1. Use solver='auto' or 'convex'."
        )
    n, (negatives, positives) = passes.n_rows, passes.class_counts
    frame = Whitening.identity(pilot)
    if settings.whiten:
        frame = Whitening.of(pilot, passes.plan.matrix_bytes, settings.random_state)

    everything = passes.over(pilot) if pilot.n_rows == n else passes
    moments = everything.run(SumMoments(frame.centre), "starting vector")
    mean = moments.plain / n if settings.whiten else np.zeros(passes.n_features)
    w = _unit(frame.whitened(moments.signed - (positives - negatives) * mean))
    t = NORMAL.inv_cdf(positives / n)
    fit = Fit(_halfspace(frame, w, t, mean)[0], PASS_LIMIT)

    if settings.whiten:  # From here on, the kernels subtract the mean of all the rows.
        centre = (frame.centre + mean).astype(frame.centre.dtype)
        frame, mean = replace(frame, centre=centre), mean - (centre - frame.centre.astype(float))
    schedule = Schedule.of(settings, t)
    eta = dkw_width(n, DELTA / schedule.rounds)
    rounds, best = opgd(passes, frame, w, t, mean, schedule), None
    while passes.made < (settings.max_passes or math.inf):
        halfspace, ends, sums = next(rounds)
        band = ends, sums.in_band, normal_mass(*ends), eta
        fit.history.append(Round("opgd", n, sums.errors, schedule.step, *band))
        if best is None or sums.errors <= best.errors:
            best, fit.linear = sums, halfspace
        if len(fit.history) == schedule.rounds:
            fit.stop_reason = "the band's angle reached its floor"
            break
        if settings.epsilon is None and sums.in_band < 2 * eta * n:
            fit.stop_reason = "the band's mass fell below twice the DKW width"
            break
    if best is not None:
        _warn_of_limits(best, n, min(negatives, positives), eta, settings.epsilon)
    return fit


def _halfspace(frame: Whitening, w: Array, t: float, mean: Array) -> tuple[Linear, float]:
    """w·z + t with z measured from the mean, and the score of that mean without the offset."""
    linear = frame.linear(np.append(w, t))
    shift = float(linear.coef[0] @ mean)
    return linear._replace(offset=linear.offset - shift), shift


def _warn_of_limits(sums: BandSums, n: int, rarer: int, eta: float, epsilon: float | None) -> None:
    mean, second = sums.moments / n
    edges = np.linspace(-REACH, REACH, BINS + 1)[1:-1]
    gap = distance_from_normal(sums.histogram.sum(axis=0), edges, mean, second - mean**2)
    if gap > max(eta, NORMALITY_EFFECT):
        warn(
            f"w·x is not normal: its CDF is off by {gap:.3f}, and sampling explains {eta:.3f} (a "
            "guide, not a proof, as w was fitted to these rows). OPGD's guarantee does not apply. "
            "solver='auto' does not need normal features."
        )
    if rarer <= 2 * (epsilon or 0) * n:
        warn(
            f"The rarer class is only {rarer / n:.2%} of the rows, about the size of the noise. "
            "A constant prediction is already O(ε). "
            f"The model's error is {sums.errors / n:.2%}."
        )
    elif sums.errors >= rarer:
        warn(
            f"The model's error is {sums.errors / n:.2%}, no better than a constant prediction. "
            f"Either the noise is as large as the rarer class, {rarer / n:.2%} of the rows, or the "
            "features do not suit OPGD. Try solver='auto'."
        )


def _unit(vector: Array) -> Array:
    norm = np.linalg.norm(vector)
    return np.asarray(vector / norm) if norm else vector
