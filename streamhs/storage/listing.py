"""Lists folders and expands patterns.

fsspec's `glob` and `walk` leave out, without a word, any folder that they fail to list.
"""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import has_magic
from inspect import signature
from typing import Any

from streamhs.storage.drivers import Entry, Location, is_web, look_up, url_of
from streamhs.storage.failures import ask
from streamhs.support.errors import MissingError, StorageError
from streamhs.support.paths import PathLike, absolute


def children(system: Any, folder: str, action: str = "read") -> dict[str, Entry]:
    """The files and folders directly within `folder`, by path."""
    entries = []
    with suppress(MissingError):
        entries = ask(lambda: system.ls(folder or "/", detail=True), url_of(system, folder), action)
    paths = {entry["name"].rstrip("/"): entry for entry in entries}
    return {path: entry for path, entry in paths.items() if path.strip("/") != folder.strip("/")}


def files_below(system: Any, folder: str, action: str = "read") -> dict[str, Entry]:
    """Every file at any depth within `folder`, by path."""
    found: dict[str, Entry] = {}
    if _lists_all_depths_at_once(system):
        with suppress(MissingError):
            found = ask(lambda: system.find(folder, detail=True), url_of(system, folder), action)
        # Consoles mark a folder with an empty object whose name ends in a slash.
        return {path: entry for path, entry in found.items() if not path.endswith("/")}
    for path, entry in children(system, folder, action).items():
        if entry["type"] != "directory":
            found[path] = entry
        elif not entry.get("islink"):  # A link could lead in a circle.
            found |= files_below(system, path, action)
    return found


def can_list_by_prefix(system: Any) -> bool:
    return _lists_all_depths_at_once(system) and "prefix" in signature(system._find).parameters


def files_with_prefix(system: Any, prefix: str) -> dict[str, Entry]:
    """Every file whose path begins so, for a driver that `can_list_by_prefix`."""
    folder, _, start = prefix.rpartition("/")
    with suppress(MissingError):
        url = url_of(system, folder)
        return dict(ask(lambda: system.find(folder, detail=True, prefix=start), url))
    return {}


def files_by_key(folder: Location, action: str = "write") -> dict[str, Entry]:
    """Every file at any depth within `folder`, by its path from there."""
    files = files_below(folder.system, folder.path, action)
    return {path.removeprefix(f"{folder.path}/"): entry for path, entry in files.items()}


def linked_folders(folder: Location) -> list[Location]:
    """The symbolic links to folders, at any depth within `folder`."""
    found = []
    has_folders = not folder.system.async_impl
    for path, entry in (children(folder.system, folder.path) if has_folders else {}).items():
        if entry.get("islink") or entry["type"] == "link":
            found += [folder.at(path)] if _is_folder(folder.system, path) else []
        elif entry["type"] == "directory":
            found += linked_folders(folder.at(path))
    return found


def matching_files(system: Any, pattern: str) -> tuple[str, dict[str, Entry]]:
    """The folder where a glob pattern starts, and the files that it matches, by path."""
    folder, parts = _split(system, pattern)
    return folder, _matches(system, folder, parts)


def matching_stores(pattern: PathLike) -> list[PathLike]:
    """The stores that a pattern such as `days/*.zarr` matches, unless it is itself a name."""
    text = absolute(pattern)
    if is_web(text) or not (has_magic(text) and text.endswith(".zarr")):
        return []
    place = Location.of(text)
    if place.entry("read") is not None:
        return []
    # Any folder counts, so that one which has lost its metadata is refused and not left out.
    folder, parts = _split(place.system, place.path)
    found = _matches(place.system, folder, parts, wants_folders=True)
    return [place.at(path).url for path in sorted(found, key=natural_order)]


def natural_order(path: str) -> list[str | int]:
    """Puts `part-2` before `part-10`, as the programs that write such names intend."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))]


def _split(system: Any, pattern: str) -> tuple[str, list[str]]:
    """The fixed folder, and the parts below. A folder that exists, such as `run[1]`, is fixed."""
    parts, fixed = pattern.split("/"), 0
    while fixed < len(parts) - 1 and (
        not has_magic(parts[fixed]) or _is_folder(system, "/".join(parts[: fixed + 1]))
    ):
        fixed += 1
    return "/".join(parts[:fixed]), parts[fixed:]


def _matches(
    system: Any, folder: str, parts: list[str], wants_folders: bool = False
) -> dict[str, Entry]:
    first, *rest = parts
    if first == "**" and not rest:
        return files_below(system, folder)
    found = _matches(system, folder, rest, wants_folders) if first == "**" else {}
    for path, entry in children(system, folder).items():
        is_folder = entry["type"] == "directory"
        may_be_folder = is_folder or entry.get("islink")
        if first == "**":
            if is_folder and not entry.get("islink"):
                found |= _matches(system, path, parts, wants_folders)
        elif fnmatchcase(path.rpartition("/")[2], first):
            if rest and may_be_folder:
                found |= _matches(system, path, rest, wants_folders)
            elif not rest and (may_be_folder if wants_folders else not is_folder):
                found[path] = entry
    return found


def _is_folder(system: Any, path: str) -> bool:
    with suppress(StorageError):  # The listing that follows reports any failure.
        entry = look_up(system, path)
        return entry is not None and entry["type"] == "directory"
    return False


def _lists_all_depths_at_once(system: Any) -> bool:
    """Drivers of object stores replace fsspec's walk with one flat listing."""
    from fsspec.asyn import AsyncFileSystem

    return bool(system.async_impl) and type(system)._find is not AsyncFileSystem._find
