"""The default solver: search a pilot sample, then refine on the rows near the boundary."""

from streamhs.solvers.auto.solver import solve

__all__ = ["solve"]
