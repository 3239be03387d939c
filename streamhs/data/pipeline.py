"""The way from a Dataset to blocks: read the rows, code their labels, and weigh them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block, Positions, StoredLabels, as_array
from streamhs.data.dataset import Dataset
from streamhs.data.labels import Coding
from streamhs.data.reader import Reader
from streamhs.data.sparse_reader import SparseReader
from streamhs.data.weights import WeightSums, checked_weights
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.support.types import Array


class CodeCache(dict[range, Array]):
    """Class codes by span, since labels can take longer to decode than features to score."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # It stays in the process that budgeted for it.


@dataclass(frozen=True)
class Pipeline:
    dataset: Dataset
    coding: Coding | None = None
    """Without it, the labels are not read."""
    class_costs: Array | None = None
    """How much a row of each class counts."""
    cache: CodeCache | None = None
    weight_sums: WeightSums | None = None
    """Where there are weights. A loss counts them over their mean, so their unit is no matter."""
    keeps_all_rows: bool = False
    """Whether rows of weight 0 are yielded too, as they must be for a copy."""

    @property
    def mean_weight(self) -> float:
        return self.weight_sums.mean if self.weight_sums else 1.0

    def rows(self, wanted: Positions, verify: bool = False) -> Any:
        """The block of a range of rows, or of those at rising positions within one span."""
        dataset = self.dataset
        features = self._features(wanted, verify)
        if verify and dataset.original_rows:
            _read(dataset.original_rows, wanted, verify)
        codes = self._codes(wanted, verify)
        weights = self._weights(wanted, verify) if self.coding else None
        block = Block(features, codes, self._factors(codes), wanted, weights)
        if weights is None or self.keeps_all_rows or weights.all():
            return block
        return block.take(weights > 0)

    def without_features(self) -> Self:
        return replace(self, dataset=self.dataset.without_features(), cache=None)

    def _features(self, wanted: Positions, verify: bool) -> Matrix:
        dataset, reader = self.dataset, self.dataset.features
        if dataset.is_sparse and isinstance(reader, SparseReader):
            if isinstance(wanted, range):
                rows = reader.sparse_rows(wanted.start, wanted.stop, verify)
            else:
                rows = reader.sparse_take(wanted)
            places = dataset.column_places
            return rows if places is None else rows.renumbered(places, dataset.n_features)
        values = _read(reader, wanted, verify)
        if dataset.columns is not None:
            values = values[:, dataset.columns]
        return DenseMatrix(np.ascontiguousarray(values, dataset.dtype))

    def _labels(self, wanted: Positions, verify: bool) -> Array:
        assert self.dataset.labels is not None
        stored = _read(self.dataset.labels, wanted, verify).ravel()
        corrections = self.dataset.corrections
        return stored if corrections is None else corrections.laid_over(stored, wanted)

    def _weights(self, wanted: Positions, verify: bool) -> Array | None:
        if self.dataset.weights is None:
            return None
        return checked_weights(_read(self.dataset.weights, wanted, verify), wanted, self.dataset)

    def _factors(self, codes: Array) -> Array | None:
        if self.class_costs is not None:
            return np.asarray((self.class_costs / self.mean_weight).astype(np.float32)[codes])
        return np.full(len(codes), 1 / self.mean_weight, np.float32) if self.weight_sums else None

    def _codes(self, wanted: Positions, verify: bool) -> Array:
        if self.coding is None or self.dataset.labels is None:
            return np.zeros(len(wanted), np.uint8)
        if self.cache is None or not isinstance(wanted, range):
            return self.coding.encode(self._labels(wanted, verify))
        if wanted not in self.cache:
            self.cache[wanted] = replace(self, cache=None)._codes(wanted, verify)
        return self.cache[wanted]


class LabelPipeline(Pipeline):
    """Yields the labels as they are stored, so that the classes can be found."""

    def rows(self, wanted: Positions, verify: bool = False) -> StoredLabels:
        values, weights = self._labels(wanted, verify), self._weights(wanted, verify)
        if weights is None:
            return StoredLabels(values, wanted)
        return StoredLabels(values[weights > 0], as_array(wanted)[weights > 0])


@dataclass(frozen=True, kw_only=True)
class SamplePipeline(Pipeline):
    """Yields rows that are already in memory, such as the pilot."""

    block: Block
    whole_mean_weight: float = 1.0

    @property
    def mean_weight(self) -> float:
        return self.whole_mean_weight

    def rows(self, wanted: Positions, verify: bool = False) -> Block:
        if isinstance(wanted, range):
            return self.block.cut(slice(wanted.start, wanted.stop))
        return self.block.take(wanted)


def _read(reader: Reader, wanted: Positions, verify: bool) -> Array:
    if isinstance(wanted, range):
        return reader.read(wanted.start, wanted.stop, verify)
    return reader.take(wanted)
