"""The default solver for many classes: a step for each few rows, and a loss chosen on others."""

from streamhs.solvers.steps.solver import solve
from streamhs.solvers.steps.warm import resume

__all__ = ["resume", "solve"]
