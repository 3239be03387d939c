"""Opens a file for reading. A remote one survives a faltering server, and must not change."""

import errno
import io
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from streamhs.storage.drivers import Version, is_local, is_web
from streamhs.storage.failures import ask, storage_errors
from streamhs.support.errors import DamageError, StorageError
from streamhs.support.paths import PathLike
from streamhs.support.sizes import MIB

T = TypeVar("T")

READ_AHEAD = MIB // 4
# Sniffing a format goes back to the start once or twice. A file of columns would never stop.
MOST_REWINDS = 3


def changed(name: PathLike) -> DamageError:
    return DamageError(
        f"{name} changed while it was being read. Wait until nothing writes to it, and run again."
    )


@contextmanager
def open_file(
    system: Any, path: str, name: PathLike, read_ahead: int = READ_AHEAD
) -> Iterator[IO[bytes]]:
    """The file at a driver's own path. Messages call it `name`."""
    if is_local(system):
        with storage_errors(name, "read"), Path(path).open("rb") as file:
            yield file
        return
    version = Version.of(ask(lambda: system.info(path), name))
    in_order = is_web(path) and ask(lambda: _must_read_in_order(system, path, version.size), name)
    raw = (_InOrder if in_order else _RemoteFile)(system, path, name, version.size)

    def check_unchanged() -> None:
        if Version.of(ask(lambda: system.info(path), name)) != version:
            raise changed(name)

    with closing(raw):
        try:
            yield io.BufferedReader(raw, read_ahead)
        except Exception:
            # Parsers call any failed read damage, and a change looks like damage too.
            if raw.failure is not None:
                raise raw.failure from raw.failure.__cause__
            try:
                check_unchanged()
            except StorageError as error:
                if isinstance(error, DamageError):
                    raise
            raise
    check_unchanged()


def _must_read_in_order(system: Any, url: str, size: int | None) -> bool:
    """A small file can be fetched whole for each range, if the server will not serve one."""
    return size is None or (size > 2 * MIB and not system.serves_ranges(url))


class _RemoteFile(io.RawIOBase):
    """Reads through the driver's own file, which is opened again after a failure."""

    def __init__(self, system: Any, path: str, name: PathLike, size: int | None) -> None:
        self._system, self._path, self._name, self._size = system, path, name, size
        self._file: Any = None
        self._position = 0
        self.failure: StorageError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_END:
            offset += self._remembering_failure(self._end)
        elif whence == io.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise OSError(errno.EINVAL, "cannot seek before the start")
        self._position = offset
        return offset

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(8 * MIB), b""))

    def readinto(self, buffer: Any, /) -> int:
        data = self._remembering_failure(lambda: self._read(len(buffer)))
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _remembering_failure(self, call: Callable[[], T]) -> T:
        try:
            return ask(call, self._name)
        except StorageError as error:
            self.failure = error
            raise

    def _read(self, n_bytes: int) -> bytes:
        if self._size is not None and (n_bytes := min(n_bytes, self._size - self._position)) <= 0:
            return b""
        try:
            return self._fetch(n_bytes)
        except Exception:
            self._hang_up()
            raise

    def _fetch(self, n_bytes: int) -> bytes:
        start = self._position
        if self._system.async_impl:  # Their files would read tens of MB ahead.
            return bytes(self._system.cat_file(self._path, start=start, end=start + n_bytes))
        if self._file is None:
            self._file = self._system.open(self._path, "rb", block_size=READ_AHEAD)
        self._file.seek(start)
        return bytes(self._file.read(n_bytes))

    def _end(self) -> int:
        if self._size is None:
            raise self._cannot_jump()
        return self._size

    def _hang_up(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(Exception):
                file.close()

    def _cannot_jump(self) -> StorageError:
        cause = "does not tell its length" if self._size is None else "ignores Range requests"
        return StorageError(
            f"{self._name}: the server {cause}, and this format cannot be read from start to end. "
            "Download the file, and give the copy."
        )


class _InOrder(_RemoteFile):
    """A file on a web server that ignores `Range` or sends no length.

    It is read as one download. To go back, or after a broken connection, that starts again.
    """

    _downloaded = _rewinds = 0

    def _fetch(self, n_bytes: int) -> bytes:
        from streamhs.storage.web import Download

        if self._file is not None and self._position < self._downloaded:
            self._rewinds += 1
            if self._rewinds > MOST_REWINDS:
                raise self._cannot_jump()
            self._hang_up()
        if self._file is None:
            self._file, self._downloaded = Download(self._system, self._path), 0
        while self._downloaded < self._position:
            if not self._take(min(self._position - self._downloaded, MIB)):
                return b""
        return self._take(n_bytes)

    def _take(self, n_bytes: int) -> bytes:
        data: bytes = self._file.read(n_bytes)
        self._downloaded += len(data)
        return data

    def _end(self) -> int:
        raise self._cannot_jump()
