"""A linear classifier that stays right when labels are wrong, on data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamhs.support import forks, moved
from streamhs.support.errors import (
    BudgetError,
    ClusterError,
    DamageError,
    InputError,
    StorageError,
    StreamhsError,
    StreamhsWarning,
)
from streamhs.support.version import __version__

if TYPE_CHECKING:
    from streamhs.api.data import ingest, source
    from streamhs.api.diagnostics import audit, certify, evaluate, figures, report, soft_margins
    from streamhs.api.estimator import HalfspaceClassifier, load
    from streamhs.api.serving import drift, explain, export
    from streamhs.data.synthetic.oracle import Oracle, generate
    from streamhs.diagnostics.theory.needs import plan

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
    "drift",
    "evaluate",
    "explain",
    "export",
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
    "api.diagnostics": ("audit", "certify", "evaluate", "figures", "report", "soft_margins"),
    "data.synthetic.oracle": ("Oracle", "generate"),
    "diagnostics.theory.needs": ("plan",),
    "api.estimator": ("HalfspaceClassifier", "load"),
    "api.serving": ("drift", "explain", "export"),
    "api.data": ("ingest", "source"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"streamhs.{module}"), name)
    raise AttributeError(f"module 'streamhs' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


moved.keep_old_modules()
forks.reset_dask_in_children()
