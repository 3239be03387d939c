"""A stream of two classes of dense rows: each wave joins a summary, which is thinned to size."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.losses import Loss, loss_values
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.sampling.whitening import Whitening
from streamhs.solvers.auto.candidate import Candidate, blended
from streamhs.solvers.auto.learning import CHOOSING_SHARE, LEARNING, Learning, search_pilot
from streamhs.solvers.auto.search import PLAIN_RIDGE, frame_for
from streamhs.solvers.auto.summary import Correction, Summary, Tether
from streamhs.solvers.problem import Objective, Problem, normalised
from streamhs.solvers.recipe import Tuning
from streamhs.solvers.result import STREAMING, Fit
from streamhs.solvers.validation import calibration_for
from streamhs.support.types import Array

# The band that carries on from a model that was fitted without one.
USUAL_WIDTH = 1.0


@dataclass(frozen=True)
class Summarised:
    """The state of a `Learning`, without the passes."""

    fit: Fit
    frame: Whitening
    logistic: Candidate
    robust: Candidate
    corrections: dict[Objective, Correction]
    """For the rows that are not in the sample, which may be those of an earlier model."""
    sample: Block
    n_earlier: int
    capacity: int
    seed: int

    @classmethod
    def of(
        cls, pilot: Block, passes: Passes, start: Fit, n_earlier: int, capacity: int, seed: int
    ) -> Self:
        """With no rows yet. If `start` was fitted to `n_earlier` others, it stands for those."""
        frame = frame_for(passes, pilot, seed)
        if n_earlier:
            # Rescaling a column later would change what its earlier coefficient means.
            frame = replace(frame, is_constant=False)
            point = normalised(frame.point(start.linear))
            width = (start.recipe and start.recipe.main.width) or USUAL_WIDTH
            logistic = Candidate.at(Tuning(PLAIN_RIDGE), point)
            robust = Candidate.at(Tuning(0.0, loss="ramp", width=width), point)
            corrections = {robust.objective: _standing_for(n_earlier, robust, passes.n_features)}
        else:
            (logistic, robust), _ = search_pilot(Problem(passes, pilot, frame).on(pilot), seed)
            corrections = {}
        state = logistic, robust, corrections, pilot.take(np.empty(0, int))
        return cls(start, frame, *state, n_earlier, capacity, seed)

    def after(self, wave: Block, passes: Passes, counts: Array) -> Self:
        """`counts` are of all the rows so far, with the wave's."""
        rows, n_rows = Block.joined([self.sample, wave]), int(counts.sum())
        like = Problem(passes, rows, self.frame).on(rows)
        held_out = HeldOut(np.zeros(2), np.full(2, CHOOSING_SHARE), self.seed)
        models = self.frame.inverse_scale, self.logistic, self.robust
        learning = Learning(like.passes, held_out, Summary(like), *models, [], 0)
        corrections = learning.thin(rows, self.capacity, salt=n_rows).corrections
        for objective in corrections.keys() & self.corrections.keys():
            corrections[objective] = corrections[objective].joined(self.corrections[objective])

        # While the earlier model has most of the rows, the new ones cannot judge it.
        if n_rows < 2 * self.n_earlier:
            learning.logistic = learning.refitted(self.logistic, "wave", LEARNING)
            best = learning.robust = learning.refitted(self.robust, "wave", LEARNING)
            length = np.linalg.norm(self.frame.point(self.fit.linear)[:-1])
            point, calibration = best.point * length, self.fit.calibration
        else:
            learning.learn("wave")
            blend, held = learning.blend(learning.shares()), learning.choosing_rows()
            scores = learning.summary.like.scores(blended(blend), held)
            calibration = calibration_for(passes, scores, held.codes, held.weights)
            blend = [(share, learning.refitted(fit, "wave", LEARNING)) for share, fit in blend]
            point, best = blended(blend), max(blend, key=lambda pair: pair[0])[1]
        frame, recipe = learning.summary.like.frame, self.fit.recipe
        if recipe and n_rows >= 2 * self.n_earlier:
            recipe = recipe._replace(tunings=(best.tuning(),), rows=n_rows)
        return replace(
            self,
            fit=Fit(frame.linear(point), STREAMING, [best.record], None, calibration, recipe),
            frame=frame,
            logistic=learning.logistic,
            robust=learning.robust,
            corrections=corrections,
            sample=Block.joined(learning.summary.blocks(*LEARNING)),
        )


def _standing_for(n_rows: int, fit: Candidate, n_features: int) -> Correction:
    """Rows whose minimum is at this band: no gradient, and the curvature of normal scores."""
    density = math.exp(-(fit.point[-1] ** 2) / 2) / math.sqrt(2 * math.pi)
    steepest = -float(loss_values(np.zeros(1), Loss.RAMP)[1][0])
    strength = n_rows * 2 * steepest * density / fit.objective.width
    return Correction(np.zeros((len(Role), n_features + 1)), Tether(fit.point, strength, 0.0))
