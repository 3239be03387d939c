"""Amounts of memory, to and from the way people write them."""

import math

from dask.utils import parse_bytes

from streamhs.support.errors import BudgetError, InputError

MIB = 2**20

# Below this, the buffers of zarr, Arrow and the allocator outweigh our own.
SMALLEST_BUDGET = 32 * 10**6


def parse_memory(memory: str | int) -> int:
    """The bytes in a budget such as "1GB", "512MiB" or 2_000_000_000."""
    try:
        budget = parse_bytes(memory)
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise InputError(
            f"memory={memory!r} is not a size. Write it like '1GB' or '512MiB'."
        ) from None
    if budget < SMALLEST_BUDGET:
        raise BudgetError(
            f"memory={memory!r} is too little to work in. "
            f"Give at least {format_size(SMALLEST_BUDGET)}."
        )
    return budget


def format_size(n_bytes: float) -> str:
    """Three digits in decimal units, rounded up so that a stated need is enough."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if n_bytes >= scale:
            step = 10 ** (len(str(int(n_bytes))) - 3)
            return f"{math.ceil(n_bytes / step) * step / scale:g}{unit}"
    return f"{math.ceil(n_bytes)}B"
