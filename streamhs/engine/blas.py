"""BLAS gives other last bits with other numbers of threads, so it is held to one."""

import os
import threading
from functools import cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

Counts = dict[Any, int]
"""A number of threads for each BLAS library."""


class _OneThread:
    """Most libraries have one limit for the process: the first to enter sets it, and the last
    to leave restores it. The others have one for each thread, which each entry restores itself.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process_counts: Counts = {}
        self._entries: dict[int, list[Counts]] = {}  # By thread, with the counts to restore.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._forget_other_threads,
            )

    def __enter__(self) -> None:
        with self._lock:
            if not self._entries:
                self._process_counts = _limit(per_thread=False)
            self._entries.setdefault(threading.get_ident(), []).append(_limit(per_thread=True))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            thread = threading.get_ident()
            _set(self._entries[thread].pop())
            if not self._entries[thread]:
                del self._entries[thread]
            self._restore_if_unused()

    def _forget_other_threads(self) -> None:
        """A forked child has only the thread that forked, so no other will ever leave."""
        self._lock.release()
        self._entries = {t: c for t, c in self._entries.items() if t == threading.get_ident()}
        self._restore_if_unused()

    def _restore_if_unused(self) -> None:
        if not self._entries:
            _set(self._process_counts)
            self._process_counts = {}


def _limit(per_thread: bool) -> Counts:
    """Hold one kind of library to one thread, and return the counts that they had."""
    counts = {lib: lib.num_threads for lib in _libraries() if _is_per_thread(lib) == per_thread}
    _set(dict.fromkeys(counts, 1))
    return counts


def _set(counts: Counts) -> None:
    # threadpoolctl ignores every thread but the first that set OpenBLAS's limit, and the fit
    # that ends last need not be the one that began first.
    for library, count in counts.items():
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()


def _is_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


one_blas_thread = _OneThread()
