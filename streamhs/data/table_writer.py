"""The one ordered writer of per-row output: CSV, Parquet or zarr, by the name's ending."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from streamhs.storage.drafts import new_file
from streamhs.storage.targets import check_file_target, check_store_target
from streamhs.support.errors import InputError
from streamhs.support.paths import PathLike
from streamhs.support.types import Array

if TYPE_CHECKING:
    from streamhs.data.zarr.store_writer import Appender, StoreWriter

Write = Callable[[dict[str, Array]], None]

KEPT_SUFFIX = "_kept"
ZARR_CHUNK_ROWS = 2**17
_ZARR_CHUNK_BYTES = 2**22


def check_table_target(target: PathLike, overwrite: bool) -> str:
    """Refuse a name that cannot be written, before any work is done. Returns its format."""
    kind = str(target).rstrip("/").rpartition(".")[2].lower()
    if kind == "zarr":
        check_store_target(target, overwrite)
    elif kind in ("csv", "parquet"):
        check_file_target(target)
    else:
        raise InputError(f"{target}: the format is unknown. End it in .csv, .parquet or .zarr.")
    return kind


@contextmanager
def new_table(target: PathLike, overwrite: bool = False) -> Iterator[Write]:
    """Gives a function that appends columns of equal length. Call it at least once."""
    kind = check_table_target(target, overwrite)
    with ExitStack() as stack:
        if kind == "zarr":
            from streamhs.data.zarr.store_writer import new_store  # zarr is slow to import.

            yield _to_store(stack.enter_context(new_store(target, overwrite)))
        else:
            yield _to_file(stack.enter_context(new_file(target)), kind, stack)


def beside_kept(columns: dict[str, Array], kept: dict[str, Array]) -> dict[str, Array]:
    """An output's columns, and then the kept ones. A name that is taken gets a suffix."""
    columns = dict(columns)
    for name, values in kept.items():
        while name in columns:
            name += KEPT_SUFFIX
        columns[name] = values.astype(object)
    return columns


def as_arrow(columns: dict[str, Array], for_spreadsheet: bool = False) -> Any:
    import pyarrow

    def column(values: Array) -> Any:
        if values.dtype.kind not in "UO":
            return pyarrow.array(values)
        if values.dtype.kind == "O":  # Labels may mix numbers and text.
            values = np.array([None if value is None else str(value) for value in values], object)
        text = pyarrow.array(values, pyarrow.string()).dictionary_encode()
        distinct = text.dictionary.to_pylist()
        shown = [_as_text(value) for value in distinct] if for_spreadsheet else distinct
        return pyarrow.array(shown, pyarrow.string()).take(text.indices)

    return pyarrow.table({name: column(values) for name, values in columns.items()})


def store_arrays(
    store: "StoreWriter", columns: dict[str, Array], most_rows: int = ZARR_CHUNK_ROWS
) -> list["Appender"]:
    """An array for each of such columns. Their chunks are powers of two, so they line up."""
    arrays: list[Appender] = []
    for name, values in columns.items():
        dtype = np.dtypes.StringDType() if values.dtype.kind in "UO" else values.dtype
        longest = max(map(len, map(str, values[:1000])), default=0)
        rows = max(min(ZARR_CHUNK_ROWS, most_rows, _ZARR_CHUNK_BYTES // (longest + 1)), 1)
        # A kept column's name may be anything, and an array's name is a path.
        path = re.sub(r"[^\w -]", "_", name)
        path += f"_{len(arrays) + 1}" if path in store.arrays else ""
        arrays.append(store.array(path, dtype, (1 << rows.bit_length() - 1,), "zstd"))
    return arrays


def _to_store(store: "StoreWriter") -> Write:
    arrays: list[Appender] = []

    def write(columns: dict[str, Array]) -> None:
        arrays[:] = arrays or store_arrays(store, columns)
        for array, values in zip(arrays, columns.values(), strict=True):
            array.append(without_nulls(values))

    return write


def without_nulls(values: Array) -> Array:
    return (
        np.where(np.equal(values, np.array(None)), "", values) if values.dtype == object else values
    )


def _to_file(file: IO[bytes], kind: str, stack: ExitStack) -> Write:
    import pyarrow.csv

    writer = None

    def write(columns: dict[str, Array]) -> None:
        nonlocal writer
        table = as_arrow(columns, for_spreadsheet=kind == "csv")
        if writer is None:
            if kind == "csv":  # Arrow would put quotes around plain names too.
                file.write(",".join(map(_as_heading, columns)).encode() + b"\n")
                options = pyarrow.csv.WriteOptions(include_header=False)
                writer = pyarrow.csv.CSVWriter(file, table.schema, write_options=options)
            else:
                from pyarrow.parquet import ParquetWriter

                writer = ParquetWriter(file, table.schema)
            stack.enter_context(writer)
        writer.write_table(table)

    return write


def _as_heading(name: str) -> str:
    text = _as_text(name)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,"\r\n]', text) else text


def _as_text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    is_formula = re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[+-][\d.]*", value)
    return f"'{value}" if is_formula else value
