"""BLAS gives other last bits with other numbers of threads, so it is held to one."""

import threading
from contextlib import ExitStack
from functools import cache

from threadpoolctl import ThreadpoolController


class _OneThread:
    """The limit is process-wide: the first thread to enter sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_libraries().limit(limits=1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _OneThread()
