"""The fsspec driver for a path or URL, and what it tells of one name.

fsspec's `exists`, `isfile` and `isdir` take a refusal or a broken connection for a "no", so they
are not used anywhere. `look_up` says no only if the storage does.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from streamhs.storage.failures import ask
from streamhs.support.errors import MissingError, StorageError
from streamhs.support.paths import PathLike, absolute, is_url

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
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
    """A driver's own path, as a message shows it."""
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

    def has(marker: str) -> bool:
        with suppress(MissingError):
            return bool(
                ask(lambda: system.info(f"{path}/{marker}"), location, action)["type"] == "file"
            )
        return False

    try:
        return any(map(has, ZARR_MARKERS))
    except StorageError:
        # Servers that hide their listings refuse, and do not miss, a name below a plain file.
        with suppress(Exception):
            entry = system.info(path)
            if entry["type"] == "file" and entry.get("mimetype") != "text/html":
                return False
        raise
