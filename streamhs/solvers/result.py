"""What a solver hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from streamhs.model.linear import Linear
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.solvers.recipe import Recipe

if TYPE_CHECKING:
    from streamhs.data.block import Block

PASS_LIMIT = "reached max_passes"
WARM_START = "warm start"
STREAMING = "learned from the batches so far"


class Round(NamedTuple):
    """One entry of `history_`. A field that means nothing to the solver is None."""

    stage: str
    rows: int
    """The rows that the round looked at."""
    errors: float
    """How many of them it misclassified, by weight where rows have weights."""
    step: float
    band: tuple[float, float] | None = None
    """Its ends: on w·x for OPGD, and on the score for the default solver."""
    band_count: int | None = None
    normal_mass: float | None = None
    """The share of rows that the band would hold if the features were normal."""
    dkw_width: float | None = None
    loss: float | None = None


class Validation(NamedTuple):
    """Errors on rows that the model was not fitted to, weighted by class costs if any."""

    method: str
    rows: int
    error: float
    interval: tuple[float, float]
    logistic_error: float | None
    """Of converged logistic regression, with the ridge that held-out rows chose for it."""
    majority_error: float
    logistic_sample: int | None = None
    """Always None. In a model of release 0.1.0, the size of the sample behind its baseline."""
    logistic_error_reason: str | None = None
    """Why `logistic_error` is None, if it is."""
    against: str = "the given labels"
    """What the errors above were measured against."""
    true_error: float | None = None
    true_interval: Sequence[float] | None = None
    wrong_labels: float | None = None
    wrong_labels_interval: Sequence[float] | None = None
    """These four come from spot checks, and are None without any."""


@dataclass
class Fit:
    linear: Linear
    stop_reason: str
    history: list[Round] = field(default_factory=list)
    validation: Validation | None = None
    calibration: Calibration | SoftmaxCalibration | None = None
    """From held-out rows. Without one, it is fitted to the pilot."""
    recipe: Recipe | None = None
    sample: "Block | None" = None
    """Training rows before any feature map, which the model's summary is made from."""
    findings: dict[str, Any] = field(default_factory=dict)
    """What answers and votes showed, for the model's account."""

    @property
    def error(self) -> float:
        """The most that its held-out error is likely to be, or a guess where none was measured."""
        return self.recipe.error if self.recipe else 0.25

    @property
    def is_cut_short(self) -> bool:
        return self.stop_reason.startswith((PASS_LIMIT, "not converged", "stalled"))
