"""Lets one writer at a time change a store, on a disk or in a bucket.

A writer leaves a claim, an empty file, in a hidden folder beside the store, and then lists that
folder. Of two writers, at least one must see the other's claim, and steps back. A claim is removed
by the next writer if its process is seen to be gone, or if its heartbeat, a second file, stops.

A writer that only seemed dead may wake. Its claim is written just once, so it can tell that it has
lost the lock. What keeps its requests under way from doing harm is in `transactions.py`.
"""

import hashlib
import os
import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamhs.storage import objects
from streamhs.storage.drafts import new_id
from streamhs.storage.drivers import Location
from streamhs.storage.listing import children
from streamhs.storage.writers import Writer
from streamhs.support.errors import MissingError, StorageError

EXPIRY_SECONDS = 60
RENEWAL_SECONDS = 5
# Two writers that start together may both step back, so each tries again after a random pause.
ATTEMPTS = 3


@contextmanager
def locked(store: Location) -> Iterator[tuple[Writer, list[Writer]]]:
    """Be the only writer of a store, or refuse. Gives this writer, and those that have ended."""
    writer, ended = _acquire(store)
    released = threading.Event()

    def keep_renewing() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(StorageError):
                objects.write(writer.heartbeat, b"")

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    try:
        renewer.start()
        yield writer, ended
    finally:
        released.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(StorageError):  # It will expire.
            objects.remove(writer.claim)


def _acquire(store: Location) -> tuple[Writer, list[Writer]]:
    for attempt in range(ATTEMPTS):
        time.sleep(0.1 * attempt * random.SystemRandom().random())
        writer = Writer(store, f"{_machine()}-{os.getpid()}-{new_id()}")
        try:
            objects.write(writer.claim, b"")
            objects.write(writer.heartbeat, b"")
            files = children(store.system, writer.lock.path, "write")
            names = {path.rpartition("/")[2].partition(".")[0] for path in files} - {writer.name}
            others = [Writer(store, name) for name in sorted(filter(Writer.is_name, names))]
            if not any(_is_alive(other, writer) for other in others):
                for other in others:
                    objects.remove(other.claim)
                return writer, others
        except BaseException as error:
            # The last writer may have removed the folder just now.
            if not isinstance(error, MissingError) or attempt == ATTEMPTS - 1:
                writer.leave()
                raise
        writer.leave()
    raise StorageError(
        f"{store} is being written by another run. Wait until that ends, and run again. "
        f"If it was killed, its lock expires within {EXPIRY_SECONDS} s."
    )


def _is_alive(other: Writer, own: Writer) -> bool:
    def modified(file: Location) -> float:  # By the server, so the clocks of machines may differ.
        return float(file.ask(file.system.modified).timestamp())

    try:
        last_sign = modified(other.claim)
    except MissingError:
        return False
    with suppress(MissingError):
        last_sign = max(last_sign, modified(other.heartbeat))
    return not _has_died(other.name) and modified(own.heartbeat) - last_sign < EXPIRY_SECONDS


def _machine() -> str:
    """A name that processes share only if they see each other's ids, unlike two containers."""
    facts = [socket.gethostname()]
    with suppress(OSError):
        facts += (
            str(Path("/proc/self/ns/pid").readlink()),
            Path("/proc/sys/kernel/random/boot_id").read_text(),
        )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _has_died(name: str) -> bool:
    machine, pid, _ = name.split("-")
    if machine != _machine() or os.name != "posix":
        return False
    try:
        os.kill(int(pid), 0)  # Signal 0 only asks.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
