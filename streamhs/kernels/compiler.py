"""The one way kernels are compiled."""

import hashlib
import json
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import locket
import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock

from streamhs.support.version import __version__

F = TypeVar("F", bound=Callable[..., Any])

_FLAGS = {
    "nogil": True,
    "error_model": "numpy",
    # These two let sums vectorise. Full fastmath would also drop the checks for NaN.
    "fastmath": {"reassoc", "contract"},
}


def source_stamp(folder: Path, flags: dict[str, Any], version: str) -> str:
    """A name for all that compiled code depends on, beside Numba's version and the CPU."""
    sources = {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*.py")
    }
    facts = json.dumps([version, flags, sources], sort_keys=True, default=sorted)
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


_STAMP = source_stamp(Path(__file__).parent, _FLAGS, __version__)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A kernel's index and code, in which any damage is a miss.

    Numba does not flush them, so a power cut can leave them empty, cut short or partly zeros.
    """

    def save(self, key: Any, data: Any) -> None:
        content = self._dump((key, data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Damaged pickles raise errors of every kind.
            checksum, content = super().load(key)
            if hashlib.sha256(content).digest() == checksum:
                saved_key, data = pickle.loads(content)
                # A new index numbers its files afresh, and may name another signature's code.
                return data if saved_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, with our stamp and a lock.

    Numba's own stamp covers only a kernel's file, and misses the helpers that it inlines. Ours is
    in each file's name too, so that no new index can ever point to old code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"streamhs-{_STAMP}-{self._impl.filename_base}"
        self._cache_file = _CheckedFiles(self.cache_path, name, _STAMP)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Workers that save two signatures at once would corrupt the index.
        with suppress(OSError), locket.lock_file(f"{self.cache_path}/kernels.lock"):
            super().save_overload(signature, compiled)
            for path in Path(self.cache_path).glob("streamhs-*.nb[ic]"):
                if _STAMP not in path.name:
                    path.unlink()


# A child forked while another thread compiles would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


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
