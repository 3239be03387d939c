"""The options of a fit, checked in one place for Python and the command line."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from streamhs.model.classes import Label
from streamhs.support.errors import InputError

CHOICES = {
    "solver": ("auto", "opgd", "convex"),
    "loss": ("logistic", "hinge", "exponential"),
    "schedule": ("practical", "paper"),
    "optimizer": ("lbfgs", "gd"),
    "boundary": ("flat", "additive", "curved"),
}

# Options that only one solver has a use for.
OWNERS = {
    "schedule": "opgd",
    "loss": "convex",
    "optimizer": "convex",
    "alpha": "convex",
    "norm_bound": "convex",
    "lanes": "auto",
}

# Where max_passes gives no limit. "convex" has one for each optimizer.
OWN_PASS_LIMITS = {"auto": 30, "opgd": sys.maxsize, "lbfgs": 200, "gd": 2000}


@dataclass(frozen=True)
class Settings:
    """All that shapes a model, beside the data. `HalfspaceClassifier` explains each field."""

    solver: str = "auto"
    epsilon: float | None = None
    loss: str = "logistic"
    class_weight: str | Mapping[Label, float] | None = None
    max_passes: int | None = None
    memory: str | int = "auto"
    random_state: int = 0
    positive: Label | None = None
    whiten: bool = True
    schedule: str = "practical"
    optimizer: str = "lbfgs"
    alpha: float = 0.0
    norm_bound: float | None = None
    boundary: str = "flat"
    half_life: float | None = None
    lanes: int | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            self._require(name, str, choices.__contains__, f"one of {', '.join(choices)}")
        self._require("epsilon", Real, lambda v: 0 < v < 0.5, "above 0 and below 0.5, like 0.05")
        self._require("max_passes", Integral, lambda v: v >= 1, "a whole number, 1 or more")
        self._require("random_state", Integral, lambda v: v >= 0, "a whole number, 0 or more")
        self._require("alpha", Real, lambda v: 0 <= v < float("inf"), "0 or more")
        self._require("norm_bound", Real, lambda v: 0 < v < float("inf"), "above 0")
        self._require("half_life", Real, lambda v: 0 < v < float("inf"), "a number of rows above 0")
        self._require("lanes", Integral, lambda v: v >= 1, "a whole number, 1 or more")
        self._require("class_weight", (str, Mapping), _is_weighting, _WEIGHTINGS)
        if self.schedule == "paper" and self.solver == "opgd" and self.epsilon is None:
            raise InputError("schedule='paper' is built from the noise rate. Give epsilon too.")
        if self.solver == "opgd" and self.boundary != "flat":
            raise InputError(
                f"solver='opgd' is for normal features, and boundary={self.boundary!r} would map "
                "them to others. Use solver='auto' or 'convex', or boundary='flat'."
            )
        if self.solver == "opgd" and self.class_weight is not None:
            raise InputError(
                "solver='opgd' reads its threshold off the share of each class, so class_weight "
                "has no meaning there. Use solver='auto' or 'convex'."
            )

    @property
    def own_pass_limit(self) -> int:
        return OWN_PASS_LIMITS[self.optimizer if self.solver == "convex" else self.solver]

    def check_classes(self, n_classes: int) -> None:
        """Refuse the options that are for two classes, if there are more."""
        if n_classes == 2 or self.solver == "auto":
            return
        if self.solver == "opgd" or self.loss != "logistic":
            name, remedy = ("solver", "auto") if self.solver == "opgd" else ("loss", "logistic")
            raise InputError(
                f"Only binary classification is supported. {name}={getattr(self, name)!r} is for "
                f"two classes, and the labels have {n_classes:,}. Use {name}={remedy!r}, or train "
                "one class against the rest with --positive VALUE (positive= in Python)."
            )

    def unused(self) -> list[str]:
        """The options that were set, and that this solver ignores."""
        names = [name for name, owner in OWNERS.items() if owner != self.solver]
        names += ["whiten"] * (self.solver == "auto")
        return [name for name in names if getattr(self, name) != getattr(Settings, name)]

    def _require(self, name: str, kind: Any, is_valid: Callable[[Any], bool], what: str) -> None:
        value = getattr(self, name)
        if value is None and getattr(Settings, name) is None:
            return
        if not (isinstance(value, kind) and is_valid(value)):
            raise InputError(f"{name}={value!r} cannot be used. It must be {what}.")


_WEIGHTINGS = "'balanced', or a dict that gives labels a cost above 0"


def _is_weighting(value: str | Mapping[Any, Any]) -> bool:
    if isinstance(value, str):
        return value == "balanced"
    return all(isinstance(cost, Real) and 0 < float(cost) < 1e30 for cost in value.values())
