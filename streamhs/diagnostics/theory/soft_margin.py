"""The soft margin function m(γ) = Pr[|w·x + t| ≤ γ], and the bound that it puts on a surrogate.

w is a unit vector in whitened coordinates, so γ counts standard deviations of the score. For a
convex, decreasing, 1-Lipschitz loss with ℓ(0) ≤ 1, ‖(x, 1)‖ ≤ B and any c > 0,

    E ℓ(y·c·(w·x + t)) ≤ (1 + c‖(w, t)‖B)·err + m(γ) + ℓ(cγ).
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import norm

from streamhs.data.block import Block
from streamhs.diagnostics.records import DELTA, check_share
from streamhs.diagnostics.study import Study, require_one_halfspace, studying
from streamhs.engine.job import Job, added
from streamhs.inputs.request import Request
from streamhs.kernels.counts import bins_of
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.losses import Loss, exact_loss
from streamhs.kernels.matrix import finite
from streamhs.kernels.neighbours import summed_parts
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear
from streamhs.support.errors import InputError
from streamhs.support.gaussian import dkw_width
from streamhs.support.types import Array

GAMMAS = np.geomspace(1e-4, 1e1, 251)
SHARPNESSES = np.geomspace(1e-1, 1e3, 41)
# The constant is read only where the curve is at least this many DKW widths high.
RESOLVED_WIDTHS = 10
LOSSES = {"logistic": Loss.LOGISTIC, "hinge": Loss.HINGE}


@dataclass(frozen=True, eq=False)
class SoftMargins:
    gammas: Array = field(repr=False)
    shares: Array = field(repr=False)
    """m(γ) on these rows, for each of `gammas`."""
    rows: int
    unit: float
    """The score that γ = 1 stands for: its standard deviation on a sample."""
    dkw_width: float
    """With probability 1 − δ the true curve is this near everywhere, for rows not fitted to."""
    delta: float
    anti_concentration: float
    """The least U with m(γ) ≤ 2Uγ from `resolved_from` on. Normal features give 0.4 or less."""
    anti_concentration_interval: tuple[float, float]
    """The same, read from the two edges of the DKW band."""
    resolved_from: float
    error: float
    surrogate: str
    sharpness: float
    """c, as the value that gives a sample its lowest loss."""
    loss: float
    loss_bound: float
    """At the best γ, with B the largest ‖(x, 1)‖ among these rows."""
    sharper_loss_bound: float
    """The same with the largest wrong |w·x + t| for ‖(w, t)‖B, which is all the proof needs."""
    best_gamma: float

    @property
    def lower(self) -> Array:
        return np.asarray(np.maximum(self.shares - self.dkw_width, 0))

    @property
    def upper(self) -> Array:
        return np.asarray(np.minimum(self.shares + self.dkw_width, 1))


def soft_margins(
    model: Model,
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    loss: str = "logistic",
    delta: float = DELTA,
) -> SoftMargins:
    if loss not in list(LOSSES):
        raise InputError(
            f"loss={loss!r} cannot be used: the bound needs a Lipschitz loss. "
            f"Choose {' or '.join(LOSSES)}."
        )
    delta = check_share("delta", delta)
    require_one_halfspace(model, "Soft margins are")
    with studying(model, request, memory, n_jobs) as study:
        return study.passes.run(MeasureMargins.of(study, loss, delta), "measuring margins")


class _Sums(NamedTuple):
    counts: Array
    errors: int
    loss: float
    largest: Array
    """‖x‖² of the longest row, and |w·x + t| of the worst mistake."""


@dataclass(frozen=True)
class MeasureMargins(Job[SoftMargins]):
    linear: Linear
    unit: float
    surrogate: str
    sharpness: float
    delta: float

    @classmethod
    def of(cls, study: Study, surrogate: str, delta: float) -> Self:
        margins, weights = study.pilot.signs * study.scores / study.unit, study.pilot.weights
        sharpness = min(
            SHARPNESSES, key=lambda c: weights @ exact_loss(c * margins, LOSSES[surrogate])
        )
        return cls(study.linear, study.unit, surrogate, float(sharpness), delta)

    def map(self, block: Block) -> _Sums:
        scores = self.linear.scores(block.features)[0]
        margins = block.signs * scores / self.unit
        X = block.features
        parts = (part for _, part in summed_parts(X)) if isinstance(X, CsrMatrix) else [X]
        longest = max(part.squared_lengths().max() for part in parts)
        return _Sums(
            np.bincount(bins_of(np.abs(margins), GAMMAS), minlength=len(GAMMAS) + 1),
            int(np.count_nonzero((scores > 0) != block.codes)),
            float(exact_loss(self.sharpness * margins, LOSSES[self.surrogate]).sum()),
            finite(np.array([longest, max(-margins.min(), 0)])),
        )

    def combine(self, earlier: _Sums, later: _Sums) -> _Sums:
        return added(earlier, later)._replace(largest=np.maximum(earlier.largest, later.largest))

    def finish(self, combined: _Sums) -> SoftMargins:
        n, c = int(combined.counts.sum()), self.sharpness
        shares, width = np.cumsum(combined.counts)[:-1] / n, dkw_width(n, self.delta)
        first = int(np.searchsorted(shares[:-1], min(RESOLVED_WIDTHS * width, 0.5)))
        low, constant, high = (
            float((np.clip(shares + shift, 0, 1) / (2 * GAMMAS))[first:].max())
            for shift in (-width, 0, width)
        )
        length = math.hypot(norm(self.linear.coef[0]), *self.linear.offset) / self.unit
        reaches = length * math.sqrt(combined.largest[0] + 1), float(combined.largest[1])
        error, rest = combined.errors / n, shares + exact_loss(c * GAMMAS, LOSSES[self.surrogate])
        bound, sharper = ((1 + c * reach) * error + float(rest.min()) for reach in reaches)
        return SoftMargins(
            gammas=GAMMAS.copy(),
            shares=shares,
            rows=n,
            unit=self.unit,
            dkw_width=width,
            delta=self.delta,
            anti_concentration=constant,
            anti_concentration_interval=(low, high),
            resolved_from=float(GAMMAS[first]),
            error=error,
            surrogate=self.surrogate,
            sharpness=c,
            loss=combined.loss / n,
            loss_bound=bound,
            sharper_loss_bound=sharper,
            best_gamma=float(GAMMAS[rest.argmin()]),
        )
