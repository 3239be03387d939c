"""Writes that leave either a whole result or what was there before.

A result is built under a hidden name beside its own, the draft, and takes its name at the end.
"""

import glob
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from streamhs.storage import objects
from streamhs.storage.drivers import filesystem
from streamhs.storage.failures import ask, storage_errors
from streamhs.storage.locks import locked
from streamhs.storage.targets import check_file_target, check_store_target
from streamhs.support.errors import StorageError
from streamhs.support.events import warn
from streamhs.support.paths import PathLike, absolute, is_url


def draft_name(location: str, ending: str = "partial") -> str:
    """A new hidden name in the folder of a URL, or of a POSIX or Windows path."""
    name = re.split(r"[/\\]", location)[-1]
    return f"{location.removesuffix(name)}.{name}.{uuid.uuid4().hex[:8]}.{ending}"


def is_draft(path: str) -> bool:
    return re.search(r"(^|/)\.[^/]+\.[0-9a-f]{8}\.partial$", path) is not None


def replace_file(target: str, content: Any) -> None:
    """Write bytes that are at hand in one step, in a folder that need not exist."""
    system, path = filesystem(target)
    if system.async_impl:  # An object store replaces an object whole or not at all.
        ask(lambda: system.pipe_file(path, bytes(content)), target, "write")
        return
    ask(lambda: system.makedirs(path.rpartition("/")[0], exist_ok=True), target, "write")
    with new_file(target) as file:
        file.write(content)


@contextmanager
def new_file(target: PathLike) -> Iterator[IO[bytes]]:
    """Write a file that appears under its name only once it is complete."""
    check_file_target(target)
    with storage_errors(target, "write"):
        yield from (_new_remote_file if is_url(target) else _new_local_file)(absolute(target))


@contextmanager
def new_folder(target: PathLike, overwrite: bool) -> Iterator[str]:
    """Give a temporary location to build a store in, and move it to `target` at the end."""
    check_store_target(target, overwrite)
    where = absolute(target)
    draft, backup = draft_name(where), draft_name(where, "replaced")
    leftovers = [draft]
    try:
        with storage_errors(target, "write"):
            _mention_leftovers(where)
            yield draft
            with locked(target):
                check_store_target(target, overwrite)
                if is_url(where):
                    leftovers.append(backup)
                    system, path = filesystem(where)
                    objects.replace_store(system, filesystem(draft)[1], path, filesystem(backup)[1])
                else:
                    _swap_folders(Path(draft), Path(where), Path(backup))
    except objects.NotRestoredError:
        leftovers = []
        raise
    finally:
        for folder in leftovers:
            _discard(folder)


def _new_local_file(target: str) -> Iterator[IO[bytes]]:
    draft = Path(draft_name(target))
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _new_remote_file(target: str) -> Iterator[IO[bytes]]:
    system, path = filesystem(target)
    draft = draft_name(path)
    upload = objects.Upload(system, draft, target)
    try:
        yield cast(IO[bytes], upload)
        upload.finish()
        objects.publish_file(system, draft, path)
    finally:
        upload.discard()


def _swap_folders(draft: Path, target: Path, backup: Path) -> None:
    try:
        if target.exists():
            target.rename(backup)
        draft.rename(target)
    except BaseException:
        if backup.exists() and not target.exists():
            backup.rename(target)
        raise
    shutil.rmtree(backup, ignore_errors=True)


def _discard(folder: str) -> None:
    if not is_url(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return
    try:
        objects.remove_folder(*filesystem(folder))
    except StorageError as error:
        warn(f"A temporary copy may remain at {folder}. Delete it. {error}")


def _mention_leftovers(target: str) -> None:
    if not is_url(target):
        path = Path(target)
        for draft in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
            warn(f"{draft} is another run's unfinished output. If that run has ended, delete it.")
