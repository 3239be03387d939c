"""Random choices that depend only on a row's position, so no worker need agree with another."""

import numpy as np

from streamhs.kernels.compiler import inlined, kernel
from streamhs.kernels.tiles import readable
from streamhs.support.types import Array

Lottery = tuple[np.uint64, np.uint64]


def lottery(share: float, seed: int) -> Lottery:
    """What `wins` needs to pick each number with probability `share`."""
    return np.uint64(min(share, 1.0) * 2**32), np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)


def chosen(positions: Array, share: float, seed: int) -> Array:
    """A mask that picks each position with probability `share`, always alike for one seed."""
    return _chosen(readable(positions), lottery(share, seed))


@inlined
def wins(number: int, draw: Lottery) -> bool:
    cutoff, salt = draw
    # Two rounds of multiply and fold, so that no period in the rows survives.
    bits = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15) + salt
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return bool(bits >> np.uint64(32) < cutoff)


@kernel
def _chosen(positions: Array, draw: Lottery) -> Array:
    mask = np.empty(len(positions), np.bool_)
    for i in range(len(positions)):
        mask[i] = wins(positions[i], draw)
    return mask
