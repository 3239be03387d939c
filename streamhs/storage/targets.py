"""Checks, made before any work is done, that a result can be written and will destroy nothing."""

import os
import shutil
from glob import has_magic
from pathlib import Path, PurePath

from streamhs.storage.drivers import METADATA, Location, filesystem, is_store, is_web, look_up
from streamhs.storage.failures import storage_errors
from streamhs.storage.listing import children, linked_folders, matching_files, matching_stores
from streamhs.storage.marks import is_replacement
from streamhs.storage.objects import read
from streamhs.support.errors import InputError, StorageError
from streamhs.support.paths import PathLike, absolute, is_url


def keep_inputs(target: PathLike, *inputs: PathLike | None) -> None:
    """Refuse to write a result over, into or around something that the work reads."""
    written = PurePath(absolute(target))
    for name in filter(None, inputs):
        read = [absolute(name), *map(str, matching_stores(name))]
        if has_magic(read[0]) and not is_web(name):
            pattern = Location.of(name)
            if pattern.entry("read") is None:
                matches = matching_files(pattern.system, pattern.path)[1]
                read += (pattern.at(path).url for path in matches)
        if any(written.is_relative_to(p) or PurePath(p).is_relative_to(written) for p in read):
            raise InputError(
                f"Writing {target} would change the input {name}. Choose another name."
            )


def check_file_target(target: PathLike) -> None:
    """Refuse a place where no file can be written."""
    if is_url(target):
        _refuse_web(target)
        look_up(*filesystem(target), "write")  # Asking shows up a lack of credentials.
        return
    path = Path(absolute(target))
    with storage_errors(target, "write"):
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "a device or pipe"
            raise StorageError(f"{target} is {kind}. Give the name of a file to write.")
        _check_parent(target)


def check_store_target(target: PathLike, overwrite: bool) -> None:
    """Refuse a place where a new store would destroy something."""
    _refuse_web(target)
    system, path = filesystem(target)
    if is_store(target, "write"):
        # An unfinished one is undone first, and then looked at again.
        if not (overwrite or is_replacement(read(Location.of(target) / METADATA))):
            raise StorageError(
                f"{target} already exists. Choose another name, or pass --overwrite."
            )
    elif (entry := look_up(system, path, "write")) and (
        entry["type"] != "directory" or children(system, path, "write")
    ):
        raise StorageError(
            f"{target} exists and is not a zarr store, so it is never replaced. "
            "Choose another name."
        )
    if not is_url(target):
        _check_parent(target)


def refuse_linked_folders(store: Location) -> None:
    """Links to files do no harm, since they are replaced."""
    for link in linked_folders(store)[:1]:
        raise StorageError(
            f"{link} is a link to a folder, so an append would change what it leads to. "
            "Copy the store with `cp -rL`, and append to the copy."
        )


def require_free_space(target: PathLike, n_bytes: int) -> None:
    """Refuse at once what would fill the disk later."""
    if n_bytes > (free := free_space(target)):
        raise StorageError(
            f"{target} needs {n_bytes / 1e9:.3g}GB, and its disk has {free / 1e9:.3g}GB free. "
            "Make room, or choose another place."
        )


def free_space(target: PathLike) -> float:
    if is_url(target):
        return float("inf")
    _check_parent(target)
    return shutil.disk_usage(Path(absolute(target)).parent).free


def _refuse_web(target: PathLike) -> None:
    if is_web(target):
        raise StorageError(
            f"{absolute(target)} is on a web server, which is only read. "
            "Write to a disk or a bucket."
        )


def _check_parent(target: PathLike) -> None:
    folder = Path(absolute(target)).parent
    if not folder.is_dir():
        raise StorageError(f"{target}: the folder {folder} does not exist. Create it first.")
    if not os.access(folder, os.W_OK):
        raise StorageError(f"{target}: the folder {folder} is not writable. Choose another.")
