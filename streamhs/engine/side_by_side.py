"""Independent pieces of a solver's own work, on threads. Their results do not depend on that."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from streamhs.engine.blas import one_blas_thread

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    if min(threads, len(items)) <= 1:
        return list(map(function, items))

    def call(item: T) -> R:
        with one_blas_thread:
            return function(item)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(call, items))
