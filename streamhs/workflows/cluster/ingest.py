"""`ingest` on a cluster, in two rounds, since nobody knows beforehand where a file's rows begin.

1. Each task parses some neighbouring files into a *part*: a small store within the draft.
2. Each task copies rows from the parts into whole chunks of the store's own arrays.
"""

import uuid
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.zarr.nodes import open_array
from streamhs.data.zarr.store_writer import Appender, StoreWriter, new_store
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.engine.cluster.scheduler import Cluster
from streamhs.files.columns.catalog import Catalog
from streamhs.files.conversion import Conversion, Findings, converting
from streamhs.files.formats.detection import Opener
from streamhs.files.formats.libsvm import IndexRange
from streamhs.files.ingestion import row_writer, spool_for, store_attributes
from streamhs.files.label_spool import LabelSpool
from streamhs.files.layout import Layout
from streamhs.files.locations import InputFile, find_files
from streamhs.files.options import ReadOptions
from streamhs.files.table import LateNumbersError, StartAgainError, name_of
from streamhs.storage import objects
from streamhs.storage.drivers import Location, is_local
from streamhs.storage.targets import check_store_target, keep_inputs
from streamhs.support.errors import ClusterError
from streamhs.support.events import notice
from streamhs.support.paths import PathLike
from streamhs.support.types import Array
from streamhs.workflows.cluster.sharing import is_shared

# The parts follow from the files and `memory` alone, so the store does not depend on the workers.
MOST_PARTS, SMALLEST_PART_SHARE = 4096, 1 / 64


def ingest_on_workers(
    client: Any,
    locations: Sequence[PathLike],
    target: PathLike,
    options: ReadOptions,
    memory: int,
    overwrite: bool,
) -> bool:
    """Whether workers made the store. If not, nothing was written."""
    check_store_target(target, overwrite)
    files = find_files(locations)
    keep_inputs(target, *(file.name for file in files))
    try:
        if options.encodings or options.labels:
            option = "--encode" if options.encodings else "--labels"
            raise _Local(f"{option} needs all the rows in order")
        if len(groups := _groups(files, memory)) == 1:
            raise _Local("Workers share out whole files, and these are too few or too small")
        try:
            cluster = Cluster.checked(client)
        except ClusterError as error:
            raise _Local(f"The cluster cannot help ({str(error).rstrip('.')})") from None
        with new_store(target, overwrite) as store:
            if not is_shared(cluster, store.location, [_url(files[0]), _url(files[-1])]):
                raise _Local
            _write(cluster, groups, store, options, Layout(options.layout, memory, target))
    except _Local as cause:
        if cause.args:
            notice(f"{cause}, so {name_of(files)} is read here and not on the cluster.")
        return False
    return True


class _Local(Exception):
    """Why this process must do the work, unless that has been said."""


class _Part(NamedTuple):
    location: str
    arrays: dict[str, int]
    """The length of each."""
    kept: list[str]
    kept_row_bytes: int
    spool: LabelSpool
    findings: Findings


@dataclass(frozen=True)
class _Piece:
    """Rows of one of a part's arrays, and what turns them into the store's."""

    part: str
    name: str
    rows: range
    offset: int = 0
    codes: Array | None = None


def _url(file: InputFile) -> str:
    return file.path if is_local(file.system) else file.name


def _groups(files: list[InputFile], memory: int) -> list[list[InputFile]]:
    sizes = np.array([file.size for file in files])
    size = max(sizes.sum() / MOST_PARTS, SMALLEST_PART_SHARE * memory)
    firsts = np.unique((np.cumsum(sizes) - sizes) // size, return_index=True)[1].tolist()
    return [files[start:stop] for start, stop in pairwise([*firsts, len(files)])]


def _write(
    cluster: Cluster,
    groups: list[list[InputFile]],
    store: StoreWriter,
    options: ReadOptions,
    layout: Layout,
) -> None:
    files, memory = [file for group in groups for file in group], layout.memory
    sizes, indexes = [sum(file.size for file in group) for group in groups], None
    if Opener(files, options, memory).starts_with_libsvm:
        scan = partial(_indexes, options, memory)
        indexes = IndexRange.covering(cluster.map(scan, groups, sizes, "Counting features"))
    with converting(files, options, layout, None, True, True, indexes=indexes) as conversion:
        if not conversion.can_be_shared:
            raise _Local("Workers cannot share out files of this kind")
        folder = Location.of(store.location) / "parts"
        while True:
            with suppress(StartAgainError):
                if options.missing != "mean":  # The first rows often disprove a guess, and cheaply.
                    with closing(conversion.batches()) as batches:
                        next(batches, None)
                parse = partial(_parsed, conversion.of_files([]), folder.url, memory)
                found = cluster.map(parse, groups, sizes, f"Reading {name_of(files)}")
                for late in (part for part in found if isinstance(part, str)):
                    assert isinstance(conversion.source, Catalog)
                    conversion.source.take_for_numbers(late)
                    raise StartAgainError
                conversion.conclude_from([part.findings for part in found])
                break
        _join(cluster, conversion, found, store, memory)
        objects.remove_folder(folder)


def _indexes(options: ReadOptions, memory: int, files: list[InputFile]) -> IndexRange:
    return Opener(files, options, memory).indexes


def _parsed(whole: Conversion, folder: str, memory: int, files: list[InputFile]) -> _Part | str:
    """A part, or a column that turned out to hold numbers."""
    # A task may run twice at once, if its worker was only thought to be lost.
    conversion, store = whole.of_files(files), StoreWriter(f"{folder}/{uuid.uuid4().hex}")
    writer = row_writer(conversion, store, memory, "none")
    with TemporaryFile() as file, closing(conversion.part_batches()) as batches:
        spool = spool_for(conversion, file)
        try:
            writer.write(batches, spool.append)
        except LateNumbersError as late:
            return late.identity
        if writer.n_rows:
            if writer.n_rows < conversion.source.screen.n_rows:
                writer.keep_row_numbers()
            spool.write(writer, spool.numbers)
            store.finish()
    arrays = {name: array.n_rows for name, array in store.arrays.items() if writer.n_rows}
    kept = store.attributes.get("kept", []), writer.kept.row_bytes
    return _Part(store.location, arrays, *kept, spool, conversion.findings)


def _join(
    cluster: Cluster, conversion: Conversion, parts: list[_Part], store: StoreWriter, memory: int
) -> None:
    source, writer = conversion.source, row_writer(conversion, store, memory)
    firsts = np.cumsum([0, *(part.findings.screen.n_rows for part in parts)]).tolist()
    filled = [(part, first) for part, first in zip(parts, firsts, strict=False) if part.arrays]
    with TemporaryFile() as file:
        spool = spool_for(conversion, file)
        numbers = [spool.absorb(part.spool, first) for part, first in filled]
    stored, label_attributes = spool.stored(training=True, is_part=True)
    store.attributes |= store_attributes(conversion) | label_attributes
    writer.column("y", stored.dtype)
    if (example := filled[0][0]).kept:
        writer.kept.expect(example.kept, example.kept_row_bytes)
    if "weight" in example.arrays:
        writer.column("weight", np.float64)
    if source.screen.n_kept < source.screen.n_rows:
        writer.keep_row_numbers()

    tasks, sizes = [], []
    for name, array in store.arrays.items():
        pieces, n_values = list[_Piece](), 0
        for (part, first), codes in zip(filled, numbers, strict=True):
            rows = range(part.arrays.get(name, part.arrays["y"]))
            if name == "X/indptr":  # Only the first part keeps its leading 0.
                pieces.append(_Piece(part.location, name, rows[bool(pieces) :], n_values))
                n_values += part.arrays["X/data"]
            elif name == "row":  # A part that dropped none has no such array.
                pieces.append(_Piece(part.location, name * (name in part.arrays), rows, first))
            else:
                pieces.append(
                    _Piece(part.location, name, rows, 0, stored[codes] if name == "y" else None)
                )
        n_rows = sum(len(piece.rows) for piece in pieces)
        step = max(cluster.task_size(n_rows, array.row_bytes) // array.chunk_rows, 1)
        location = array.reserve(n_rows)
        for top, own in _cut(pieces, step * array.chunk_rows).items():
            tasks.append((location, top, own))
            sizes.append(array.row_bytes * sum(len(piece.rows) for piece in own))
    cluster.map(_copy, tasks, sizes, "Joining the parts")


def _cut(pieces: list[_Piece], step: int) -> dict[int, list[_Piece]]:
    """The pieces of every `step` rows, by the first of those."""
    cuts: dict[int, list[_Piece]] = {}
    position = 0
    for piece in pieces:
        rows = piece.rows
        while rows:
            taken, rows = rows[: step - position % step], rows[step - position % step :]
            cuts.setdefault(position - position % step, []).append(replace(piece, rows=taken))
            position += len(taken)
    return cuts


def _copy(task: tuple[str, int, list[_Piece]]) -> None:
    location, first, pieces = task
    array = Appender.within(location, first)
    for piece in pieces:
        source = (
            ZarrReader(open_array(piece.part, piece.name), piece.part, True) if piece.name else None
        )
        grain, (start, stop) = array.chunk_rows, (piece.rows.start, piece.rows.stop)
        for top, bottom in pairwise(
            [start, *range(start - start % grain + grain, stop, grain), stop]
        ):
            values = source.read(top, bottom, verify=True) if source else np.arange(top, bottom)
            values = values + piece.offset if piece.offset else values
            array.append(values if piece.codes is None else piece.codes[values])
    array.flush()
