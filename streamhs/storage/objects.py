"""Writes, moves and deletes files, each by its exact name.

fsspec's `rm`, `mv` and `copy` read `[ ] * ?` in a name as a pattern, and so can destroy other
files. Only its calls for a single file are used.
"""

import errno
import io
import os
import shutil
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from streamhs.storage.drivers import Entry, Location
from streamhs.storage.failures import ask, ask_once, status_of
from streamhs.storage.listing import children, files_by_key
from streamhs.support.errors import MissingError, StorageError
from streamhs.support.sizes import MIB

REQUESTS_AT_ONCE = 16
LARGEST_HELD_UPLOAD = 4 * MIB
COPY_PAUSES = (0.05, 0.2, 0.75, *[1] * 599)  # Seconds.
# A chunk ends in its checksum, and metadata is seldom longer than this.
COMPARED_BYTES = 4096


class Upload(io.RawIOBase):
    """A remote file being written. A small one is held until `finish`, so it can be sent again.

    A large one is streamed, and only its driver can send a part again.
    """

    def __init__(self, file: Location, name: str) -> None:
        self._file, self._name = file, name
        self._system, self._path = file.system, file.path
        self._held, self._written = bytearray(), 0
        self._stream: Any = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any, /) -> int:
        n_bytes = memoryview(data).nbytes
        self._held += memoryview(data)
        self._written += n_bytes
        if len(self._held) > LARGEST_HELD_UPLOAD:
            self._send_held()
        return n_bytes

    def finish(self) -> None:
        if self._stream is None:
            ask(lambda: self._system.pipe_file(self._path, bytes(self._held)), self._name, "write")
        else:
            self._send_held()
            ask_once(self._stream.close, self._name, "write")

    def discard(self) -> None:
        """Remove the file, or the parts of it that were sent."""
        if self._stream is not None:
            for step in ("discard", "close"):
                with suppress(Exception):
                    getattr(self._stream, step)()
        with suppress(StorageError):
            remove(self._file)

    def _send_held(self) -> None:
        if self._stream is None:
            self._stream = ask(lambda: self._system.open(self._path, "wb"), self._name, "write")
        held, self._held = self._held, bytearray()
        ask_once(lambda: self._stream.write(held), self._name, "write")


def read(file: Location) -> bytes | None:
    with suppress(MissingError):
        return bytes(file.ask(file.system.cat_file, "read"))
    return None


def write(file: Location, content: Any) -> None:
    """Write a file that nobody reads yet, in a folder that need not exist."""
    _make_folder_of(file)
    if file.is_local:
        file.ask(partial(_write_to_disk, content))
    else:
        file.ask(lambda path: file.system.pipe_file(path, bytes(content)))


def copy(source: Location, target: Location) -> None:
    _make_folder_of(target)
    if not _copied_by_server(source, target):
        write(target, source.ask(source.system.cat_file, "read"))


def publish(draft: Location, target: Location, **conditions: str) -> None:
    """Give `target` the draft's content in one step, or fail if the draft is gone by then.

    The draft may remain. A link at `target` is replaced, and not followed.
    """
    if target.is_local:
        target.ask(partial(_rename, draft.path))
    elif not _copied_by_server(draft, target, **conditions):
        # SFTP and FTP cannot copy, and their `mv` is a plain rename.
        target.ask(partial(target.system.mv, draft.path))


def remove(file: Location, **conditions: str) -> None:
    def remove_on_condition(path: str) -> None:  # s3fs's own `rm_file` drops its options.
        bucket, key, _ = file.system.split_path(path)
        file.system.call_s3("delete_object", Bucket=bucket, Key=key, **conditions)

    with suppress(MissingError):
        if not (conditions and _is_understood(lambda: file.ask(remove_on_condition, "delete"))):
            file.ask(file.system.rm_file, "delete")


def remove_folder(folder: Location) -> None:
    for_each(lambda key: remove(folder / key), files_by_key(folder, "delete"), folder)
    remove_empty_folders(folder)


def remove_empty_folders(folder: Location) -> None:
    """This one, and those within it."""
    if not folder.system.async_impl:  # An object store has none.
        for path, entry in children(folder.system, folder.path, "delete").items():
            if entry["type"] == "directory" and not entry.get("islink"):
                remove_empty_folders(folder.at(path))
        with suppress(OSError):
            folder.system.rmdir(folder.path)


def has_conditions(place: Location) -> bool:
    """Whether the driver can ask that a file be changed only if it is as it was."""
    return hasattr(place.system, "call_s3")


def unless_changed(place: Location, entry: Entry | None) -> dict[str, str]:
    """The conditions for a file that had this entry, or was absent."""
    if not has_conditions(place):
        return {}
    return {"IfNoneMatch": "*"} if entry is None else {"IfMatch": entry["ETag"]}


def for_each(action: Callable[[str], Any], keys: Collection[str], folder: Location) -> None:
    """After a failure, no request is left running. Only asynchronous drivers allow threads."""
    if len(keys) > 1 and folder.system.async_impl:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(action, keys))
    else:
        for key in sorted(keys):
            action(key)


def _copied_by_server(source: Location, target: Location, **conditions: str) -> bool:
    def start(**options: str) -> None:
        target.ask(partial(target.system.cp_file, source.path, **options))

    try:
        if not (conditions and _is_understood(partial(start, **conditions))):
            start()
    except StorageError as error:
        if isinstance(error.__cause__, NotImplementedError):
            return False
        raise
    if not has_conditions(target):  # S3 answers only when a copy is complete.
        _wait_for_copy(source, target)
    return True


def _is_understood(conditional_request: Callable[[], None]) -> bool:
    """Some servers that speak S3 refuse any request that has a condition."""
    try:
        conditional_request()
    except StorageError as error:
        if status_of(error) not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_IMPLEMENTED):
            raise
        return False
    return True


def _wait_for_copy(source: Location, target: Location) -> None:
    """Azure's driver only starts a copy, which would fail if its source were then deleted."""

    def ending(file: Location) -> tuple[int, bytes]:
        size = file.ask(file.system.info)["size"]
        last = partial(file.system.cat_file, start=max(size - COMPARED_BYTES, 0), end=size)
        return size, file.ask(last) if size else b""

    wanted = ending(source)
    for pause in COPY_PAUSES:
        with suppress(MissingError):
            if ending(target) == wanted:
                return
        time.sleep(pause)
    raise StorageError(
        f"{target}: the server's copy did not end within {sum(COPY_PAUSES):.0f} s. Try again later."
    )


def _make_folder_of(file: Location) -> None:
    if not file.system.async_impl:
        file.ask(lambda path: file.system.makedirs(path.rpartition("/")[0], exist_ok=True))


def _write_to_disk(content: Any, path: str) -> None:
    with Path(path).open("wb") as file:
        file.write(content)
        file.flush()
        if file.tell():  # Empty files are claims, which need not outlast a power cut.
            os.fsync(file.fileno())


def _rename(source: str, target: str) -> None:
    try:
        Path(source).replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # A store can be a mounted volume of its own.
            raise
        Path(shutil.move(source, f"{target}.partial")).replace(target)
