"""Recognises Delta, Iceberg and Hudi tables.

Their folders keep Parquet files that were replaced or deleted, and only a transaction log says
which are live. Reading every file would silently give old rows along with the new.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from streamhs.storage.drivers import url_of
from streamhs.storage.listing import children
from streamhs.support.errors import InputError, StorageError
from streamhs.support.events import warn


class _Format(NamedTuple):
    name: str
    log: str
    """A pattern for the path of its log, from the table's folder on."""
    export: str


_FORMATS = (
    _Format(
        "a Delta Lake",
        r"/_delta_log(/|$)",
        "pyarrow.dataset.write_dataset(deltalake.DeltaTable(PATH).to_pyarrow_dataset(), "
        "'export', format='parquet')",
    ),
    _Format(
        "an Iceberg",
        r"/metadata/([^/]*\.metadata\.json(\.gz)?|version-hint\.text)$",
        "pyiceberg: pyarrow.dataset.write_dataset(table.scan().to_arrow_batch_reader(), "
        "'export', format='parquet')",
    ),
    _Format(
        "a Hudi",
        r"/\.hoodie(/|$|_partition_metadata)",
        "spark.read.format('hudi').load(PATH).write.parquet('export')",
    ),
)


def refuse_logged_tables(system: Any, folders: Iterable[str], listed: Iterable[str] = ()) -> None:
    """Refuse folders that are in such a table, and `listed` paths that belong to a log."""
    if fact := _find_table(system, folders, listed):
        raise InputError(fact)


def warn_of_logged_tables(files: Iterable[tuple[Any, str]]) -> None:
    """For files that are named one by one, and so may be just the live ones."""
    for system, folder in {(system, _top(path.rpartition("/")[0])) for system, path in files}:
        if fact := _find_table(system, [folder], ()):
            warn(f"Unless you named only live files, old rows are read too. {fact}")


def _find_table(system: Any, folders: Iterable[str], listed: Iterable[str]) -> str | None:
    paths = list(listed)
    tops = set(map(_top, folders))
    for top in sorted(tops | {top.removesuffix("/data") for top in tops}):
        with suppress(StorageError):  # The user may have no right to list the folders above.
            paths += (found := children(system, top))
            if f"{top}/metadata" in found:
                paths += children(system, f"{top}/metadata")
    for kind in _FORMATS:
        if match := next(filter(None, (re.search(kind.log, path) for path in paths)), None):
            return (
                f"{url_of(system, match.string[: match.start()])} is {kind.name} table. It keeps "
                "replaced and deleted rows in its files, and only its log says which are live. "
                f"Export it to plain Parquet and give that, for example with {kind.export}"
            )
    return None


def _top(folder: str) -> str:
    """The folder above any partitions, such as `year=2024`. Iceberg's table is one higher still."""
    return re.sub(r"(/[^/=]+=[^/]*)+$", "", folder)
