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
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from streamhs.support.errors import DamageError, InputError, StorageError
from streamhs.support.events import Advance
from streamhs.support.paths import PathLike, filesystem, is_url, storage_errors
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
        """The bytes as they are stored. Left to itself, S3's driver would read 50 MB ahead."""
        with (
            storage_errors(self.name, "read"),
            self.system.open(self.path, "rb", block_size=read_ahead) as file,
        ):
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
    sources: list[InputFile] = []
    for location in locations:
        with storage_errors(location, "read"):
            sources += _expand(os.fspath(location))
    return sources


def _expand(location: str) -> list[InputFile]:
    system, path = filesystem(location)
    # A name such as "data [1].csv" is a file before it is a pattern.
    if system.isfile(path):
        return [InputFile(location, system, path, system.size(path) or 0)]
    if system.isdir(path):
        return _parquet_parts(location, system, path)
    if has_magic(path):
        return _matches(location, system, path)
    if not is_url(location) and Path(location).exists():
        raise StorageError(
            f"{location} is a pipe or a device, which can be read only once. Save it to a file."
        )
    raise StorageError(f"{location} does not exist. Check the path.")


def _parquet_parts(location: str, system: Any, folder: str) -> list[InputFile]:
    parts = [
        source
        for source in _below(location, system, folder, system.find(folder, detail=True))
        # Spark and Hive keep their bookkeeping under names that start with "_" or ".".
        if not re.search(r"/(\.|_[^/=]*(/|$))", source.path.removeprefix(folder))
        and (source.path.lower().endswith(PARQUET_SUFFIXES) or source.start(4) == PARQUET_MAGIC)
    ]
    if not parts:
        raise InputError(
            f"{location} is a folder with no Parquet files. "
            f"Name the files in it, as in '{location.rstrip('/')}/*.csv'."
        )
    return parts


def _matches(location: str, system: Any, pattern: str) -> list[InputFile]:
    folder = _fixed_folder(pattern)
    found = system.glob(pattern, detail=True)
    if "/." not in pattern.removeprefix(folder):
        found = {path: info for path, info in found.items() if "/." not in path[len(folder) :]}
    matches = _below(_fixed_folder(location), system, folder, found)
    if not matches:
        raise StorageError(f"{location} matches no files. Check the pattern.")
    return matches


def _fixed_folder(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]


def _below(shown: str, system: Any, folder: str, found: dict[str, Any]) -> list[InputFile]:
    sources = []
    for path in sorted(found, key=_natural_order):
        if found[path]["type"] == "file" or system.isfile(path):
            relative = path.removeprefix(folder).lstrip("/")
            partition = {
                unquote(key): unquote(value)
                for key, value in re.findall(r"([^/=]+)=([^/]*)/", relative)
            }
            name = f"{shown.rstrip('/')}/{relative}" if shown else relative
            sources.append(InputFile(name, system, path, found[path]["size"] or 0, partition))
    return sources


def _natural_order(path: str) -> list[str | int]:
    """Puts `part-2` before `part-10`, as the programs that write such names intend."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))]
