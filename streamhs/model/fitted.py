"""A trained halfspace."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamhs.model.classes import Label, rest_label
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Schema


class Halfspace(NamedTuple):
    """The score weights·(x − centre) + offset. A positive score predicts the second class.

    Kernels work in the precision of `centre`.
    """

    weights: NDArray[np.float64]
    offset: float
    centre: NDArray[Any]

    @property
    def intercept(self) -> float:
        return self.offset - math.fsum(self.weights * self.centre)

    def scaled(self, factor: float) -> Self:
        return self._replace(weights=self.weights * factor, offset=self.offset * factor)


@dataclass(frozen=True)
class Model:
    coef: NDArray[np.float64]
    intercept: float
    classes: tuple[Label, Label]
    schema: Schema
    calibration: Calibration
    training: dict[str, Any] = field(default_factory=dict)
    """How it was trained, as JSON values: options, passes, stop_reason, history, validation."""

    @property
    def halfspace(self) -> Halfspace:
        """In float64, which holds the score of any column without a centre."""
        return Halfspace(self.coef, self.intercept, np.zeros(len(self.coef)))

    @property
    def is_one_against_rest(self) -> bool:
        return self.schema.positive is not None and self.classes[0] == rest_label(self.classes[1])

    def labels(self, codes: NDArray[Any]) -> NDArray[Any]:
        """The user's labels for class codes, or for a mask of the second class."""
        is_mixed = isinstance(self.classes[0], str) != isinstance(self.classes[1], str)
        return np.array(self.classes, object if is_mixed else None)[np.asarray(codes, np.intp)]
