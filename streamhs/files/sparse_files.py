"""Reads LIBSVM and SciPy files as sparse rows, at a cost that follows their non-zeros.

They have no columns to choose among, so nothing is kept for each column, as `Catalog` would.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Self

from streamhs.files.columns.roles import label_column
from streamhs.files.columns.screening import Screen
from streamhs.files.formats.detection import Input, Opener, SparseTable
from streamhs.files.label_file import LabelFile
from streamhs.files.layout import Layout
from streamhs.files.locations import find_files
from streamhs.files.options import ReadOptions
from streamhs.files.table import Batch, name_of
from streamhs.model.schema import Schema
from streamhs.support.events import progress


@dataclass
class SparseFiles:
    name: str
    tables: list[SparseTable]
    n_bytes: int
    opener: Opener
    options: ReadOptions
    like: Schema | None
    labels: bool
    schema: Schema
    dense_width = None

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
        name = name_of(files)
        if not tables[0].has_labels:  # No program expects a dense store of such a file.
            layout = replace(layout, dense_store=None)
        schema = like or Schema(width, reading=opener.notes)
        if not layout.is_sparse(name, schema, *opener.sparse_size(tables)):
            return None
        n_bytes = sum(file.size for file in files)
        return cls(name, tables, n_bytes, opener, options, like, labels, schema)

    def __post_init__(self) -> None:
        self.screen, self.label_place = Screen(self.options), str(self.options.labels or self.name)

    def of_files(self, files: Sequence[Input]) -> Self:
        """A copy that reads only these files, into rows as wide as those of all."""
        opener = self.opener.without_files()
        tables, n_bytes = opener.open_sparse(self.like, files), sum(file.size for file in files)
        return replace(self, tables=tables, n_bytes=n_bytes, opener=opener)

    def feature_title(self, feature: int) -> str:
        return f"column {feature} (counting from 0)"

    def batches(self) -> Generator[Batch]:
        self.screen = Screen(self.options)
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
                        labels = apart.take(batch.n_rows) if apart else batch.labels
                        yield self.screen(replace(batch, labels=labels), self.feature_title)
            if apart:
                apart.check_used_up()


def _is_plain(like: Schema) -> bool:
    """Whether a model took every column of a file like these."""
    return not (like.reading.get("left_out") or like.reading.get("missing") or like.encoder)
