"""Reads AnnData's .h5ad files, a batch at a time."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.joined import aligned, grown
from streamhs.data.pipeline import Pipeline
from streamhs.data.reader import Reader
from streamhs.data.sparse_reader import CsrReader, SparseReader
from streamhs.data.zarr.csr_store import is_sparse_group, open_csr
from streamhs.files.anndata import Annotations, whole
from streamhs.files.columns.arrow_types import from_objects
from streamhs.files.columns.screening import Screen
from streamhs.files.formats.detection import Input, is_hdf5
from streamhs.files.locations import InputFile
from streamhs.files.options import ReadOptions
from streamhs.files.table import Batch, batch_rows, name_of
from streamhs.files.text.cells import encode_labels
from streamhs.kernels.csr import CsrMatrix
from streamhs.model.alignment import MODEL, OnLacking, match_names
from streamhs.model.schema import Schema
from streamhs.support.errors import DamageError, InputError, StreamhsError
from streamhs.support.events import progress
from streamhs.support.types import Array
from streamhs.support.wording import quoted

# A matrix that is stored by columns is held as it is stored and by rows, beside the batches.
_CSC_COPIES = 3


@dataclass
class H5adFiles:
    """The first file, or a model, sets the features. The other files must have them too."""

    files: Sequence[Input]
    options: ReadOptions
    memory: int
    like: Schema | None
    labels: bool
    grows: bool
    on_lacking: OnLacking | None

    def __post_init__(self) -> None:
        self.name, self.screen = name_of(self.files), Screen(self.options)
        if self.options.labels or self.options.encodings.keys() - {None}:
            raise InputError(
                f"{self.name} is an AnnData file, whose features are a matrix and whose labels are "
                "in obs. Leave out --labels and --encode."
            )
        with self._opened(self.files[0], self.like) as first:
            self.schema = first.schema
            self.dense_width = None if first.is_sparse else first.n_features
        self.label_place = f"{self.name}, obs column {quoted(self.schema.label_name)}"

    def feature_title(self, feature: int) -> str:
        names = self.schema.feature_names
        return (
            f"column {quoted(names[feature])}" if names else f"column {feature} (counting from 0)"
        )

    def batches(self) -> Generator[Batch]:
        self.screen = Screen(self.options)
        with progress(f"Reading {self.name}", sum(file.size for file in self.files)) as advance:
            for number, file in enumerate(self.files):
                with self._opened(file, self.schema if number else self.like) as dataset:
                    weight_title = f"obs column {quoted(dataset.weight_name)}"
                    for start, stop in pairwise(self._bounds(dataset)):
                        batch = self._batch(dataset, start, stop)
                        yield self.screen(batch, self.feature_title, weight_title)
                        advance(file.size * (stop - start) // dataset.n_rows)

    def _bounds(self, dataset: Dataset) -> list[int]:
        reader, is_sparse = dataset.features, self.dense_width is None
        width = max(reader.shape[1], dataset.n_features)
        step = batch_rows(0 if is_sparse and dataset.is_sparse else width, self.memory)
        if isinstance(reader, SparseReader):
            return list(reader.bounds(step, 2 * batch_rows(0, self.memory)).tolist())
        return [*range(0, dataset.n_rows, step), dataset.n_rows]

    def _batch(self, dataset: Dataset, start: int, stop: int) -> Batch:
        from scipy.sparse import csr_array

        rows = Pipeline(dataset).rows(range(start, stop)).features
        if self.dense_width is not None:
            features = rows.to_array()
        elif isinstance(rows, CsrMatrix):
            features = rows.to_scipy()
        else:
            features = csr_array(rows.to_array().astype(np.result_type(rows.dtype, np.float32)))
        labels, weights = dataset.labels, dataset.weights
        return Batch(
            features,
            encode_labels(from_objects(labels.read(start, stop).tolist())) if labels else None,
            lambda row: f"{dataset.name}, row {start + row}",
            weights.read(start, stop).astype(float) if weights else None,
            kept={name: column.read(start, stop) for name, column in dataset.kept.items()},
        )

    @contextmanager
    def _opened(self, file: Input, like: Schema | None) -> Iterator[Dataset]:
        with _root(file, self.memory) as root:
            table = Annotations(root, file.name, _Hdf5Reader)
            options = (
                self.options if self.labels or not like else replace(self.options, weight=None)
            )
            dataset = table.dataset(
                lambda key: self._matrix(root, key, file.name), options, like, self.labels
            )
            dataset = replace(dataset, is_sparse=isinstance(dataset.features, SparseReader))
            dataset = self._without_dropped(dataset.validated())
            if like is not None:
                owner = "the store" if self.options.is_part else MODEL
                owner = owner if self.like else self.files[0].name
                if self.grows or not self.like:
                    grown(like, [dataset], owner)  # It names the genes that are left out.
                dataset = aligned(dataset, like, self.on_lacking, owner)
            yield dataset

    def _matrix(self, root: Any, key: str, name: str) -> Reader:
        node = root[key]
        if not is_sparse_group(node):
            return _Hdf5Reader(node)
        parts = [node[part] for part in ("data", "indices", "indptr")]
        n_bytes = _CSC_COPIES * sum(part.nbytes for part in parts)
        if node.attrs["encoding-type"] == "csr_matrix" or n_bytes > self.memory:
            return open_csr(node, f"{name}: {key}", _Hdf5Reader)
        from scipy.sparse import csc_array

        by_columns = csc_array(tuple(map(whole, parts)), tuple(node.attrs["shape"]))
        return CsrReader.of_matrix(by_columns, f"{name}: {key}")

    def _without_dropped(self, dataset: Dataset) -> Dataset:
        names, dropped = dataset.schema.feature_names or [], list(map(str, self.options.drop))
        if not dropped:
            return dataset
        places = match_names(dropped, names, dataset.name)
        if (places < 0).any() and not self.like:
            raise InputError(
                f"{dataset.name}: --drop {dropped[places.argmin()]!r} matches no feature. "
                "Give a name from var."
            )
        rest = np.delete(np.array(names, object), places[places >= 0]).tolist()
        return (
            aligned(dataset, replace(dataset.schema, n_features=len(rest), feature_names=rest))
            if rest
            else dataset
        )


@contextmanager
def _root(file: Input, memory: int) -> Iterator[Any]:
    if not (isinstance(file, InputFile) and is_hdf5(file)):
        raise InputError(f"{file.name} is not an .h5ad file, as the first is. Give one kind.")
    try:
        import h5py
    except ModuleNotFoundError:
        raise InputError(
            f"{file.name} is an HDF5 file. To read AnnData's .h5ad, install streamhs with its h5ad "
            "extra."
        ) from None
    # A dense matrix is chunked by columns too, so a batch ends within a whole row of chunks.
    cache_bytes = memory // 16
    with (
        file.stored() as stored,
        _as_damage(file.name),
        h5py.File(stored, rdcc_nbytes=cache_bytes) as root,
    ):
        if not all(isinstance(root.get(table), h5py.Group) for table in ("obs", "var")):
            raise InputError(
                f"{file.name} is an HDF5 file, but not one that AnnData 0.7 or later wrote. "
                "Write it with adata.write_h5ad, or give the table as CSV or Parquet."
            )
        yield root


@contextmanager
def _as_damage(name: str) -> Iterator[None]:
    """h5py has no error of its own. Those of the disk or the network have an errno."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        if isinstance(error, StreamhsError) or getattr(error, "errno", None):
            raise
        raise DamageError(f"{name} is cut short or damaged ({error}). Copy it again.") from None


class _Hdf5Reader(Reader):
    def __init__(self, array: Any) -> None:
        is_text = array.dtype.kind in "OS"
        self._array = array.asstr(errors="replace") if is_text else array
        self.shape, self.dtype = array.shape, np.dtype(object) if is_text else array.dtype

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        return np.asarray(self._array[start:stop])
