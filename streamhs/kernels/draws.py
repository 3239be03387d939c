"""Random choices that depend only on a row's position, so no worker need agree with another."""

import numpy as np

from streamhs.kernels.compiler import inlined, kernel
from streamhs.kernels.tiles import readable
from streamhs.support.types import Array


def uniforms(positions: Array, seed: int) -> Array:
    """For each position a number above 0 and up to 1, which is always the same for one seed."""
    return _uniforms(readable(positions), salt_of(seed))


def bucket_draws(positions: Array, codes: Array, low: Array, high: Array, seed: int) -> Array:
    """0, 1 or 2 for each row: how many of its class's two limits its uniform number exceeds."""
    return _bucket_draws(readable(positions), readable(codes), low, high, salt_of(seed))


def salt_of(seed: int) -> np.uint64:
    return np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)


@inlined
def uniform(position: int, salt: np.uint64) -> float:
    # Two rounds of multiply and fold, so that no period in the rows survives.
    bits = np.uint64(position) * np.uint64(0x9E3779B97F4A7C15) + salt
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return float(np.int64(bits >> np.uint64(32)) + 1) / 2**32


@kernel
def _uniforms(positions: Array, salt: np.uint64) -> Array:
    draws = np.empty(len(positions))
    for i in range(len(positions)):
        draws[i] = uniform(positions[i], salt)
    return draws


@kernel
def _bucket_draws(
    positions: Array, codes: Array, low: Array, high: Array, salt: np.uint64
) -> Array:
    buckets = np.empty(len(positions), np.uint8)
    for i in range(len(positions)):
        draw = uniform(positions[i], salt)
        buckets[i] = np.uint8(draw > low[codes[i]]) + np.uint8(draw > high[codes[i]])
    return buckets
