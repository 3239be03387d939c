"""How work speaks to whoever is watching: progress, notices and warnings."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from streamhs.support.errors import StreamhsWarning

Advance = Callable[[int], None]
"""Reports that this many more bytes are done. Any thread may call it."""

Watcher = Callable[[str, int | None], AbstractContextManager[Advance]]

Said = tuple[Callable[[str], None], str]
"""`notice` or `warn`, and a message for it."""

logger = logging.getLogger("streamhs")
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_record: ContextVar[list[Said] | None] = ContextVar("record", default=None)


def notice(message: str) -> None:
    """Tell of a choice made on the user's behalf. The command line always shows it."""
    if (record := _record.get()) is not None:
        record.append((notice, message))
    else:
        logger.info(message)


def warn(message: str) -> None:
    """Tell of something that may spoil the result. Python shows it too."""
    if (record := _record.get()) is not None:
        record.append((warn, message))
    else:
        warnings.warn(message, StreamhsWarning, stacklevel=2)


@contextmanager
def recorded() -> Iterator[list[Said]]:
    """Collect this thread's notices and warnings, for a worker to send to its client."""
    record: list[Said] = []
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)


@contextmanager
def at_level(log: logging.Logger, level: int) -> Iterator[None]:
    """Give a logger this level within the block."""
    earlier = log.level
    log.setLevel(level)
    try:
        yield
    finally:
        log.setLevel(earlier)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop the notices and warnings within the block."""
    ignoring = warnings.catch_warnings(action="ignore", category=StreamhsWarning)
    with at_level(logger, logging.ERROR), ignoring:
        yield


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Send all progress within the block to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def progress(title: str, total_bytes: int | None) -> Iterator[Advance]:
    """Announce one piece of long work."""
    watcher = _watcher.get()
    if watcher is None:
        yield lambda _: None
    else:
        with watcher(title, total_bytes) as advance:
            yield advance
