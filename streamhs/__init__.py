"""A linear classifier that stays right when labels are wrong, on data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamhs._version import __version__
from streamhs.errors import (
    BudgetError,
    ClusterError,
    DamageError,
    InputError,
    StorageError,
    StreamhsError,
    StreamhsWarning,
)

if TYPE_CHECKING:
    from streamhs.api import audit, certify, evaluate, figures, report, soft_margins
    from streamhs.data.synthetic import Oracle, generate
    from streamhs.diagnostics.planning import plan
    from streamhs.estimator import HalfspaceClassifier, load
    from streamhs.inputs import ingest, source

__all__ = [
    "BudgetError",
    "ClusterError",
    "DamageError",
    "HalfspaceClassifier",
    "InputError",
    "Oracle",
    "StorageError",
    "StreamhsError",
    "StreamhsWarning",
    "__version__",
    "audit",
    "certify",
    "evaluate",
    "figures",
    "generate",
    "ingest",
    "load",
    "plan",
    "report",
    "soft_margins",
    "source",
]

# Loaded on first use, so that workers and `streamhs --help` do not wait for scikit-learn.
_HOMES = {
    "api": ("audit", "certify", "evaluate", "figures", "report", "soft_margins"),
    "data.synthetic": ("Oracle", "generate"),
    "diagnostics.planning": ("plan",),
    "estimator": ("HalfspaceClassifier", "load"),
    "inputs": ("ingest", "source"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"streamhs.{module}"), name)
    raise AttributeError(f"module 'streamhs' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
