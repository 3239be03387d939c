"""Uploads, moves and deletes remote files, each by its exact name.

fsspec's `rm`, `mv` and `copy` read `[ ] * ?` in a name as a pattern, and so can destroy other
files. Only its calls for a single file are used.
"""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from streamhs.storage.drivers import ZARR_MARKERS, Entry, look_up, url_of
from streamhs.storage.failures import ask, ask_once
from streamhs.storage.listing import children, files_below
from streamhs.support.errors import MissingError, StorageError
from streamhs.support.sizes import MIB

REQUESTS_AT_ONCE = 16
LARGEST_HELD_UPLOAD = 4 * MIB


class Upload(io.RawIOBase):
    """A remote file being written. A small one is held until `finish`, so it can be sent again.

    A large one is streamed, and only its driver can send a part again.
    """

    def __init__(self, system: Any, path: str, name: str) -> None:
        self._system, self._path, self._name = system, path, name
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
            remove(self._system, self._path)

    def _send_held(self) -> None:
        if self._stream is None:
            self._stream = ask(lambda: self._system.open(self._path, "wb"), self._name, "write")
        held, self._held = self._held, bytearray()
        ask_once(lambda: self._stream.write(held), self._name, "write")


def copy(system: Any, source: str, target: str) -> None:
    ask(lambda: system.cp_file(source, target), url_of(system, target), "write")


def remove(system: Any, path: str) -> None:
    with suppress(MissingError):
        ask(lambda: system.rm_file(path), url_of(system, path), "delete")


def publish_file(system: Any, draft: str, target: str) -> None:
    """Give `target` the draft's content in one step. The draft may remain."""

    def publish() -> None:
        try:
            system.cp_file(draft, target)
        except NotImplementedError:  # SFTP and FTP cannot copy, and their `mv` is a plain rename.
            system.mv(draft, target)

    ask(publish, url_of(system, target), "write")


def remove_folder(system: Any, folder: str) -> None:
    _for_each(system, lambda path: remove(system, path), files_below(system, folder, "delete"))
    if look_up(system, folder, "delete"):  # Only some drivers have folders that outlive files.
        _remove_empty_folders(system, folder)


class NotRestoredError(StorageError):
    """A replacement failed, and so did undoing it. The draft and the backup must be kept."""


def replace_store(system: Any, draft: str, target: str, backup: str) -> None:
    """Make `target` a copy of the store `draft`, or else leave it as it was.

    Object stores cannot rename a folder. So the old store is copied to `backup`, and copied back
    if the replacement fails. The caller removes the draft and the backup.
    """
    old, new = _files_by_key(system, target), _files_by_key(system, draft)
    _for_each(system, lambda key: copy(system, f"{target}/{key}", f"{backup}/{key}"), old)
    for marker in old.keys() & ZARR_MARKERS:  # Delete nothing where we may not also write.
        copy(system, f"{backup}/{marker}", f"{target}/{marker}")
    try:
        _overwrite(system, target, present=old, source=draft, wanted=new)
    except BaseException as error:
        try:
            _overwrite(system, target, _files_by_key(system, target), backup, wanted=old)
        except BaseException:
            kept = f"The old store is whole at {url_of(system, backup)}. " * bool(old)
            raise NotRestoredError(
                f"{url_of(system, target)} was left incomplete. {kept}The new store's complete "
                f"copy is at {url_of(system, draft)}. Move one into place. {error}".strip()
            ) from error
        raise


def _overwrite(
    system: Any, target: str, present: dict[str, Entry], source: str, wanted: dict[str, Entry]
) -> None:
    """Turn the files `present` at `target` into those `wanted`, which `source` holds.

    The metadata that makes a store goes first and comes last, so a mixture never opens as one.
    """

    def drop(key: str) -> None:
        remove(system, f"{target}/{key}")

    def bring(key: str) -> None:
        copy(system, f"{source}/{key}", f"{target}/{key}")

    def is_in_place(key: str) -> bool:
        tag = wanted[key].get("ETag")
        return tag is not None and present.get(key, {}).get("ETag") == tag

    missing = {key for key in wanted if not is_in_place(key)}
    if missing or present.keys() != wanted.keys():
        _for_each(system, drop, present.keys() & ZARR_MARKERS)
        _for_each(system, bring, sorted(missing.difference(ZARR_MARKERS)))
        _for_each(system, drop, present.keys() - wanted.keys() - set(ZARR_MARKERS))
        _for_each(system, bring, wanted.keys() & ZARR_MARKERS)


def _files_by_key(system: Any, folder: str) -> dict[str, Entry]:
    files = files_below(system, folder, "write")
    return {path.removeprefix(f"{folder}/"): entry for path, entry in files.items()}


def _remove_empty_folders(system: Any, folder: str) -> None:
    for path in children(system, folder, "delete"):
        _remove_empty_folders(system, path)
    with suppress(OSError):
        system.rmdir(folder)


def _for_each(system: Any, action: Callable[[str], None], names: Iterable[str]) -> None:
    """After a failure, no request is left running. Only asynchronous drivers allow threads."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if system.async_impl else 1) as pool:
        list(pool.map(action, names))
