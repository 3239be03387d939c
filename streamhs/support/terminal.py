"""Shows progress, notices and warnings on stderr."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

from streamhs.support.events import Advance, logger, watched_by

# Where stderr is a log, work is mentioned no more often than this many seconds.
LOG_INTERVAL = 5.0


def printable(text: object) -> str:
    """Users' text with its control characters spelled out, so that a terminal obeys none."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda match: ascii(match[0])[1:-1], str(text))


def tell(message: object) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def shown() -> Iterator[None]:
    """Show all progress and notices within the block."""
    console, handler, level = Console(stderr=True), _Notices(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        if console.is_terminal or console.is_jupyter:
            with _bars(console) as bars, watched_by(partial(_bar, bars)):
                yield
        else:
            with watched_by(_Log().watch):
                yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def _bars(console: Console) -> Progress:
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), TaskProgressColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, redirect_stdout=False)


@contextmanager
def _bar(bars: Progress, title: str, total_bytes: int | None) -> Iterator[Advance]:
    task = bars.add_task(printable(title), total=total_bytes)
    try:
        yield partial(bars.advance, task)
    finally:
        bars.remove_task(task)


class _Log:
    def __init__(self) -> None:
        self._last_line = time.monotonic()

    @contextmanager
    def watch(self, title: str, total_bytes: int | None) -> Iterator[Advance]:
        started, done = time.monotonic(), 0

        def advance(n_bytes: int) -> None:
            nonlocal done
            done, now = done + n_bytes, time.monotonic()
            if now - self._last_line >= LOG_INTERVAL and done > 10**6 and now > started:
                self._last_line, speed = now, done / (now - started)
                left = f", {max(total_bytes - done, 0) / speed:.0f} s left" if total_bytes else ""
                tell(f"{title}: {done / 1e6:.0f} MB at {speed / 1e6:.0f} MB/s{left}")

        yield advance
