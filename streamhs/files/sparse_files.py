"""Reads LIBSVM and SciPy files into a sparse store, at a cost that follows their non-zeros.

They have no columns to choose among, so nothing is kept for each column, as `Catalog` would.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np

from streamhs.data.zarr.store_writer import StoreWriter, new_store
from streamhs.files.columns.precision import misfits
from streamhs.files.columns.roles import label_column
from streamhs.files.formats.detection import Input, Opener, SparseTable
from streamhs.files.label_file import LabelFile
from streamhs.files.label_spool import LabelSpool
from streamhs.files.layout import Layout
from streamhs.files.locations import find_files
from streamhs.files.options import ReadOptions
from streamhs.files.row_writer import RowWriter
from streamhs.files.table import LabelCells, SparseBatch
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.events import notice, progress
from streamhs.support.paths import PathLike
from streamhs.support.types import Array

# Beyond this, float32 loses a number's units digit.
LARGEST_IN_FLOAT32 = 2**24


class _NeedsFloat64Error(Exception):
    """The store must be written again."""


@dataclass
class SparseFiles:
    name: str
    tables: list[SparseTable]
    n_bytes: int
    opener: Opener
    options: ReadOptions
    like: Schema | None
    labels: bool

    @classmethod
    def of(
        cls,
        files: Sequence[Input],
        opener: Opener,
        options: ReadOptions,
        layout: Layout,
        like: Schema | None,
        labels: bool,
    ) -> Self | None:
        """The files, if they and the store are sparse and every column is a feature."""
        if options.picks_columns or layout.asked == "dense" or (like and not _is_plain(like)):
            return None
        if not (tables := opener.open_sparse(like)):
            return None
        width = like.n_features if like else tables[0].n_columns
        lacks_labels = labels and not options.labels and not all(t.has_labels for t in tables)
        if lacks_labels or any(table.n_columns != width for table in tables):
            return None
        name = files[0].name + (f" and {len(files) - 1:,} more" if files[1:] else "")
        # No program expects a dense store of a format that the first release did not read.
        layout = replace(layout, favours_dense=layout.favours_dense and tables[0].has_labels)
        n_rows, n_values = opener.sparse_size(tables)
        if not layout.is_sparse(name, (n_rows, width), n_values):
            return None
        return cls(name, tables, sum(file.size for file in files), opener, options, like, labels)

    def write(self, target: PathLike, overwrite: bool, memory: int) -> None:
        dtypes = [self.options.dtype]
        if self.options.dtype == "auto":
            was_rounded = self.like is None or self.like.reading.get("dtype") == "float32"
            dtypes = ["float32", "float64"] if was_rounded else ["float64"]
        for dtype in dtypes:
            with suppress(_NeedsFloat64Error), new_store(target, overwrite) as store:
                self._attempt(store, np.dtype(dtype), memory)
                return

    def _attempt(self, store: StoreWriter, dtype: np.dtype[Any], memory: int) -> None:
        options, like, width = self.options, self.like, self.tables[0].n_columns
        writer = RowWriter(store, width, dtype, options.compression, memory, is_sparse=True)
        positive = like.positive if like and options.positive is None else options.positive
        n_rows = 0
        with TemporaryFile() as file, closing(self._batches()) as batches:
            spool = LabelSpool(file, str(options.labels or self.name), positive)
            for batch in batches:
                kept = self._kept_rows(batch, dtype)
                rows, n_rows = n_rows + np.flatnonzero(kept), n_rows + len(kept)
                if len(rows) < len(kept):
                    writer.keep_row_numbers()
                if batch.labels and len(rows):
                    spool.append(LabelCells(batch.labels.distinct, batch.labels.codes[kept]), rows)
                writer.append(batch.rows if kept.all() else batch.rows[kept], rows, None, {})
            if not writer.n_rows:
                raise InputError(f"{self.name}: every row has a missing value, so none is left.")
            schema = like or Schema(width, reading=self.opener.notes | {"dtype": dtype.name})
            store.attributes |= schema.to_json() | {"labels": None, "source_rows": n_rows}
            if self.labels:
                store.attributes |= spool.write(writer, like is None, options.is_part)
        if n_dropped := n_rows - writer.n_rows:
            notice(f"{self.name}: dropped {n_dropped:,} of {n_rows:,} rows for a missing value.")

    def _batches(self) -> Generator[SparseBatch]:
        with ExitStack() as stack:
            advance = stack.enter_context(progress(f"Reading {self.name}", self.n_bytes))
            apart = None
            if self.labels and self.options.labels:
                table = self.opener.open_labels(find_files([self.options.labels])[0])
                apart = LabelFile(table, label_column(table.columns, self.options), self.name)
                stack.callback(apart.close)
            for sparse in self.tables:
                with closing(sparse.sparse_batches(self.labels and not apart, advance)) as batches:
                    for batch in batches:
                        n_rows = batch.rows.shape[0]
                        yield replace(batch, labels=apart.take(n_rows)) if apart else batch
            if apart:
                apart.check_used_up()

    def _kept_rows(self, batch: SparseBatch, dtype: np.dtype[Any]) -> Array:
        """Apply the options `missing` and `dtype`."""
        rows, values = batch.rows, batch.rows.data
        kept, is_strict = np.ones(rows.shape[0], bool), self.options.missing != "drop"

        def rows_with(faults: Array) -> Array:
            return np.searchsorted(rows.indptr, np.flatnonzero(faults), side="right") - 1

        def refuse(faults: Array, complaint: str) -> None:
            if faults.any():
                place = f"column {rows.indices[faults.argmax()]} (counting from 0)"
                raise InputError(f"{batch.locate(rows_with(faults)[0])}, {place}: {complaint}")

        refuse(np.isinf(values), "the value is infinite, or too large for float64. Fix it.")
        remedy = "is missing. Fix it, or pass --missing drop to skip such rows."
        refuse(np.isnan(values) & is_strict, f"the value {remedy}")
        kept[rows_with(np.isnan(values))] = False
        if batch.labels and not (present := batch.labels.present).all():
            if is_strict:
                raise InputError(f"{batch.locate(int(present.argmin()))}: the label {remedy}")
            kept &= present
        if self.options.dtype != "auto":
            refuse(
                misfits(values, dtype), f"the value does not fit {dtype}. Choose a wider --dtype."
            )
        elif dtype == np.float32 and _is_spoiled(values):
            if self.like is None:
                notice(f"{self.name}: stored as float64, since float32 would spoil some values.")
            raise _NeedsFloat64Error
        return kept


def _is_plain(like: Schema) -> bool:
    """Whether a model took every column of a file like these."""
    return not (like.reading.get("left_out") or like.reading.get("missing") or like.encoder)


@np.errstate(over="ignore", under="ignore")
def _is_spoiled(values: Array) -> bool:
    sizes = np.abs(values)
    extreme = values[(sizes > LARGEST_IN_FLOAT32) | (sizes < np.finfo(np.float32).tiny)]
    return bool((extreme.astype(np.float32) != extreme).any())
