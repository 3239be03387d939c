"""The fsspec driver for a path or URL, and what it tells of one name.

fsspec's `exists`, `isfile` and `isdir` take a refusal or a broken connection for a "no", so they
are not used anywhere. `look_up` says no only if the storage does.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os.path import commonprefix
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from streamhs.storage.failures import ask
from streamhs.support.errors import DeniedError, MissingError, StorageError
from streamhs.support.paths import PathLike, absolute, is_url

T = TypeVar("T")

METADATA = "zarr.json"
ZARR_MARKERS = (METADATA, ".zgroup", ".zarray")
# What drivers call the mark of a file's version, best first. Checkpoints depend on the order.
_VERSION_KEYS = (
    *("ETag", "etag", "mtime", "LastModified", "created"),
    *("Content-MD5", "Digest", "Last-Modified", "last_modified", "modify"),
)

Entry = dict[str, Any]
"""What a driver tells of a file or folder: its `name`, `type`, `size` and more."""


class Version(NamedTuple):
    size: int | None
    mark: str | None
    """A tag or a time that changes when the file is written again, if the storage has one."""

    @classmethod
    def of(cls, entry: Entry) -> "Version":
        marks = (str(entry[key]) for key in _VERSION_KEYS if entry.get(key))
        return cls(entry["size"], next(marks, None))


@dataclass(frozen=True)
class Location:
    """A file system, and a path within it."""

    system: Any
    path: str
    url: str
    """For messages and other processes. It has the host and user, which `path` may lack."""

    @classmethod
    def of(cls, location: PathLike) -> Self:
        system, path = filesystem(location)
        return cls(system, path, path if is_local(system) else absolute(location))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, key: str) -> "Location":
        return Location(self.system, f"{self.path}/{key}", f"{self.url}/{key}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return is_local(self.system)

    def at(self, path: str) -> "Location":
        """Another path on the same file system."""
        shared = len(commonprefix([self.path[:-1], path]))  # noqa: RUF071
        start, _, end = self.url.rpartition(self.path[shared:])
        return Location(self.system, path, f"{start}{path[shared:]}{end}")

    def hidden(self, ending: str) -> "Location":
        """`.NAME.ending`, in the same folder."""
        return self.at(f"{self.path.removesuffix(self.name)}.{self.name}.{ending}")

    def ask(self, call: Callable[[str], T], action: str = "write") -> T:
        """What a method of the driver gives for this path."""
        return ask(lambda: call(self.path), self.url, action)

    def entry(self, action: str = "write") -> Entry | None:
        with suppress(MissingError):
            return dict(self.ask(self.system.info, action))
        return None


def is_web(location: PathLike) -> bool:
    return str(location).startswith(("http://", "https://"))


def filesystem(location: PathLike, **options: Any) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it, with forward slashes."""
    import fsspec

    where = absolute(location)
    if not is_url(where):
        return fsspec.filesystem("file"), Path(where).as_posix()

    def connect() -> tuple[Any, str]:
        try:
            if is_web(where):
                from streamhs.storage.web import WebFileSystem

                return WebFileSystem(**options), where
            # A cached listing would hide a store that changed.
            system, path = fsspec.core.url_to_fs(where, use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            extra = "s3" if where.startswith("s3") else "http" if is_web(where) else None
            remedy = f"Install the {extra} extra" if extra else "Install its fsspec driver"
            raise StorageError(f"{where}: no driver for this URL ({error}). {remedy}.") from None
        return system, path

    return ask(connect, where)


def is_local(system: Any) -> bool:
    return "file" in system.protocol and not isinstance(system.protocol, str)


def url_of(system: Any, path: str) -> str:
    """A driver's own path, as a message shows it. Never open it: it may lack the host."""
    return path if is_local(system) else str(system.unstrip_protocol(path))


def look_up(system: Any, path: str, action: str = "read") -> Entry | None:
    """The entry of the file or folder with exactly this name, or None if there is none."""
    with suppress(MissingError):
        return dict(ask(lambda: system.info(path), url_of(system, path), action))
    return None


def is_store(location: PathLike, action: str = "read") -> bool:
    """Whether a zarr group or array is at this folder or URL."""
    system, path = filesystem(location)
    if is_web(path) and "?" in path:  # A marker's name would only lengthen the query.
        return False

    refusal: StorageError | None = None
    for marker in ZARR_MARKERS:
        try:
            if ask(partial(system.info, f"{path}/{marker}"), location, action)["type"] == "file":
                return True
        except MissingError:
            pass
        except DeniedError as error:  # Servers that hide their listings refuse an absent name.
            refusal = refusal or error
        except StorageError as error:
            refusal = error
            break
    if refusal is None:
        return False
    with suppress(Exception):  # A name below a plain file is often refused too.
        entry = system.info(path)
        if entry["type"] == "file" and entry.get("mimetype") != "text/html":
            return False
    raise refusal
