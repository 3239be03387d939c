"""Pickles name the module of each class, so those of a release need its modules to exist."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

MOVED = {
    "streamhs.calibration": "streamhs.model.probabilities",
    "streamhs.data.noise": "streamhs.data.synthetic.noise",
    "streamhs.errors": "streamhs.support.errors",
    "streamhs.estimator": "streamhs.api.estimator",
    "streamhs.schema": "streamhs.model.schema",
    "streamhs.solvers.online.stream": "streamhs.solvers.default.stream",
}
# These held the learners of a stream of 0.2.0, which carries on from its model instead.
GONE = [
    f"streamhs.solvers.{name}"
    for name in (
        "auto.candidate",
        "auto.summary",
        "online.record",
        "online.stepped",
        "online.summarised",
        "steps.learner",
        "steps.preconditioner",
        "steps.sparse.learner",
        "steps.sparse.units",
    )
]


class Discarded:
    """Stands in for an object that is no longer needed, whatever it was made from."""

    def __new__(cls, *_: Any) -> "Discarded":
        return super().__new__(cls)


def keep_old_modules() -> None:
    for old, new in MOVED.items():
        sys.modules[old] = ModuleType(old)
        vars(sys.modules[old])["__getattr__"] = classes_of(new)
    for old in GONE:
        sys.modules[old] = ModuleType(old)
        vars(sys.modules[old])["__getattr__"] = classes_of(__name__, Discarded.__name__)


def classes_of(module: str, only: str = "") -> Callable[[str], Any]:
    """A module's `__getattr__` that finds classes in another, imported only when one is wanted."""

    def find(name: str) -> Any:
        if not name.lstrip("_")[:1].isupper():
            raise AttributeError(name)
        return getattr(import_module(module), only or name)

    return find
