"""Whether one model's error on a test set is really above another's."""

import numpy as np
from numpy.typing import ArrayLike


def standard_errors_above(ours: ArrayLike, theirs: ArrayLike) -> float:
    """Each says which test rows were mistaken, and may have a row for each of several draws."""
    excess = np.atleast_2d(ours).mean(axis=0) - np.atleast_2d(theirs).mean(axis=0)
    return float(excess.mean() / (excess.std() or 1) * len(excess) ** 0.5)
