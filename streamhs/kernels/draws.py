"""Random choices that depend only on a row's position, so no worker need agree with another."""

import numpy as np

from streamhs.kernels.compiler import kernel
from streamhs.kernels.tiles import Array, readable


def chosen(positions: Array, share: float, seed: int) -> Array:
    """A mask that picks each position with probability `share`, always alike for one seed."""
    salt = np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)
    return _chosen(readable(positions), np.uint64(min(share, 1.0) * 2**32), salt)


@kernel
def _chosen(positions: Array, cutoff: np.uint64, salt: np.uint64) -> Array:
    mask = np.empty(len(positions), np.bool_)
    for i in range(len(positions)):
        # Two rounds of multiply and fold, so that no period in the rows survives.
        bits = np.uint64(positions[i]) * np.uint64(0x9E3779B97F4A7C15) + salt
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        mask[i] = bits >> np.uint64(32) < cutoff
    return mask
