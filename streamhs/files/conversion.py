"""From files or a frame to batches of finished features, for a store or for a model."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamhs.files.columns.catalog import Catalog
from streamhs.files.columns.precision import FeatureSummary, Mask, misfits
from streamhs.files.columns.screening import Screen
from streamhs.files.encode.features import FeatureMaker
from streamhs.files.encode.learning import learned
from streamhs.files.formats.detection import Input, Opener, is_hdf5
from streamhs.files.formats.libsvm import IndexRange
from streamhs.files.layout import FEATURE_BYTES, Layout
from streamhs.files.options import ReadOptions
from streamhs.files.sparse_files import SparseFiles
from streamhs.files.table import Batch, StartAgainError, check_budget
from streamhs.model.alignment import OnLacking
from streamhs.model.encoder import Encoder
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.events import notice, warn
from streamhs.support.types import Array
from streamhs.support.wording import counted, listing, quoted

if TYPE_CHECKING:
    from streamhs.files.h5ad import H5adFiles

# Means let a model fill gaps at prediction, but would double the size of a very wide one.
_MAX_UNASKED_MEANS = 10_000
# Spreads are judged from this many rows on: in fewer, one may be small by chance.
_ROWS_FOR_SPREAD = 1000


@contextmanager
def converting(
    files: Sequence[Input],
    options: ReadOptions,
    layout: Layout,
    like: Schema | None,
    labels: bool,
    grows: bool = False,
    on_lacking: OnLacking | None = None,
    indexes: IndexRange | None = None,
    weights: bool = False,
) -> Iterator["Conversion"]:
    """With `like`, the rows get that schema's features, and new terms only if it `grows`.

    With `labels=False`, a label column is optional and ignored. With `like` too, so is the weight,
    unless `weights` are wanted for labels that are given apart.
    `indexes` are those of LIBSVM files, if they have been scanned already.
    """
    options, memory = options.beside(like), layout.memory
    if is_hdf5(files[0]):
        from streamhs.files.h5ad import H5adFiles  # It imports zarr, which is slow to.

        cells = H5adFiles(files, options, memory, like, labels, grows, on_lacking)
        is_sparse = layout.asked == "sparse" or (layout.asked == "auto" and not cells.dense_width)
        yield Conversion(cells, cells.batches, is_sparse)
        return
    opener = Opener(files, options, memory)
    if indexes:
        opener.indexes = indexes
    if like and grows:
        like = opener.widened(like)
    if sparse := SparseFiles.of(files, opener, options, layout, like, labels):
        yield Conversion(sparse, sparse.batches, is_sparse=True)
        return
    weights = weights or labels or like is None
    catalog = Catalog(files, opener, options, memory, like, labels, weights, grows, on_lacking)
    check_budget(catalog.name, catalog.schema.n_features, FEATURE_BYTES, memory)
    with learned(catalog) as (encoder, batches):
        is_sparse = layout.is_sparse_for_table(catalog.schema.encoded_by(encoder))
        yield Conversion(catalog, batches, is_sparse, encoder)


class Findings(NamedTuple):
    """What a reading of some of the files showed."""

    screen: Screen
    summary: FeatureSummary


class Conversion:
    """Fills gaps, encodes terms and chooses the dtype. Later rows may disprove that choice."""

    def __init__(
        self,
        source: "Catalog | SparseFiles | H5adFiles",
        screened: Callable[[], Generator[Batch]],
        is_sparse: bool,
        encoder: Encoder | None = None,
    ) -> None:
        self.source, self.is_sparse = source, is_sparse
        self._screened, self._encoder = screened, encoder
        self._options, self._like = source.options, source.like
        notes = self._like.reading if self._like else {"dtype": "float32"}
        # A model's rows are rounded only if its training rows were.
        usual = "float32" if notes.get("dtype") == "float32" else "float64"
        self.dtype = np.dtype(usual if self._options.dtype == "auto" else self._options.dtype)
        self._means = np.array(notes["means"], float) if "means" in notes else None
        self._summary = FeatureSummary(0, self.dtype)
        self._make_features = FeatureMaker(encoder, self.dtype) if encoder else None
        self.uses_scipy = True
        """Otherwise encoded rows come as `SparseRows`, which spares its import."""

    @property
    def schema(self) -> Schema:
        """Its notes are complete once the last batch is read."""
        schema = self.source.schema.encoded_by(self._encoder)
        if self._like:
            return schema
        reading, means = schema.reading | {"dtype": self.dtype.name}, self._summary.means
        is_asked = self._options.missing == "mean"
        is_wanted = is_asked or len(means) <= _MAX_UNASKED_MEANS
        if is_wanted and len(means) == self.source.dense_width and np.isfinite(means).all():
            reading["means"] = means.tolist()
            if is_asked:
                reading["missing"] = "mean"
        return replace(schema, reading=reading)

    def batches(self) -> Generator[Batch]:
        """All the rows, or a StartAgainError once the dtype, the means or the columns change."""
        yield from self.part_batches(may_widen=True)
        self._conclude()

    def part_batches(self, may_widen: bool = False) -> Generator[Batch]:
        """The same rows, with no conclusion drawn from them."""
        summary = self._summary = FeatureSummary(self.source.dense_width, self.dtype)
        n_rows = 0
        with closing(self._screened()) as batches:
            for batch in filter(lambda batch: batch.n_rows, batches):
                summary.update(batch.features, batch.missing, batch.weights)
                n_rows += batch.n_rows
                # A model scores each batch at once.
                if may_widen and (n_rows >= _ROWS_FOR_SPREAD or self._like):
                    self._widen_if_needed()
                if not self._lacks_means:  # Otherwise the rest of this reading only measures them.
                    yield replace(batch, features=self._features(batch), cells={}, missing=None)

    @property
    def can_be_shared(self) -> bool:
        """Whether each file can be read apart from the others."""
        source = self.source
        if isinstance(source, Catalog):
            return not (source.encoded or source.has_labels_apart)
        return isinstance(source, SparseFiles)

    def of_files(self, files: Sequence[Input]) -> "Conversion":
        """A copy that reads only these files. With none, it is small enough to send to workers."""
        assert isinstance(self.source, Catalog | SparseFiles)
        part = copy(self)
        part.source = self.source.of_files(files)
        part._screened = part.source.batches
        return part

    @property
    def findings(self) -> Findings:
        return Findings(self.source.screen, self._summary)

    def conclude_from(self, parts: Sequence[Findings]) -> None:
        """End as `batches` does, after copies have read all the files."""
        screen = self.source.screen = Screen(self.source.screen.options)
        self._summary = FeatureSummary(self.source.dense_width, self.dtype)
        for part in parts:
            screen.absorb(part.screen)
            self._summary.absorb(part.summary)
            if screen.n_kept >= _ROWS_FOR_SPREAD:
                self._widen_if_needed()
        self._conclude()

    @property
    def _lacks_means(self) -> bool:
        return self._means is None and bool(self._summary.n_missing.any())

    def _conclude(self) -> None:
        if lacks_means := self._lacks_means:
            self._adopt_means()
        self._widen_if_needed()
        if lacks_means:
            raise StartAgainError
        self._report()

    def each_batch_once(self) -> Generator[Batch]:
        """For a consumer that cannot start again. A new reading skips what it already has."""
        n_given = 0
        while True:
            with suppress(StartAgainError), closing(self.batches()) as batches:
                for batch in islice(batches, n_given, None):
                    n_given += 1
                    yield batch
                return

    def _features(self, batch: Batch) -> Any:
        if self._make_features is None:
            return self._filled(batch)
        assert isinstance(self.source, Catalog)
        cells = [batch.cells[position] for position in self.source.encoded]
        rows = self._make_features(self._filled(batch), cells)
        return self._make_features.to_scipy(rows) if self.uses_scipy else rows

    def _filled(self, batch: Batch) -> Any:
        if batch.missing is None or self._means is None:
            return batch.features
        means: Array = self._means if self.dtype.kind == "f" else self._means.round()
        unfit = misfits(means, self.dtype) & batch.missing.any(axis=0)
        if unfit.any():
            raise InputError(
                f"{self.source.name}: the mean that fills the gaps in {self._titles(unfit)} "
                f"does not fit {self.dtype}. Choose a wider --dtype."
            )
        return np.where(batch.missing, means, batch.features)

    def _adopt_means(self) -> None:
        if (is_empty := self._summary.counts == 0).any():
            raise InputError(
                f"{self.source.name} has no values to take a mean of in "
                f"{self._titles(is_empty)}. Fill in the values."
            )
        if self._like:
            warn(
                f"The model holds no training means, so the gaps in {self.source.name} are "
                "filled with its own means. Predictions then depend on the other rows."
            )
        self._means = self._summary.means

    def _widen_if_needed(self) -> None:
        if self._options.dtype != "auto" or self.dtype == np.float64:
            return
        if (spoiled := self._summary.spoiled()).any():
            if self._like is None:
                notice(
                    f"{self.source.name}: stored as float64, "
                    f"since float32 would spoil {self._titles(spoiled)}."
                )
            self.dtype = np.dtype(np.float64)
            raise StartAgainError

    def _report(self) -> None:
        source, name = self.source, self.source.name
        source.screen.report(name)
        if (n_filled := self._summary.n_missing).any():
            places = listing(
                f"{n_filled[feature]:,} in {source.feature_title(int(feature))}"
                for feature in np.flatnonzero(n_filled)
            )
            total = counted(int(n_filled.sum()), "missing value")
            notice(f"{name}: filled {total} with the column's mean: {places}.")
        if isinstance(source, Catalog):
            source.report_left_out()
            for index, values in self._make_features.unseen.items() if self._make_features else ():
                notice(
                    f"{name}: {source.title(source.inputs[index])} has categories that the model "
                    f"never saw and takes for missing: {listing(map(quoted, values))}."
                )
        if (spoiled := self._summary.spoiled()).any():
            is_appended = self._like and self._options.is_part
            remedy = "Rewrite the store with --dtype float64" if is_appended else "Use --dtype auto"
            remedy = "Subtract an offset" if self.dtype == np.float64 else remedy
            warn(
                f"{name}: {self.dtype} rounds away digits of {self._titles(spoiled)}. "
                f"{remedy} if they matter."
            )

    def _titles(self, features: Mask) -> str:
        if self.source.dense_width is None:
            return "some values"
        return listing(self.source.feature_title(int(f)) for f in np.flatnonzero(features))
