"""Short pieces of work on threads, where a dask graph would take longer than the work."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from streamhs.engine.blas import one_blas_thread

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Calls may nest: the caller works too, and never waits for a helper that has not begun."""
    if (helpers := min(threads, len(items)) - 1) <= 0:
        return list(map(function, items))
    turns, results = iter(range(len(items))), dict[int, R]()

    def work() -> None:
        try:
            for k in turns:
                results[k] = function(items[k])
        finally:
            list(turns)  # After an error or Ctrl-C, nobody takes another.

    def help_out() -> None:
        with one_blas_thread:
            work()

    futures = [_pool(os.getpid(), threads - 1).submit(help_out) for _ in range(helpers)]
    try:
        work()
    finally:
        begun = [future for future in futures if not future.cancel()]
        wait(begun)
    for future in begun:
        future.result()
    return [results.pop(k) for k in range(len(items))]


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, and so needs its own."""
    return ThreadPoolExecutor(threads, "streamhs")
