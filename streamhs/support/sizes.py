"""Amounts of memory, to and from the way people write them."""

import math

from streamhs.support.errors import BudgetError, InputError
from streamhs.support.machine import memory_limit

MIB = 2**20

# Below this, the buffers of zarr, Arrow and the allocator outweigh our own.
SMALLEST_BUDGET = 32 * 10**6
# "auto" is this budget wherever it fits twice over, so that machines agree on the model.
USUAL_BUDGET = 10**9
# With "auto", threads beyond those that the budget feeds may fill this share of the machine.
MACHINE_SHARE = 1 / 4


def parse_memory(memory: str | int) -> int:
    """The bytes in a budget such as "1GB", "512MiB", 2_000_000_000 or "auto"."""
    if memory == "auto":
        limit = memory_limit() or 2 * USUAL_BUDGET
        return max(min(USUAL_BUDGET, limit // 2), SMALLEST_BUDGET)
    from dask.utils import parse_bytes  # Slow to import.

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


def spare_memory(memory: str | int) -> int:
    """What more threads may use beside the budget. It changes the speed, and never a result."""
    limit = memory_limit() if memory == "auto" else None
    return max(int(MACHINE_SHARE * limit) - USUAL_BUDGET, 0) if limit else 0


def format_size(n_bytes: float) -> str:
    """Three digits in decimal units, rounded up so that a stated need is enough."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if n_bytes >= scale:
            step = 10 ** (len(str(int(n_bytes))) - 3)
            return f"{math.ceil(n_bytes / step) * step / scale:g}{unit}"
    return f"{math.ceil(n_bytes)}B"
