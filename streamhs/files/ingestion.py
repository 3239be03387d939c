"""Reads files into a store in one pass, and starts again if later rows disprove a guess."""

from collections.abc import Sequence
from contextlib import closing, suppress
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any

from streamhs.data.zarr.store_writer import StoreWriter, new_store
from streamhs.files.label_spool import LabelSpool
from streamhs.files.layout import Layout
from streamhs.files.options import ReadOptions
from streamhs.files.row_writer import RowWriter
from streamhs.files.table import StartAgainError
from streamhs.model.schema import Schema
from streamhs.storage.targets import check_store_target, keep_inputs
from streamhs.support.paths import PathLike

if TYPE_CHECKING:
    from streamhs.files.conversion import Conversion
    from streamhs.files.formats.detection import Input
    from streamhs.files.formats.frames import FrameTable


def ingest_files(
    locations: "Sequence[PathLike] | FrameTable",
    target: PathLike,
    options: ReadOptions,
    memory: int,
    overwrite: bool = False,
    like: Schema | None = None,
    labels: bool = True,
    is_temporary: bool = False,
    grows: bool = False,
    weights: bool = False,
) -> None:
    """Write the rows of files, globs, Parquet folders, URLs or a frame to a new store at `target`.

    `like`, `labels`, `grows` and `weights` are as for `converting`.
    A temporary store has whichever layout is faster, since no other program reads it.
    """
    # Arrow is slow to import, and commands that are given a store never need it.
    from streamhs.files.conversion import converting
    from streamhs.files.locations import find_files

    check_store_target(target, overwrite)
    files: Sequence[Input]
    if isinstance(locations, Sequence):
        files = find_files(locations)
        keep_inputs(target, *(file.name for file in files), *filter(None, [options.labels]))
    else:
        files = [locations]
    layout = Layout(options.layout, memory, None if is_temporary else target)
    reading = like, labels, grows or options.is_part
    with converting(files, options, layout, *reading, weights=weights) as conversion:
        while True:
            with suppress(StartAgainError), new_store(target, overwrite) as store:
                _write(conversion, store, memory)
                return


def row_writer(
    conversion: "Conversion", store: StoreWriter, memory: int, compression: str | None = None
) -> RowWriter:
    compression = compression or conversion.source.options.compression
    storing = conversion.dtype, compression, memory, conversion.is_sparse
    return RowWriter(store, conversion.schema.n_features, *storing)


def spool_for(conversion: "Conversion", file: IO[bytes]) -> LabelSpool:
    options, like = conversion.source.options, conversion.source.like
    positive = like.positive if like and options.positive is None else options.positive
    return LabelSpool(file, conversion.source.label_place, positive, options.label_type)


def store_attributes(conversion: "Conversion") -> dict[str, Any]:
    """Once all is read."""
    n_rows = conversion.source.screen.n_rows
    return conversion.schema.to_json() | {"labels": None, "source_rows": n_rows}


def _write(conversion: "Conversion", store: StoreWriter, memory: int) -> None:
    source, writer = conversion.source, row_writer(conversion, store, memory)
    with TemporaryFile() as file, closing(conversion.batches()) as batches:
        spool = spool_for(conversion, file)
        writer.write(batches, spool.append)
        if writer.n_rows < source.screen.n_rows:
            writer.keep_row_numbers()
        store.attributes |= store_attributes(conversion)
        if source.labels:
            stored, attributes = spool.stored(source.like is None, source.options.is_part)
            spool.write(writer, stored)
            store.attributes |= attributes
