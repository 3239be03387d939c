"""The one way kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import locket
import numba
from numba.core.caching import FunctionCache

F = TypeVar("F", bound=Callable[..., Any])

_FLAGS = {
    "nogil": True,
    "error_model": "numpy",
    # These two let sums vectorise. Full fastmath would also drop the checks for NaN.
    "fastmath": {"reassoc", "contract"},
}


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, locked: workers that save two signatures at once would corrupt its index."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError), locket.lock_file(f"{self.cache_path}/kernels.lock"):
            super().save_overload(signature, compiled)


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk where that is possible."""
    compiled = numba.njit(**_FLAGS)(function)
    with suppress(RuntimeError):  # No cache folder is writable.
        compiled._cache = _SharedCache(function)
    return cast(F, compiled)


def loop(function: F) -> F:
    """Compile a helper that allocates nothing, and so need not count references to its arrays."""
    return cast(F, numba.njit(_nrt=False, **_FLAGS)(function))


def inlined(function: F) -> F:
    """Compile a helper into the loops that call it."""
    return cast(F, numba.njit(forceinline=True, **_FLAGS)(function))
