"""Learns from batches of rows as they arrive, with a state that does not grow."""

from streamhs.solvers.online.stream import Stream

__all__ = ["Stream"]
