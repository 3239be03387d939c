"""Shows progress, notices and warnings on stderr."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from typing import TYPE_CHECKING

from streamhs.support.events import Advance, Watcher, at_level, logger, watched_by

if TYPE_CHECKING:
    from rich.progress import Progress

# Where stderr is a log, work is mentioned no more often than this many seconds.
LOG_INTERVAL = 5.0
# Work on fewer bytes is over before a display could be imported.
SHOWN_BYTES = 2**16


def printable(text: object) -> str:
    """Users' text with its control characters spelled out, so that a terminal obeys none."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda match: ascii(match[0])[1:-1], str(text))


def tell(message: object) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def shown() -> Iterator[None]:
    """Show all progress and notices within the block."""
    handler, stack = _Notices(), ExitStack()
    display = cache(partial(_display, stack))

    def watch(title: str, total_bytes: int | None) -> AbstractContextManager[Advance]:
        is_brief = total_bytes is not None and total_bytes < SHOWN_BYTES
        return nullcontext(lambda _: None) if is_brief else display()(title, total_bytes)

    logger.addHandler(handler)
    try:
        with at_level(logger, logging.INFO), stack, watched_by(watch):
            yield
    finally:
        logger.removeHandler(handler)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def _display(stack: ExitStack) -> Watcher:
    """Bars on a terminal, which last as long as `stack`, and else lines in a log."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return _Log().watch
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    return partial(_bar, stack.enter_context(bars))


@contextmanager
def _bar(bars: "Progress", title: str, total_bytes: int | None) -> Iterator[Advance]:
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
