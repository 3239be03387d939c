"""Lets one writer at a time change a store, on a disk or in a bucket.

A writer leaves a claim, an empty file, in a hidden folder beside the store, and then lists that
folder. Of two writers, at least one must see the other's claim, and steps back. A killed writer's
claim stops counting when its process is seen to be gone, or when it is no longer renewed.
"""

import hashlib
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamhs.storage import objects
from streamhs.storage.drivers import filesystem
from streamhs.storage.failures import ask
from streamhs.storage.listing import children
from streamhs.support.errors import MissingError, StorageError
from streamhs.support.paths import PathLike, absolute

EXPIRY_SECONDS = 60
RENEWAL_SECONDS = 5
# Two writers that start together may both step back, so each tries again after a random pause.
ATTEMPTS = 3


class Claim:
    def __init__(self, target: PathLike) -> None:
        self._target = target
        self._system, path = filesystem(target)
        parent, _, name = path.rpartition("/")
        self._folder = f"{parent}/.{name}.lock"
        self._path = f"{self._folder}/{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self._renewed = 0.0
        self._released = threading.Event()

    def confirm(self) -> None:
        """Raise if another writer could soon take this claim for expired. Call before a write."""
        if self._has_lapsed():
            raise StorageError(
                f"{self._target}: this run was held up for so long that its lock expired. "
                "Run it again."
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        try:
            self._acquire()
            renewer.start()
            yield
        finally:
            self._released.set()
            if renewer.is_alive():
                renewer.join()
            with suppress(StorageError):  # It will expire.
                self._withdraw()

    def _acquire(self) -> None:
        for attempt in range(ATTEMPTS):
            time.sleep(0.1 * attempt * random.SystemRandom().random())
            self._renewed = time.time()
            try:
                self._write()
            except MissingError:  # The last writer removed the folder just now.
                if attempt == ATTEMPTS - 1:
                    raise
                continue
            others = children(self._system, self._folder, "write").keys() - {self._path}
            if not any(map(self._still_counts, others)):
                return
            self._withdraw()
        raise StorageError(
            f"{self._target} is being written by another run. Wait until that ends, and run again. "
            f"If it was killed, its lock expires within {EXPIRY_SECONDS} s."
        )

    def _still_counts(self, other: str) -> bool:
        def age() -> float:  # Both times are the server's, so the clocks of machines may differ.
            own, theirs = (self._system.modified(path) for path in (self._path, other))
            return float((own - theirs).total_seconds())

        try:
            if not _has_died(other) and ask(age, self._target, "write") < EXPIRY_SECONDS:
                return True
        except MissingError:  # It stepped back. By now its name may be that of its next attempt.
            return False
        objects.remove(self._system, other)
        return False

    def _write(self) -> None:
        def write() -> None:
            if not self._system.async_impl:  # An object store has no folders.
                self._system.makedirs(self._folder, exist_ok=True)
            self._system.pipe_file(self._path, b"")

        ask(write, self._target, "write")

    def _withdraw(self) -> None:
        objects.remove(self._system, self._path)
        if not self._system.async_impl:
            with suppress(OSError):
                self._system.rmdir(self._folder)

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            started = time.time()
            with suppress(StorageError):
                self._write()
                if self._has_lapsed():
                    return
                self._renewed = started

    def _has_lapsed(self) -> bool:
        return time.time() - self._renewed > EXPIRY_SECONDS / 2


class _Held(threading.local):
    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}


_held = _Held()


@contextmanager
def locked(target: PathLike) -> Iterator[Claim]:
    """Be the only writer of a store, or refuse. A thread that holds the lock may take it again."""
    where = absolute(target)
    if where in _held.claims:
        yield _held.claims[where]
        return
    claim = _held.claims[where] = Claim(target)
    try:
        with claim.held():
            yield claim
    finally:
        del _held.claims[where]


def _machine() -> str:
    """A name that processes share only if they see each other's ids, unlike two containers."""
    facts = [socket.gethostname()]
    with suppress(OSError):
        facts += (
            str(Path("/proc/self/ns/pid").readlink()),
            Path("/proc/sys/kernel/random/boot_id").read_text(),
        )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _has_died(claim: str) -> bool:
    machine, _, rest = claim.rpartition("/")[2].partition("-")
    if machine != _machine() or os.name != "posix":
        return False
    try:
        os.kill(int(rest.partition("-")[0]), 0)  # Signal 0 only asks.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
