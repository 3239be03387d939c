"""Finds the files that a user means, and opens them as plain bytes."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from glob import has_magic
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from streamhs.files.table_logs import refuse_logged_tables, warn_of_logged_tables
from streamhs.storage.drivers import ZARR_MARKERS, Entry, filesystem, is_local, is_web, look_up
from streamhs.storage.listing import files_below, matching_files, natural_order
from streamhs.storage.reading import open_file
from streamhs.support.errors import DamageError, InputError, MissingError, StorageError
from streamhs.support.events import Advance
from streamhs.support.paths import PathLike
from streamhs.support.sizes import MIB

PARQUET_MAGIC = b"PAR1"
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    # A zstd file may start with a skippable frame, as those from pzstd do.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: pa.CompressedInputStream(
        file, "zstd"
    ),
}


@dataclass(frozen=True)
class InputFile:
    """One file."""

    name: str
    """The path as the user would know it."""
    system: Any
    path: str
    size: int
    partition: dict[str, str] = field(default_factory=dict)
    """Columns that are spelled in the path, as in `year=2024/part-0.parquet`."""

    @contextmanager
    def stored(self, read_ahead: int = MIB // 4) -> Iterator[IO[bytes]]:
        """The bytes as they are stored."""
        with open_file(self.system, self.path, self.name, read_ahead) as file:
            yield file

    @contextmanager
    def reader(self, advance: Advance = lambda _: None) -> Iterator[Callable[[int], bytes]]:
        """A function that reads the next bytes, decompressed, and reports the progress."""
        with self.stored(read_ahead=2 * MIB) as file:
            start = file.read(8)
            file.seek(0)
            unpack = next((u for m, u in _DECOMPRESSORS.items() if re.match(m, start)), None)
            stream = unpack(file) if unpack else file
            done = 0

            def read(n_bytes: int) -> bytes:
                nonlocal done
                try:
                    data: bytes = stream.read(n_bytes)
                except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
                    raise DamageError(
                        f"{self.name} is cut short or damaged ({error}). Copy it again."
                    ) from None
                advance(file.tell() - done)
                done = file.tell()
                return data

            yield read

    def start(self, n_bytes: int) -> bytes:
        with self.reader() as read:
            return read(n_bytes)


def find_files(locations: Sequence[PathLike]) -> list[InputFile]:
    """The files at these paths, globs, folders and URLs, in the order given."""
    if not locations:
        raise InputError("No files were given. Name at least one.")
    files = [file for location in locations for file in _expand(os.fspath(location))]
    named = {os.fspath(location) for location in locations}
    parts = [f for f in files if f.name in named and f.path.lower().endswith(PARQUET_SUFFIXES)]
    if len(parts) > 1:  # A shell may have expanded a pattern.
        warn_of_logged_tables((part.system, part.path) for part in parts)
    return files


def _expand(location: str) -> list[InputFile]:
    system, path = filesystem(location)
    is_pattern = has_magic(path.partition("?")[0] if is_web(path) else path)
    try:
        # A name such as "data [1].csv" is a file before it is a pattern.
        entry = look_up(system, path)
    except StorageError:
        if not (is_pattern and (matches := _matches(location, system, path))):
            raise
        return matches
    if entry is None:
        if not is_pattern:
            raise MissingError(f"{location} does not exist. Check the path.")
        if not (matches := _matches(location, system, path)):
            raise StorageError(
                f"{location} matches no files. Check the pattern; one for stores ends in .zarr."
            )
        return matches
    if entry["type"] == "directory":
        return _parquet_parts(location, system, path)
    if entry["type"] != "file" and is_local(system):
        raise StorageError(
            f"{location} is a pipe or a device, which can be read only once. Save it to a file."
        )
    return [InputFile(location, system, path, entry["size"] or 0)]


def _parquet_parts(location: str, system: Any, folder: str) -> list[InputFile]:
    found = files_below(system, folder)
    refuse_logged_tables(system, [folder], found)
    parts = [
        file
        for file in _below(location, system, folder, found)
        # Spark and Hive keep their bookkeeping under names that start with "_" or ".".
        if not re.search(r"/(\.|_[^/=]*(/|$))", file.path.removeprefix(folder))
        and (file.path.lower().endswith(PARQUET_SUFFIXES) or file.start(4) == PARQUET_MAGIC)
    ]
    if not parts:
        has_stores = any(path.endswith(ZARR_MARKERS) for path in found)
        kind, ending = ("stores", "zarr") if has_stores else ("files", "csv")
        raise InputError(
            f"{location} is a folder with no Parquet files. "
            f"Name the {kind} in it, as in '{location.rstrip('/')}/*.{ending}'."
        )
    return parts


def _matches(location: str, system: Any, pattern: str) -> list[InputFile]:
    folder, found = matching_files(system, pattern)
    varying = pattern.removeprefix(folder)
    if "/." not in varying:
        found = {path: info for path, info in found.items() if "/." not in path[len(folder) :]}
    if parts := [path for path in found if path.lower().endswith(PARQUET_SUFFIXES)]:
        refuse_logged_tables(system, {folder, *(path.rpartition("/")[0] for path in parts)})
    shown = location.removesuffix(varying.lstrip("/"))
    return _below(shown, system, folder, found)


def _below(shown: str, system: Any, folder: str, found: dict[str, Entry]) -> list[InputFile]:
    files = []
    for path in sorted(found, key=natural_order):
        # A listing may describe a link, and not what it leads to.
        entry = found[path] if found[path]["type"] == "file" else look_up(system, path)
        if entry is not None and entry["type"] == "file":
            relative = path.removeprefix(folder).lstrip("/")
            partition = {
                unquote(key): unquote(value)
                for key, value in re.findall(r"([^/=]+)=([^/]*)/", relative)
            }
            name = f"{shown.rstrip('/')}/{relative}" if shown else relative
            files.append(InputFile(name, system, path, entry["size"] or 0, partition))
    return files
