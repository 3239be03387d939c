"""Several Datasets read as one, without a copy."""

from streamhs.data.joined.datasets import joined

__all__ = ["joined"]
