"""Pickles name the module of each class, so those that 0.1.0 wrote need its modules to exist."""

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
}


def keep_old_modules() -> None:
    for old, new in MOVED.items():
        sys.modules[old] = ModuleType(old)
        vars(sys.modules[old])["__getattr__"] = classes_of(new)


def classes_of(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__` that finds classes in another, imported only when one is wanted."""

    def find(name: str) -> Any:
        if not name[0].isupper():
            raise AttributeError(name)
        return getattr(import_module(module), name)

    return find
