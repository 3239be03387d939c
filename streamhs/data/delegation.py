"""Lends a cluster's workers to the work that comes before any pass, such as listing the chunks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from streamhs.data.reader import Reader

T = TypeVar("T")
R = TypeVar("R")

Delegate = Callable[[Callable[[Any], Any], Sequence[Any], list[Reader]], list[Any] | None]

_delegate: ContextVar[Delegate | None] = ContextVar("delegate", default=None)


@contextmanager
def delegating_to(delegate: Delegate) -> Iterator[None]:
    token = _delegate.set(delegate)
    try:
        yield
    finally:
        _delegate.reset(token)


def from_workers(
    function: Callable[[T], R], items: Sequence[T], readers: Iterable[Reader] = ()
) -> list[R] | None:
    """Each item's value, or None if there are no workers that can give them from `readers`."""
    delegate, readers = _delegate.get(), list(readers)
    if delegate and len(items) > 1 and all(reader.portable for reader in readers):
        return delegate(function, items, readers)
    return None
