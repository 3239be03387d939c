"""The default solver for sparse rows, of two classes or many: a step for each row."""

from streamhs.solvers.steps.sparse.solver import solve
from streamhs.solvers.steps.sparse.warm import resume

__all__ = ["resume", "solve"]
