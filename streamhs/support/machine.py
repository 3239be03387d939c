"""How much memory this process may have, on the machine or in its container."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

# Where Linux states a container's limit, in versions 2 and 1 of its control groups.
LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_limit() -> int | None:
    """In bytes, or None where the system does not say."""
    limits = []
    with suppress(AttributeError, ValueError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in LIMIT_FILES:
        with suppress(OSError, ValueError):  # Without a limit, the file says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits, default=None)
