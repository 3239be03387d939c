"""Writes that leave either a whole result or what was there before.

A result is built under a hidden name beside its own, the draft, and takes its name at the end.
That is one step for a file. For a store, see `transactions.py`.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from streamhs.storage import objects
from streamhs.storage.drivers import Location
from streamhs.storage.failures import storage_errors
from streamhs.storage.targets import check_file_target
from streamhs.support.paths import PathLike


def new_id() -> str:
    return uuid.uuid4().hex[:8]


def draft_of(target: Location, writer_id: str) -> Location:
    return target.hidden(f"{writer_id}.partial")


@contextmanager
def new_file(target: PathLike) -> Iterator[IO[bytes]]:
    """Write a file that appears under its name only once it is complete."""
    check_file_target(target)
    place = Location.of(target)
    write = _new_local_file if place.is_local else _new_remote_file
    with storage_errors(target, "write"):
        yield from write(draft_of(place, new_id()), place)


def _new_local_file(draft: Location, target: Location) -> Iterator[IO[bytes]]:
    path = Path(draft.path)
    try:
        with path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        path.replace(target.path)
    finally:
        path.unlink(missing_ok=True)


def _new_remote_file(draft: Location, target: Location) -> Iterator[IO[bytes]]:
    upload = objects.Upload(draft, target.url)
    try:
        yield cast(IO[bytes], upload)
        upload.finish()
        objects.publish(draft, target)
    finally:
        upload.discard()
