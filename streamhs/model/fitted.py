"""A trained model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamhs.model.classes import Label, rest_label
from streamhs.model.feature_map import FeatureMap
from streamhs.model.linear import Linear
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Schema
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.support.types import Array


@dataclass(frozen=True)
class Model:
    coef: Array
    """(k, d)"""
    intercept: Array
    """(k,)"""
    classes: tuple[Label, ...]
    schema: Schema
    calibration: Calibration | SoftmaxCalibration
    training: dict[str, Any] = field(default_factory=dict)
    """How it was trained, as JSON values: options, passes, stop_reason, history, validation."""
    feature_map: FeatureMap | None = None
    """For a boundary that is not flat. `coef` is then on its features, and not the schema's."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1.0 pickled one score, as a vector and a number.
        scores = np.atleast_2d(state["coef"]), np.atleast_1d(state["intercept"])
        vars(self).update(state, coef=scores[0], intercept=scores[1])

    @property
    def linear(self) -> Linear:
        """In float64, which holds the score of any column without a centre."""
        return Linear(self.coef, self.intercept, np.zeros(self.coef.shape[1]))

    @property
    def is_one_against_rest(self) -> bool:
        return self.schema.positive is not None and self.classes[0] == rest_label(self.classes[1])

    def labels(self, codes: Array) -> Array:
        """The user's labels for class codes, or for a mask of the second class."""
        return np.asarray(self._label_array[np.asarray(codes, np.intp)])

    def probabilities(self, scores: Array) -> Array:
        """The (K, n) probabilities of the classes, from (k, n) scores."""
        if isinstance(self.calibration, SoftmaxCalibration):
            return self.calibration.probabilities(scores)
        second = self.calibration.probability(scores[0])
        return np.stack([1 - second, second])

    @cached_property
    def _label_array(self) -> Array:
        is_mixed = len({isinstance(label, str) for label in self.classes}) > 1
        return np.array(self.classes, object if is_mixed else None)
