"""A trained model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamhs.model.classes import Label, label_order, rest_label
from streamhs.model.feature_map import FeatureMap
from streamhs.model.light.scorer import LightScorer
from streamhs.model.linear import Linear
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Schema
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.model.summary import Summary
from streamhs.support.errors import InputError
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
    """How it was trained, as JSON values: options, passes, history, validation, summary."""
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
    def boundary(self) -> str:
        """The kind that was asked for. A "curved" model may still have chosen to have no map."""
        asked = self.training.get("options", {}).get("boundary")
        return str(asked or ("curved" if self.feature_map else "flat"))

    @property
    def is_one_against_rest(self) -> bool:
        return self.schema.positive is not None and self.classes[0] == rest_label(self.classes[1])

    def labels(self, codes: Array) -> Array:
        """The user's labels for class codes, or for a mask of the second class."""
        return np.asarray(self._label_array[np.asarray(codes, np.intp)])

    def probabilities(self, scores: Array) -> Array:
        """The (K, n) probabilities of the classes, from (k, n) scores."""
        return self.calibration.probabilities(scores)

    @property
    def sign(self) -> int:
        """−1 if `positive` put two labels out of order. scikit-learn's scorers need them sorted."""
        first, second = map(label_order, self.classes[:2])
        return -1 if first > second and not self.is_one_against_rest else 1

    def in_label_order(self) -> Self:
        """The same model, with the classes and scores that the estimator shows."""
        if self.sign > 0 or not isinstance(fitted := self.calibration, Calibration):
            return self
        calibration = Calibration(fitted.scale, fitted.positive_floor, fitted.negative_floor)
        turned = replace(self, coef=-self.coef, intercept=-self.intercept)
        return replace(turned, classes=self.classes[::-1], calibration=calibration)

    def require_finite(self) -> None:
        if not (np.isfinite(self.coef).all() and np.isfinite(self.intercept).all()):
            raise InputError("coef_ or intercept_ holds NaN or infinity. Fix it, or fit again.")

    @property
    def light_scorer(self) -> LightScorer:
        scores = self.feature_map, self.coef, self.intercept
        return LightScorer(self.schema.inputs, *scores, self.calibration, self._label_array)

    @cached_property
    def summary(self) -> Summary | None:
        if (record := self.training.get("summary")) is None:
            return None
        return Summary.from_json(record, self.schema, len(self.classes))

    @property
    def required_summary(self) -> Summary:
        if self.summary is None:
            raise InputError(
                "The model has no summary of its training rows to compare with, as one from "
                "streamhs 0.2.0 or earlier has none. Fit it again."
            )
        return self.summary

    @cached_property
    def typical_row(self) -> Array:
        """The training mean of numbers and categories, as far as it is known, and no words."""
        row, means = np.zeros(self.schema.n_features), self.schema.reading.get("means", [])
        row[: len(means)] = means
        if summary := self.summary:
            row[: len(summary.means)], row[summary.terms] = summary.means, summary.term_shares
            row[self.schema.is_term_weight] = 0
        return row

    @cached_property
    def _label_array(self) -> Array:
        is_mixed = len({isinstance(label, str) for label in self.classes}) > 1
        return np.array(self.classes, object if is_mixed else None)
