"""Probabilities for one score or for many, from rows that a model was not fitted to."""

from collections.abc import Sequence

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.model.linear import Linear
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.solvers.steps.outcomes import calibrate
from streamhs.solvers.validation import calibration_for


def calibrate_for(
    passes: Passes, fits: Sequence[tuple[Linear, Block]]
) -> Calibration | SoftmaxCalibration:
    if passes.n_scores > 1:
        return calibrate(fits)
    scores = np.concatenate([linear.scores(rows.features)[0] for linear, rows in fits])
    codes = np.concatenate([rows.codes for _, rows in fits])
    weights = np.concatenate([rows.weights for _, rows in fits])
    return calibration_for(passes, scores, codes, weights)
