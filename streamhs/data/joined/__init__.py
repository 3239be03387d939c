"""Several Datasets read as one, or one read with a model's features, without a copy."""

from streamhs.data.joined.columns import aligned, grown
from streamhs.data.joined.datasets import joined

__all__ = ["aligned", "grown", "joined"]
