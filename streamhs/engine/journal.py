"""A checkpoint is a journal of the passes made so far.

Solvers are deterministic, so a resumed fit starts again from the top, asks for the same passes,
and gets their results from here until the journal runs out. No solver has state to save.
The file is an SQLite database, which makes each entry atomic without rewriting the others.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from crc32c import crc32c

from streamhs.engine.task_graph import Reads
from streamhs.storage.failures import storage_errors
from streamhs.storage.targets import check_file_target
from streamhs.support.errors import DamageError, InputError, StorageError
from streamhs.support.events import notice, warn
from streamhs.support.paths import PathLike, absolute, is_url
from streamhs.support.sizes import MIB

CHECKPOINT_FORMAT_VERSION = 1
PIECE_BYTES = 4 * MIB

_SIGNATURE, _SIGNATURE_OFFSET = b"stHS", 68  # Where SQLite's header names the file's owner.
# Whose checksums had been verified when a result was saved.
_NO_ROWS, _ALL_ROWS, _OWN_ROWS = range(3)
_REMEDY = "Give another checkpoint path, or delete it to start afresh."
_STORAGE_FAULTS = tuple(f"SQLITE_{s}" for s in ("FULL", "IOERR", "BUSY", "CANTOPEN", "READONLY"))
_TABLES = (
    f"PRAGMA application_id = {int.from_bytes(_SIGNATURE)}",
    "CREATE TABLE run (format_version INTEGER, data TEXT, options TEXT)",
    "CREATE TABLE passes (number INTEGER PRIMARY KEY, request TEXT, result TEXT, crc32c INTEGER,"
    " verified INTEGER)",
    "CREATE TABLE pieces (number INTEGER, bytes BLOB)",
    "CREATE INDEX pieces_by_pass ON pieces (number)",
)


def digest(value: Any) -> str:
    """A name for nested tuples, arrays and numbers that depends on every bit."""
    if isinstance(value, tuple | list):
        content = " ".join(map(digest, value)).encode()
    else:
        content = value.tobytes() if isinstance(value, np.ndarray) else str(value).encode()
    return hashlib.sha256(content).hexdigest()


class Journal:
    def __init__(
        self, path: PathLike, data: str, options: dict[str, Any], own_pass_limit: int = 0
    ) -> None:
        """Open or start the journal of a fit to the data with this fingerprint.

        `own_pass_limit` is what a `max_passes` of None stands for.
        """
        if is_url(path):
            raise InputError(f"The checkpoint {absolute(path)} is a URL. Give a local path.")
        check_file_target(path)
        _refuse_other_files(path)
        self._path, self._next, self._own_pass_limit = path, 0, own_pass_limit
        with self._transaction() as database:
            if not database.execute("SELECT name FROM sqlite_master").fetchall():
                for table in _TABLES:
                    database.execute(table)
                run = CHECKPOINT_FORMAT_VERSION, data, json.dumps(options)
                database.execute("INSERT INTO run VALUES (?, ?, ?)", run)
            self._check_run(database.execute("SELECT * FROM run").fetchone(), data, options)
            query = "SELECT coalesce(max(number) + 1, 0) FROM passes WHERE verified"
            (self._saved,) = database.execute(query).fetchone()
            (self._trusted,) = database.execute(f"{query} = {_ALL_ROWS}").fetchone()
        if self._saved:
            notice(f"Resuming from {path}.")

    def recall(self, job: Any, spans: Reads) -> Any:
        """The next result in the journal if it is this TrainingJob's on these spans, or None."""
        if self._next >= self._saved:
            return None
        with self._transaction() as database:
            query = "SELECT request, result, crc32c, verified FROM passes WHERE number = ?"
            asked, layout, checksum, verified = database.execute(query, (self._next,)).fetchone()
            if asked != digest((job.key, spans)):
                if not self._has_more_passes:
                    warn(
                        f"The rest of {self._path} was made by another version of streamhs or "
                        "another kind of CPU. Those passes are read again."
                    )
                self._saved = self._next
                return None
            if not verified and self._next >= self._trusted:
                return None  # It may hold damage that was repaired since.
            query = "SELECT bytes FROM pieces WHERE number = ? ORDER BY rowid"
            pieces = (piece for (piece,) in database.execute(query, (self._next,)))
            arrays: list[Any] = []
            result: list[Any] = _rebuilt(json.loads(layout), arrays)
            for target in _pieces(arrays):
                target[:] = np.frombuffer(next(pieces, b""), np.uint8)
            if _checksum(layout, arrays) != checksum:
                raise ValueError("a checksum fails")
        self._next += 1
        return job.restored(result)

    def record(
        self,
        job: Any,
        spans: Reads,
        result: Any,
        verified: bool,
        replaces: bool = False,
        spans_verified: bool = False,
    ) -> None:
        """Add a result. `verified` says that the store's checksums have all been checked.

        One that `replaces` the last lets a solver of very many steps keep only its latest state.
        """
        if replaces:
            self._next = self._saved = self._next - 1
        arrays: list[Any] = []
        request, layout = digest((job.key, spans)), json.dumps(_outline(job.stored(result), arrays))
        entry = self._next, request, layout, _checksum(layout, arrays)
        level = _ALL_ROWS if verified else _OWN_ROWS if spans_verified else _NO_ROWS
        with self._transaction() as database:
            query = "SELECT number, request, result, crc32c FROM passes WHERE number = ?"
            # If a sample that was read again is as it was, the results after it still hold.
            if self._next >= self._saved or database.execute(query, entry[:1]).fetchone() != entry:
                self._saved = self._next
                for table in ("passes", "pieces"):
                    database.execute(f"DELETE FROM {table} WHERE number >= ?", (self._next,))
                database.execute("INSERT INTO passes VALUES (?, ?, ?, ?, ?)", (*entry, level))
                pieces = ((self._next, piece.data) for piece in _pieces(arrays))
                database.executemany("INSERT INTO pieces VALUES (?, ?)", pieces)
        self._next += 1

    def _check_run(self, run: tuple[int, str, str], data: str, options: dict[str, Any]) -> None:
        if run[0] != CHECKPOINT_FORMAT_VERSION:
            raise InputError(f"{self._path} has format version {run[0]}. Upgrade streamhs.")
        saved, given = json.loads(run[2]), json.loads(json.dumps(options))
        was, now = (fit.get("max_passes") or self._own_pass_limit for fit in (saved, given))
        # With more passes to spend, a solver repeats the saved ones until the old limit mattered.
        self._has_more_passes = now > was
        if now >= was:
            saved.pop("max_passes", None)
        if changed := [name for name in saved if saved[name] != given.get(name)]:
            changes = "; ".join(f"{n} was {saved[n]!r} and is {given.get(n)!r}" for n in changed)
            raise InputError(
                f"{self._path} is a checkpoint for other options: {changes}. {_REMEDY}"
            )
        if run[1] != data:
            raise InputError(f"{self._path} is a checkpoint for other data. {_REMEDY}")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(absolute(self._path), isolation_level=None)) as database:
                database.execute("BEGIN")
                yield database
                database.commit()
        except InputError:
            raise
        except (sqlite3.Error, ValueError, TypeError, KeyError, MemoryError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_STORAGE_FAULTS):
                raise StorageError(
                    f"{self._path}: cannot write the checkpoint ({error}). Check the free space, "
                    "and that no other fit uses it."
                ) from None
            raise DamageError(f"{self._path} is damaged ({error}). {_REMEDY}") from None


def _refuse_other_files(path: PathLike) -> None:
    """SQLite would write to some files that are not ours, so look before it does."""
    file = Path(absolute(path))
    with storage_errors(path, "read"), suppress(FileNotFoundError), file.open("rb") as stream:
        header = stream.read(_SIGNATURE_OFFSET + len(_SIGNATURE))
        if header and header[_SIGNATURE_OFFSET:] != _SIGNATURE:
            raise InputError(f"{path} is not a streamhs checkpoint. Give another path.")


def _outline(value: Any, arrays: list[Any]) -> Any:
    """`value` as JSON, with each array moved to `arrays` and described in its place."""
    if isinstance(value, tuple):
        return [_outline(item, arrays) for item in value]
    if isinstance(value, np.ndarray):
        arrays.append(np.ascontiguousarray(value))
        return {"dtype": value.dtype.str, "shape": value.shape}
    if isinstance(value, np.generic):  # As a Python float, a float32 would round otherwise.
        return {"dtype": value.dtype.str, "value": value.item()}
    return value


def _rebuilt(outline: Any, arrays: list[Any]) -> Any:
    """The reverse of `_outline`, with arrays that are yet to be filled."""
    if isinstance(outline, list):
        return [_rebuilt(item, arrays) for item in outline]
    if isinstance(outline, dict):
        if np.dtype(outline["dtype"]).kind not in "biuf":
            raise ValueError("an array does not hold numbers")
        if "value" in outline:
            return np.dtype(outline["dtype"]).type(outline["value"])
        arrays.append(np.empty(outline["shape"], outline["dtype"]))
        return arrays[-1]
    return outline


def _pieces(arrays: list[Any]) -> Iterator[Any]:
    for array in arrays:
        data = array.reshape(-1).view(np.uint8)
        yield from (data[i : i + PIECE_BYTES] for i in range(0, len(data), PIECE_BYTES))


def _checksum(layout: str, arrays: list[Any]) -> int:
    return reduce(lambda crc, piece: crc32c(piece, crc), _pieces(arrays), crc32c(layout.encode()))
