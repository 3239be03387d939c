"""Paths and URLs, and writes that leave either a whole result or nothing."""

import glob
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO, Any

from streamhs.support.errors import InputError, StorageError, StreamhsError
from streamhs.support.events import warn

PathLike = str | os.PathLike[str]

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_SECRET_IN_URL = re.compile(
    r"://[^/@]*:[^/]*@|https?://[^/]*@|[?&][^=&/]*(sig|token|credential|secret|key|pass)[^=&/]*=",
    re.IGNORECASE,
)


def is_url(location: PathLike) -> bool:
    return re.match(r"(?!file://)[A-Za-z][\w+.-]+(://|::)", os.fspath(location)) is not None


def absolute(location: PathLike) -> str:
    """A name for `location` that means the same in any process, and is safe to show."""
    text = os.fspath(location)
    if not is_url(text):
        return str(Path(text.removeprefix("file://")).expanduser().resolve())
    if _SECRET_IN_URL.search(text):
        raise InputError(
            "The URL holds a password or token, which would be copied into tasks and messages. "
            "Put the credentials in the environment instead."
        )
    return text.rstrip("/")


def filesystem(location: PathLike) -> tuple[Any, str]:
    """The fsspec file system of a path or URL, and the path within it."""
    import fsspec

    where = absolute(location)
    if not is_url(where):
        return fsspec.filesystem("file"), where
    try:
        # A cached listing would hide a store that changed.
        system, path = fsspec.core.url_to_fs(where, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        remedy = "Install the s3 extra" if where.startswith("s3") else "Install its fsspec driver"
        raise StorageError(f"{where}: no driver for this URL ({error}). {remedy}.") from None
    return system, path


def is_store(location: PathLike) -> bool:
    """Whether a zarr group or array is at this folder or URL."""
    system, path = filesystem(location)
    for marker in ZARR_MARKERS:
        # `isfile` would take a refusal or a broken connection for a "no".
        with suppress(FileNotFoundError, NotADirectoryError):
            if system.info(f"{path}/{marker}")["type"] == "file":
                return True
    return False


def is_transport_error(error: Exception) -> bool:
    """Whether a disk or a network failed, as opposed to the bytes that it delivered."""
    library = type(error).__module__.partition(".")[0]
    if isinstance(error, OSError):  # gzip and bz2 raise these for corrupt bytes too.
        return library not in ("gzip", "streamhs") and "data stream" not in str(error)
    return library in ("botocore", "aiobotocore", "aiohttp", "s3fs", "fsspec")


@contextmanager
def storage_errors(location: PathLike, action: str) -> Iterator[None]:
    """Turn the failures of a disk or an object store into our own, naming the place."""
    try:
        yield
    except StreamhsError:
        raise
    except Exception as error:
        if not (isinstance(error, OSError) or is_transport_error(error)):
            raise
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        checks = "the network and the credentials" if is_url(location) else "its permissions"
        checks += ", and the free space" * (action == "write" and not is_url(location))
        raise StorageError(
            f"{location}: cannot {action} it ({cause}). Check the path, {checks}."
        ) from error


def keep_inputs(target: PathLike, *inputs: PathLike | None) -> None:
    """Refuse to write a result over, into or around something that the work reads."""
    written = PurePath(absolute(target))
    for name in filter(None, inputs):
        read = [absolute(name)]
        if glob.has_magic(read[0]):
            with storage_errors(name, "read"):
                system, pattern = filesystem(name)
                matches = system.glob(pattern)
            read += map(system.unstrip_protocol, matches) if is_url(name) else matches
        if any(written.is_relative_to(p) or PurePath(p).is_relative_to(written) for p in read):
            raise InputError(
                f"Writing {target} would change the input {name}. Choose another name."
            )


def check_file_target(target: PathLike) -> None:
    """Refuse, before any work is done, a place where no file can be written."""
    with storage_errors(target, "write"):
        if is_url(target):
            system, name = filesystem(target)
            with suppress(FileNotFoundError):  # Asking shows up a lack of credentials.
                system.info(name)
            return
        path = Path(absolute(target))
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "a device or pipe"
            raise StorageError(f"{target} is {kind}. Give the name of a file to write.")
        _check_parent(target)


def check_store_target(target: PathLike, overwrite: bool) -> None:
    """Refuse, before any work is done, a place where a new store would destroy something."""
    with storage_errors(target, "write"):
        system, path = filesystem(target)
        if is_store(target):
            if not overwrite:
                raise StorageError(
                    f"{target} already exists. Choose another name, or pass --overwrite."
                )
        elif system.isfile(path) or (system.exists(path) and system.ls(path)):
            raise StorageError(
                f"{target} exists and is not a zarr store, so it is never replaced. "
                "Choose another name."
            )
    if not is_url(target):
        _check_parent(target)


def require_free_space(target: PathLike, n_bytes: int) -> None:
    """Refuse at once what would fill the disk later."""
    if not is_url(target):
        _check_parent(target)
        free = shutil.disk_usage(Path(absolute(target)).parent).free
        if n_bytes > free:
            raise StorageError(
                f"{target} needs {n_bytes / 1e9:.3g}GB, and its disk has {free / 1e9:.3g}GB free. "
                "Make room, or choose another place."
            )


@contextmanager
def new_file(target: PathLike) -> Iterator[IO[bytes]]:
    """Write a file that appears under its name only once it is complete."""
    check_file_target(target)
    system, path = filesystem(target)
    draft = _draft_name(path)
    try:
        with storage_errors(target, "write"):
            with system.open(draft, "wb") if is_url(target) else Path(draft).open("wb") as file:
                yield file
                if not is_url(target):
                    file.flush()
                    os.fsync(file.fileno())
            if is_url(target):
                system.mv(draft, path)
            else:
                Path(draft).replace(path)
    except BaseException:
        with suppress(Exception):
            system.rm_file(draft)
        raise


@contextmanager
def new_folder(target: PathLike, overwrite: bool) -> Iterator[str]:
    """Give a temporary location to build a store in, and move it to `target` at the end."""
    check_store_target(target, overwrite)
    system, path = filesystem(target)
    draft = _draft_name(path)
    draft_url = f"{absolute(target).rpartition('/')[0]}/{draft.rpartition('/')[2]}"
    with storage_errors(target, "write"):
        _mention_leftovers(target)
        try:
            yield draft_url
            check_store_target(target, overwrite)
            if not is_url(target):
                _swap_folders(Path(draft), Path(path))
                return
        except BaseException:
            _discard(draft_url)
            raise
    # The old store may be gone by the time that this fails, so the draft must outlive a failure.
    with storage_errors(f"{target} (whose complete copy is at {draft_url})", "write"):
        _copy_objects(system, draft, path)
    _discard(draft_url)


def _discard(draft: str) -> None:
    with suppress(Exception):
        if is_url(draft):
            system, path = filesystem(draft)
            system.rm(path, recursive=True)
        else:
            shutil.rmtree(draft)


def _mention_leftovers(target: PathLike) -> None:
    if not is_url(target):
        path = Path(absolute(target))
        for draft in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
            warn(f"{draft} is another run's unfinished output. If that run has ended, delete it.")


def _check_parent(target: PathLike) -> None:
    folder = Path(absolute(target)).parent
    if not folder.is_dir():
        raise StorageError(f"{target}: the folder {folder} does not exist. Create it first.")
    if not os.access(folder, os.W_OK):
        raise StorageError(f"{target}: the folder {folder} is not writable. Choose another.")


def _draft_name(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{name}.{uuid.uuid4().hex[:8]}.partial"


def _swap_folders(draft: Path, target: Path) -> None:
    old = Path(_draft_name(str(target))).with_suffix(".replaced")
    if target.exists():
        target.rename(old)
    try:
        draft.rename(target)
    except BaseException:
        if old.exists():
            old.rename(target)
        raise
    shutil.rmtree(old, ignore_errors=True)


def _copy_objects(system: Any, draft: str, target: str) -> None:
    """Object stores cannot rename, so the metadata that makes a store goes first and comes last."""
    for marker in ZARR_MARKERS:
        if system.isfile(f"{target}/{marker}"):
            system.rm_file(f"{target}/{marker}")
    if system.exists(target):
        system.rm(target, recursive=True)
    root = f"{draft}/zarr.json"
    rest = [key for key in system.find(draft) if key != root]
    system.copy(rest, [target + key.removeprefix(draft) for key in rest])
    system.cp_file(root, f"{target}/zarr.json")
