"""Runs writers and readers one storage call at a time, in an order that a test chooses."""

import asyncio
import io
import math
import os
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from streamhs.storage import locks, objects

OS_CALLS = "rename", "replace", "mkdir", "rmdir", "unlink", "stat", "scandir"
PATIENCE = 120


class Killed(BaseException):
    pass


class Run(threading.Thread):
    """A function that waits for leave before each call to the storage at `place`."""

    def __init__(self, place, function, *arguments):
        super().__init__(daemon=True)
        self.place, self._call = str(place), lambda: function(*arguments)
        self.result = self.error = None
        self.n_calls, self._allowed, self._is_killed, self.has_ended = 0, 0, False, False
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self.start()

    def advance(self, n_calls=math.inf):
        if not self.has_ended:
            self._allowed += n_calls
            self._resumed.release()
            assert self._paused.acquire(timeout=PATIENCE)
        return self

    def kill(self):
        """As after SIGKILL, no further call reaches the storage, not even to clear up."""
        self._is_killed = True
        return self.advance()

    def run(self):
        self._resumed.acquire()
        try:
            self.result = self._call()
        except BaseException as error:
            self.error = error
        self.has_ended = True
        self._paused.release()

    def wait_for_leave(self):
        while self.n_calls >= self._allowed:
            self._paused.release()
            self._resumed.acquire()
        if self._is_killed:
            raise Killed
        self.n_calls += 1


def _gated(function, is_storage_call):
    def call(*arguments, **options):
        run = threading.current_thread()
        if isinstance(run, Run) and is_storage_call(run, arguments, options):
            run.wait_for_leave()
        return function(*arguments, **options)

    return call


def _is_at_place(run, arguments, options):
    return str(arguments[0]).startswith(run.place) or options.get("dir_fd") is not None


@contextmanager
def _one_at_a_time(_):
    yield SimpleNamespace(map=lambda action, keys: map(action, sorted(keys)))


@pytest.fixture
def gates():
    """Every lock counts as expired, so a paused writer is always taken for a dead one."""
    # zarr and s3fs hand each of their calls to an event loop.
    hand_over = _gated(asyncio.run_coroutine_threadsafe, lambda *_: True)
    with (
        patch.multiple(os, **{name: _gated(getattr(os, name), _is_at_place) for name in OS_CALLS}),
        patch.object(io, "open", _gated(io.open, _is_at_place)),
        patch.object(asyncio, "run_coroutine_threadsafe", hand_over),
        patch.object(objects, "ThreadPoolExecutor", _one_at_a_time),
        patch.multiple(locks, EXPIRY_SECONDS=-math.inf, RENEWAL_SECONDS=PATIENCE),
    ):
        yield
