"""All that a fit to many rows has learned. A summary carries it, or else steps do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.model.linear import Linear
from streamhs.sampling.frame import Frame
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.solvers.default.candidate import Blend, Candidate, blended
from streamhs.solvers.default.selection import CLEARLY, Outcome, blend_shares, choose, lags
from streamhs.solvers.problem import length_of
from streamhs.solvers.result import Round
from streamhs.support.types import Array

# Logistic regression needs the fewest rows where it is the right model, so it is kept alone unless
# the robust model wins clearly, or may well cost this share less.
WORTH_BLENDING = 0.015


@dataclass
class State(ABC):
    """Its methods replace its fields and never change them in place, so a shallow copy is safe."""

    frame: Frame
    held_out: HeldOut
    fits: list[Candidate]
    """Logistic regression, which feels every row and so has no blind spot, and a robust model.
    A warm start has only the one model that was chosen before.
    """
    history: list[Round]

    @abstractmethod
    def learn(self, passes: Passes, pilot: Block, max_passes: int) -> Blend:
        """Read the rows until nothing is left to gain or the passes run out, and select."""

    @abstractmethod
    def held(self, role: Role) -> Block:
        """The rows that are kept of this role, weighted to stand for all the rows."""

    @abstractmethod
    def with_held_rows(self, passes: Passes, blend: Blend, max_passes: int) -> Blend:
        """The same candidates, once the held-out rows have joined the training."""

    @property
    def n_scores(self) -> int:
        n_classes = len(self.held_out.choosing)
        return 1 if n_classes == 2 else n_classes

    def linear(self, blend: Blend) -> Linear:
        return self.frame.linear(blended(blend, self.n_scores))

    def outcome(self, fit: Candidate, rows: Block) -> Outcome:
        point = fit.point / length_of(fit.point, self.n_scores)
        return Outcome.of([(self.frame.linear(point), rows)])

    def shares(self) -> list[float]:
        """Of each of `fits` in the result, as the choosing rows have it."""
        if len(self.fits) == 1:
            return [1.0]
        rows = self.held(Role.CHOOSING)
        logistic, *robust = outcomes = [self.outcome(fit, rows) for fit in self.fits]
        gains = logistic.costs - robust[choose(robust, 0)].costs
        may_gain = gains.sum() + np.linalg.norm(gains) > WORTH_BLENDING * logistic.costs.sum()
        if may_gain or lags(outcomes)[0] > CLEARLY:
            return [float(share) for share in blend_shares(outcomes, rows.codes)]
        return [1.0] + [0.0] * len(robust)

    def blend(self, shares: list[float]) -> Blend:
        return [(share, fit) for share, fit in zip(shares, self.fits, strict=True) if share]


class StreamState(State):
    """A state that can also learn from batches."""

    @abstractmethod
    def add(self, passes: Passes, batch: Block, counts: Array) -> tuple[Blend, Blend]:
        """Learn from a stream's rows, which `counts` include, and which cannot be read again.

        Returns the selected candidates without the choosing rows, and with all that they can have.
        """

    @abstractmethod
    def fade(self, factor: float) -> None:
        """Make the rows so far count this much."""

    @abstractmethod
    def kept_rows(self) -> Block:
        """A weighted sample of all the rows that it has learned from."""

    def with_columns(self, columns: Array) -> Self | None:
        """For more columns, each with its place among the old ones or −1, if it can take them."""
        return None
