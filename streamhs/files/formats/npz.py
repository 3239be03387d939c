"""Reads .npz archives: NumPy's, with an array each for X and y, and SciPy's sparse matrices."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO
from zipfile import BadZipFile, ZipFile

from streamhs.files.formats.npy import NpyTable, read_header
from streamhs.files.formats.scipy_npz import ScipyTable
from streamhs.files.locations import InputFile
from streamhs.files.options import ReadOptions
from streamhs.support.errors import DamageError, InputError
from streamhs.support.sizes import MIB
from streamhs.support.wording import listing

# A zip file, whose first member's name starts at byte 30.
NPZ_START = rb"(?s)PK\x03\x04.{26}[^\x00]*?\.npy"


@dataclass(frozen=True, kw_only=True)
class _Member(InputFile):
    """An array of the archive, read as a file of its own."""

    archive: InputFile

    @contextmanager
    def stored(self, read_ahead: int = MIB // 4) -> Iterator[IO[bytes]]:
        with _opened(self.archive, read_ahead) as archive, archive.open(self.path) as member:
            yield member


def open_npz(file: InputFile, options: ReadOptions, memory: int) -> NpyTable | ScipyTable:
    arrays = _arrays(file)
    if {"format", "shape", "data"} <= arrays.keys():
        return ScipyTable(file, arrays, memory)
    return NpyTable(_choose(file, arrays, options.x_name, "X", "--x-name"), memory)


def npz_labels(file: InputFile, options: ReadOptions) -> InputFile | None:
    """The array of labels, unless they are a column of the only array or lie elsewhere."""
    arrays = _arrays(file)
    if options.label is not None or len(arrays) == 1 or "format" in arrays:
        return None
    return _choose(file, arrays, options.y_name, "y", "--y-name")


def _choose(
    file: InputFile, arrays: dict[str, InputFile], name: str, usual: str, option: str
) -> InputFile:
    """The array of this name or, if the user gave none, the only matrix for X or vector for y."""
    for spelling in (name, name.swapcase()):
        if spelling in arrays:
            return arrays[spelling]
    shapes = {key: read_header(array).shape for key, array in arrays.items()}
    fitting = [key for key, shape in shapes.items() if len(shape) == (2 if usual == "X" else 1)]
    if name == usual and (len(fitting) == 1 or len(arrays) == 1):
        return arrays[(fitting or list(arrays))[0]]
    raise InputError(
        f'{file.name} has no array "{name}". It has '
        f"{listing(f'{key} {shape}' for key, shape in shapes.items())}; name one with {option}."
    )


def _arrays(file: InputFile) -> dict[str, InputFile]:
    with _opened(file) as archive:
        entries = {e.filename[:-4]: e for e in archive.infolist() if e.filename.endswith(".npy")}
    return {
        key: _Member(f"{file.name}[{key}]", None, entry.filename, entry.file_size, archive=file)
        for key, entry in entries.items()
    }


@contextmanager
def _opened(file: InputFile, read_ahead: int = MIB // 4) -> Iterator[ZipFile]:
    with file.stored(read_ahead) as stored:
        try:
            with ZipFile(stored) as archive:
                yield archive
        except (BadZipFile, EOFError, zlib.error) as error:
            raise DamageError(
                f"{file.name} is cut short or damaged ({error}). Copy it again."
            ) from None
