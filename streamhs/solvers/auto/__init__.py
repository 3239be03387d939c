"""The default solver: search a pilot sample, then learn from all the rows in one pass."""

from streamhs.solvers.auto.solver import solve
from streamhs.solvers.auto.warm import resume

__all__ = ["resume", "solve"]
