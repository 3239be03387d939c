"""Reads files into a store in one pass, and starts again if later rows overturn a guess."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhs.data.zarr.store_writer import StoreWriter, new_store
from streamhs.files.catalog import Catalog
from streamhs.files.labels import LabelSpool
from streamhs.files.options import ReadOptions
from streamhs.files.output import RowWriter
from streamhs.files.precision import FeatureSummary, Mask, misfits
from streamhs.files.screening import Screen, Screened
from streamhs.files.sources import find_sources
from streamhs.files.table import LateNumbersError, check_budget, counted, listing
from streamhs.model.schema import Reading, Schema
from streamhs.support.errors import InputError
from streamhs.support.events import notice, progress, warn
from streamhs.support.paths import PathLike, check_store_target, keep_inputs

# Means let a model fill gaps at prediction, but would double the size of a very wide one.
_MAX_UNASKED_MEANS = 10_000
# In fewer rows, some feature of a wide table has a small spread by chance.
_ROWS_FOR_SPREAD = 1000
# A feature's position, its summary, and its share of a batch and a chunk of one row each.
_FEATURE_BYTES = 250


class _StartAgainError(Exception):
    """What was written is of no use, and the next attempt knows better."""


def convert(
    locations: Sequence[PathLike],
    target: PathLike,
    options: ReadOptions,
    memory: int,
    overwrite: bool,
    like: Schema | None,
    labels: bool,
) -> None:
    check_store_target(target, overwrite)
    sources = find_sources(locations)
    keep_inputs(target, *(source.name for source in sources))
    catalog = Catalog(sources, options, memory, like, labels)
    check_budget(catalog.name, catalog.schema.n_features, _FEATURE_BYTES, memory)
    conversion = _Conversion(catalog, options, memory, like, labels)
    while True:
        with suppress(_StartAgainError), new_store(target, overwrite) as store:
            conversion.attempt(store)
            return


class _Conversion:
    """Attempts at writing the store, and what they have learned: the dtype and the means."""

    def __init__(
        self, catalog: Catalog, options: ReadOptions, memory: int, like: Schema | None, labels: bool
    ) -> None:
        self._catalog = catalog
        self._options = options
        self._memory = memory
        self._like = like
        self._labels = labels
        self._dtype = np.dtype("float32" if options.dtype == "auto" else options.dtype)
        means = like.reading.get("means") if like else None
        self._means: NDArray[Any] | None = None if means is None else np.array(means, float)

    def attempt(self, store: StoreWriter) -> None:
        options, like, n_features = self._options, self._like, self._catalog.schema.n_features
        writer = RowWriter(store, n_features, self._dtype, options.compression, self._memory)
        positive = like.positive if like and options.positive is None else options.positive
        with TemporaryFile() as file:
            spool = LabelSpool(file, self._catalog.label_place, positive, training=like is None)
            try:
                summary, n_filled = self._copy_rows(writer, spool)
            except LateNumbersError as late:
                self._catalog.count_as_numeric(late.identity)
                self._means = None
                raise _StartAgainError from None
            self._check_not_empty(writer)
            schema = replace(self._catalog.schema, reading=self._reading(summary))
            labels = None
            if self._labels:
                coding = spool.coding()
                y = writer.column("y", np.int8)
                for codes in spool.read(coding):
                    y.append(codes)
                schema, labels = replace(schema, positive=coding.positive), coding.labels
        store.attributes |= schema.to_json()
        store.attributes |= {"labels": labels, "source_rows": writer.n_source_rows}
        self._report(writer, summary, n_filled)

    def _copy_rows(
        self, writer: RowWriter, spool: LabelSpool
    ) -> tuple[FeatureSummary, NDArray[np.int64]]:
        summary = FeatureSummary(self._catalog.schema.n_features, self._dtype)
        n_filled = np.zeros_like(summary.counts)
        with closing(self._screened()) as batches:
            for batch, n_source_rows in batches:
                if len(batch.rows):
                    summary.update(batch.features, batch.missing)
                if summary.counts.max() >= _ROWS_FOR_SPREAD:
                    self._widen_if_needed(summary)
                if batch.labels:
                    spool.append(batch.labels)
                if batch.missing is not None:
                    n_filled += batch.missing.sum(axis=0)
                # Without means to fill gaps, the rest of this attempt only measures them.
                if self._means is not None or not n_filled.any():
                    writer.append(self._filled(batch), batch.rows, n_source_rows)
        must_fill = self._means is None and n_filled.any()
        if must_fill:
            self._adopt_means(summary)
        self._widen_if_needed(summary)
        if must_fill:
            raise _StartAgainError
        return summary, n_filled

    def _screened(self) -> Generator[tuple[Screened, int]]:
        options = self._options
        with progress(f"Reading {self._catalog.name}", self._catalog.n_bytes) as advance:
            for part in self._catalog.parts():
                screen = Screen(part.table.columns, part.selection, options.missing, options.dtype)
                with closing(part.batches(advance)) as batches:
                    for batch in batches:
                        yield screen.apply(batch), len(batch.features)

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
        # A few rows cannot show the spread that a model depends on, so round only as training did.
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

    def _check_not_empty(self, writer: RowWriter) -> None:
        if not writer.n_source_rows:
            raise InputError(
                f"{self._catalog.name} has no data rows. Check the program that wrote it."
            )
        if not writer.n_rows:
            raise InputError(
                f"{self._catalog.name}: every row has a missing value, so none is left. "
                "Leave out the emptiest columns with --drop, or pass --missing mean."
            )

    def _reading(self, summary: FeatureSummary) -> Reading:
        if self._like:
            return self._like.reading
        reading = self._catalog.schema.reading | {"dtype": self._dtype.name}
        wanted = self._options.missing == "mean" or len(summary.means) <= _MAX_UNASKED_MEANS
        if wanted and np.isfinite(summary.means).all():
            reading["means"] = summary.means.tolist()
        return reading

    def _report(
        self, writer: RowWriter, summary: FeatureSummary, n_filled: NDArray[np.int64]
    ) -> None:
        name = self._catalog.name
        self._catalog.report_left_out()
        if n_dropped := writer.n_source_rows - writer.n_rows:
            what = "a missing value" if self._options.missing == "drop" else "a missing label"
            notice(f"{name}: dropped {n_dropped:,} of {writer.n_source_rows:,} rows for {what}.")
        if n_filled.any():
            counts = listing(
                f"{n_filled[feature]:,} in {self._catalog.feature_title(int(feature))}"
                for feature in np.flatnonzero(n_filled)
            )
            total = counted(int(n_filled.sum()), "missing value")
            notice(f"{name}: filled {total} with the column's mean: {counts}.")
        if (spoiled := summary.spoiled()).any():
            remedy = "Subtract an offset" if self._dtype == np.float64 else "Use --dtype auto"
            warn(
                f"{name}: {self._dtype} rounds away digits of {self._titles(spoiled)}. "
                f"{remedy} if they matter."
            )

    def _titles(self, features: Mask) -> str:
        return listing(self._catalog.feature_title(int(f)) for f in np.flatnonzero(features))
