"""All that it takes to get from raw rows to labels and probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhs.model.feature_map import FeatureMap
from streamhs.model.light.inputs import Inputs
from streamhs.model.light.scores import light_scores
from streamhs.model.linear import predicted_codes
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# Rows are encoded and mapped this many at a time, so that memory does not grow with their number.
_ROWS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class LightScorer:
    inputs: Inputs
    feature_map: FeatureMap | None
    coef: Array
    intercept: Array
    calibration: Calibration | SoftmaxCalibration
    labels: Array

    def predict(self, rows: Any) -> Array:
        return np.asarray(self.labels[predicted_codes(self.scores(rows))])

    def predict_proba(self, rows: Any) -> Array:
        return self.calibration.probabilities(self.scores(rows)).T

    def decision_function(self, rows: Any) -> Array:
        scores = self.scores(rows)
        return np.asarray(scores[0] if len(scores) == 1 else scores.T)

    def scores(self, rows: Any) -> Array:
        """Of shape (k, n)."""
        if isinstance(rows, Mapping | str | bytes):
            raise InputError(f"The rows are one {type(rows).__name__}. Put a single row in a list.")
        if not hasattr(rows, "shape"):
            rows = list(rows)
        elif hasattr(rows, "tocsr"):
            rows = rows.tocsr()
        scores = np.empty((len(self.coef), len(rows) if isinstance(rows, list) else rows.shape[0]))
        for first in range(0, scores.shape[1], _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            features = self.inputs.features(getattr(rows, "iloc", rows)[part], first)
            scores[:, part] = light_scores(self.coef, self.intercept, self.feature_map, features)
        if not np.isfinite(scores).all():
            row = np.isfinite(scores).all(axis=0).argmin()
            raise InputError(f"Row {row} has a value that is not finite, or too large. Fix it.")
        return scores
