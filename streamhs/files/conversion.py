"""Reads files into a store in one pass, and starts again if later rows disprove a guess."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamhs.data.kept_columns import TEXT
from streamhs.data.zarr.store_writer import StoreWriter, new_store
from streamhs.files.columns.precision import FeatureSummary, Mask, misfits
from streamhs.files.columns.screening import Screened
from streamhs.files.label_spool import LabelSpool
from streamhs.files.layout import FEATURE_BYTES, Layout
from streamhs.files.options import ReadOptions
from streamhs.files.row_writer import HeldRows, RowWriter
from streamhs.files.table import LateNumbersError, check_budget
from streamhs.kernels.csr import CsrMatrix
from streamhs.model.encoder import Encoder
from streamhs.model.schema import ReadingNotes, Schema
from streamhs.storage.targets import check_store_target, keep_inputs
from streamhs.support.errors import InputError
from streamhs.support.events import notice, warn
from streamhs.support.paths import PathLike
from streamhs.support.types import Array
from streamhs.support.wording import counted, listing, quoted

if TYPE_CHECKING:
    from streamhs.files.columns.catalog import Catalog
    from streamhs.files.formats.detection import Input
    from streamhs.files.formats.frames import FrameTable

# Means let a model fill gaps at prediction, but would double the size of a very wide one.
_MAX_UNASKED_MEANS = 10_000
# Spreads are judged from this many rows on: in fewer, one may be small by chance.
_ROWS_FOR_SPREAD = 1000


class _StartAgainError(Exception):
    """The store must be written again, with the dtype, means or columns that were just found."""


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
) -> None:
    """Write the rows of files, globs, Parquet folders, URLs or a frame to a new store at `target`.

    With `like`, the schema of a fitted model, the store has that model's features in its order.
    With `labels=False`, a label column is optional and ignored, and the store has no `y`.
    With both, as for prediction, so is the weight column.
    A temporary store has whichever layout is faster, since no other program reads it.
    """
    # Arrow is slow to import, and commands that are given a store never need it.
    from streamhs.files.columns.catalog import Catalog
    from streamhs.files.encode.learning import learned
    from streamhs.files.formats.detection import Opener
    from streamhs.files.locations import find_files
    from streamhs.files.sparse_files import SparseFiles

    check_store_target(target, overwrite)
    files: Sequence[Input]
    if isinstance(locations, Sequence):
        files = find_files(locations)
        keep_inputs(target, *(file.name for file in files), *filter(None, [options.labels]))
    else:
        files = [locations]
    options = options.beside(like)
    opener = Opener(files, options, memory)
    grows = grows or options.is_part
    if like and grows:
        like = opener.widened(like)
    layout = Layout(options.layout, not is_temporary, target, memory)
    if sparse := SparseFiles.of(files, opener, options, layout, like, labels):
        sparse.write(target, overwrite, memory)
        return
    catalog = Catalog(files, opener, options, memory, like, labels, labels or like is None)
    check_budget(catalog.name, catalog.schema.n_features, FEATURE_BYTES, memory)
    with learned(catalog, grows) as (encoder, batches):
        conversion = _Conversion(catalog, batches, encoder)
        is_sparse = layout.is_sparse_when_encoded(encoder)
        while True:
            with suppress(_StartAgainError), new_store(target, overwrite) as store:
                conversion.attempt(store, is_sparse)
                return


def convert_frame(
    frame: "FrameTable", options: ReadOptions, memory: int, like: Schema
) -> Array | CsrMatrix:
    """The features that `ingest_files` would store for a model, for rows that fit in memory."""
    from streamhs.files.columns.catalog import Catalog
    from streamhs.files.formats.detection import Opener

    options = options.beside(like)
    opener = Opener([frame], options, memory)
    catalog = Catalog([frame], opener, options, memory, like, labels=False, weights=False)
    conversion = _Conversion(catalog, catalog.batches, catalog.encoder)
    while True:
        with suppress(_StartAgainError):
            return conversion.attempt_in_memory()


@dataclass
class _RowCounts:
    source: int = 0
    """All rows of the files."""
    weightless: int = 0
    kept: int = 0


class _Conversion:
    """Attempts at writing the store, and what they have learned: the dtype and the means."""

    def __init__(
        self,
        catalog: "Catalog",
        batches: Callable[[], Generator[Screened]],
        encoder: Encoder | None,
    ) -> None:
        self._batches, self._encoder = batches, encoder
        self._catalog, self._options, self._like = catalog, catalog.options, catalog.like
        self._dtype = np.dtype("float32" if self._options.dtype == "auto" else self._options.dtype)
        means = self._like.reading.get("means") if self._like else None
        self._means: NDArray[Any] | None = None if means is None else np.array(means, float)
        self._make_features = None
        if encoder:
            from streamhs.files.encode.features import FeatureMaker  # SciPy is slow to import.

            self._make_features = FeatureMaker(encoder, self._dtype)

    def attempt(self, store: StoreWriter, is_sparse: bool) -> None:
        catalog, options, like = self._catalog, self._options, self._like
        n_features = (self._encoder or catalog.schema).n_features
        storing = self._dtype, options.compression, catalog.memory, is_sparse
        writer = RowWriter(store, n_features, *storing)
        summary = FeatureSummary(len(catalog.numeric_inputs), self._dtype)
        positive = like.positive if like and options.positive is None else options.positive
        with TemporaryFile() as file:
            spool = LabelSpool(file, catalog.label_place, positive)
            try:
                counts = self._copy_rows(writer, summary, spool)
            except LateNumbersError as late:
                catalog.count_as_numeric(late.identity)
                self._means = None
                raise _StartAgainError from None
            self._check_not_empty(counts)
            schema = replace(catalog.schema, n_features=n_features, encoder=self._encoder)
            schema = replace(schema, reading=self._reading(summary))
            store.attributes |= schema.to_json() | {"labels": None, "source_rows": counts.source}
            if catalog.labels:
                store.attributes |= spool.write(writer, like is None, options.is_part)
        self._report(counts, summary)

    def attempt_in_memory(self) -> Array | CsrMatrix:
        summary = FeatureSummary(len(self._catalog.numeric_inputs), self._dtype)
        held = HeldRows(self._dtype)
        counts = self._copy_rows(held, summary)
        self._check_not_empty(counts)
        self._report(counts, summary)
        return held.features()

    def _copy_rows(
        self,
        writer: RowWriter | HeldRows,
        summary: FeatureSummary,
        spool: LabelSpool | None = None,
    ) -> _RowCounts:
        counts, lacks_means, kept = _RowCounts(), False, self._catalog.kept
        with closing(self._batches()) as batches:
            for batch in batches:
                rows = counts.source + np.flatnonzero(batch.kept)
                counts.source += len(batch.kept)
                counts.weightless += batch.n_weightless
                counts.kept += len(rows)
                if len(rows) < len(batch.kept):
                    writer.keep_row_numbers()
                if not len(rows):
                    continue
                summary.update(batch.features, batch.missing, batch.weights)
                if summary.counts.max(initial=0) >= _ROWS_FOR_SPREAD:
                    self._widen_if_needed(summary)
                if spool is not None and batch.labels:
                    spool.append(batch.labels, rows)
                # Without means to fill gaps, the rest of this attempt only measures them.
                lacks_means |= self._means is None and batch.missing is not None
                if not lacks_means:
                    texts = {name: _text(batch.cells[p]) for p, name in kept.items()}
                    writer.append(self._features(batch), rows, batch.weights, texts)
        if lacks_means:
            self._adopt_means(summary)
        self._widen_if_needed(summary)
        if lacks_means:
            raise _StartAgainError
        return counts

    def _features(self, batch: Screened) -> Any:
        if self._make_features is None:
            return self._filled(batch)
        cells = [batch.cells[position] for position in self._catalog.encoded]
        return self._make_features(self._filled(batch), cells)

    def _filled(self, batch: Screened) -> NDArray[Any]:
        if batch.missing is None or self._means is None:
            return batch.features
        means = self._means if self._dtype.kind == "f" else self._means.round()
        unfit = misfits(means, self._dtype) & batch.missing.any(axis=0)
        if unfit.any():
            raise InputError(
                f"{self._catalog.name}: the mean that fills the gaps in {self._titles(unfit)} "
                f"does not fit {self._dtype}. Choose a wider --dtype."
            )
        return np.where(batch.missing, means, batch.features)

    def _adopt_means(self, summary: FeatureSummary) -> None:
        if not summary.counts.all():
            raise InputError(
                f"{self._catalog.name} has no values to take a mean of in "
                f"{self._titles(summary.counts == 0)}. Fill in the values."
            )
        if self._like:
            warn(
                f"The model holds no training means, so the gaps in {self._catalog.name} are "
                "filled with its own means. Predictions then depend on the other rows."
            )
        self._means = summary.means

    def _widen_if_needed(self, summary: FeatureSummary) -> None:
        if self._options.dtype != "auto" or self._dtype == np.float64:
            return
        # Spreads cannot be judged from a few rows to predict, so round only if training did.
        exact = self._like is not None and self._like.reading.get("dtype") != "float32"
        spoiled = summary.rounded if exact else summary.spoiled()
        if spoiled.any():
            if self._like is None:
                notice(
                    f"{self._catalog.name}: stored as float64, "
                    f"since float32 would spoil {self._titles(spoiled)}."
                )
            self._dtype = np.dtype(np.float64)
            raise _StartAgainError

    def _check_not_empty(self, counts: _RowCounts) -> None:
        if not counts.source:
            raise self._catalog.no_rows_error()
        if counts.weightless == counts.source:
            raise InputError(
                f"{self._catalog.name}: every weight is 0, so no row counts. "
                "Check the column that --weight names."
            )
        if not counts.kept:
            raise InputError(
                f"{self._catalog.name}: every row has a missing value, so none is left. "
                "Leave out the emptiest columns with --drop, or pass --missing mean."
            )

    def _reading(self, summary: FeatureSummary) -> ReadingNotes:
        if self._like:
            return self._like.reading
        reading = self._catalog.schema.reading | {"dtype": self._dtype.name}
        wanted = self._options.missing == "mean" or len(summary.means) <= _MAX_UNASKED_MEANS
        if wanted and np.isfinite(summary.means).all():
            reading["means"] = summary.means.tolist()
            if self._options.missing == "mean":
                reading["missing"] = "mean"
        return reading

    def _report(self, counts: _RowCounts, summary: FeatureSummary) -> None:
        name = self._catalog.name
        self._catalog.report_left_out()
        what = "a missing value" if self._options.missing == "drop" else "a missing label"
        n_incomplete = counts.source - counts.weightless - counts.kept
        for n_dropped, cause in ((counts.weightless, "a weight of 0"), (n_incomplete, what)):
            if n_dropped:
                notice(f"{name}: dropped {n_dropped:,} of {counts.source:,} rows for {cause}.")
        if (n_filled := counts.kept - summary.counts).any():
            places = listing(
                f"{n_filled[feature]:,} in {self._catalog.feature_title(int(feature))}"
                for feature in np.flatnonzero(n_filled)
            )
            total = counted(int(n_filled.sum()), "missing value")
            notice(f"{name}: filled {total} with the column's mean: {places}.")
        for index, values in self._make_features.unseen.items() if self._make_features else ():
            notice(
                f"{name}: {self._catalog.title(self._catalog.inputs[index])} has categories that "
                f"the model never saw and takes for missing: {listing(map(quoted, values))}."
            )
        if (spoiled := summary.spoiled()).any():
            is_appended = self._like and self._options.is_part
            remedy = "Rewrite the store with --dtype float64" if is_appended else "Use --dtype auto"
            remedy = "Subtract an offset" if self._dtype == np.float64 else remedy
            warn(
                f"{name}: {self._dtype} rounds away digits of {self._titles(spoiled)}. "
                f"{remedy} if they matter."
            )

    def _titles(self, features: Mask) -> str:
        return listing(self._catalog.feature_title(int(f)) for f in np.flatnonzero(features))


def _text(cells: Any) -> NDArray[Any]:
    return np.array(cells.fill_null("").tolist(), TEXT)
