"""The way from a Dataset to blocks: read the rows, code their labels, weigh them and map them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block, Positions, StoredLabels, as_array
from streamhs.data.dataset import Dataset
from streamhs.data.labels import Coding
from streamhs.data.reader import rows_of
from streamhs.data.sparse_reader import SparseReader
from streamhs.data.splitting import Splitting
from streamhs.data.targets import Targets
from streamhs.data.weights import WeightSums, checked_weights
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.matrix import Matrix, NotFiniteError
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
    splitting: Splitting | None = None
    """Without it, each row is held out on its own."""
    targets: Targets | None = None

    @property
    def mean_weight(self) -> float:
        return self.weight_sums.mean if self.weight_sums else 1.0

    def rows(self, wanted: Positions, verify: bool = False) -> Any:
        """The block of a range of rows, or of those at rising positions within one span."""
        return self._taught(self._mapped(self._inputs(wanted, verify)))

    def blocks(self, wanted: Positions, verify: bool, block_rows: int) -> Iterator[Any]:
        """The same rows, a block at a time. Only one block is held in its wide, mapped form."""
        rows = self._inputs(wanted, verify)
        for start in range(0, rows.n_rows, block_rows):
            yield self._taught(self._mapped(rows.cut(slice(start, start + block_rows))))

    def without_features(self) -> Self:
        dataset = self.dataset.without_features()
        return replace(self, dataset=dataset, cache=None, splitting=None, targets=None)

    def _inputs(self, wanted: Positions, verify: bool) -> Any:
        dataset = self.dataset
        features = self._features(wanted, verify)
        if verify and dataset.original_rows:
            rows_of(dataset.original_rows, wanted, verify)
        codes = self._codes(wanted, verify)
        weights = self._weights(wanted, verify) if self.coding else None
        block = Block(features, codes, self._factors(codes), wanted, weights)
        if self.splitting:
            block = self.splitting.keyed(block, dataset)
        if weights is None or self.keeps_all_rows or weights.all():
            return block
        return block.take(weights > 0)

    def _mapped(self, block: Block) -> Block:
        dataset = self.dataset
        if dataset.mapper is None:
            return block
        try:
            return block._replace(features=dataset.mapper(block.features))
        except NotFiniteError:
            # The bad value may be damage that no checksum has been asked about yet.
            dataset.features.verify(int(block.positions[0]), int(block.positions[-1]) + 1)
            raise dataset.explain_not_finite(block) from None

    def _taught(self, block: Block) -> Block:
        if self.targets is None or not block.n_rows:
            return block
        return self.targets(block, self.class_costs)

    def _features(self, wanted: Positions, verify: bool) -> Matrix:
        dataset, reader = self.dataset, self.dataset.features
        if dataset.is_sparse and isinstance(reader, SparseReader):
            if isinstance(wanted, range):
                rows = reader.sparse_rows(wanted.start, wanted.stop, verify)
            else:
                rows = reader.sparse_take(wanted)
            places = dataset.column_places
            return rows if places is None else rows.renumbered(places, dataset.n_inputs)
        values = rows_of(reader, wanted, verify)
        if dataset.columns is not None:
            values = values[:, dataset.columns]
        return DenseMatrix(np.ascontiguousarray(values, dataset.input_dtype))

    def _labels(self, wanted: Positions, verify: bool) -> Array:
        assert self.dataset.labels is not None
        stored = rows_of(self.dataset.labels, wanted, verify).ravel()
        corrections = self.dataset.corrections
        return stored if corrections is None else corrections.laid_over(stored, wanted)

    def _weights(self, wanted: Positions, verify: bool) -> Array | None:
        if self.dataset.weights is None:
            return None
        weights = checked_weights(
            rows_of(self.dataset.weights, wanted, verify), wanted, self.dataset
        )
        votes = self.dataset.votes
        return weights if votes is None else weights * rows_of(votes.counted, wanted, verify)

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

    def _inputs(self, wanted: Positions, verify: bool) -> StoredLabels:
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

    def _inputs(self, wanted: Positions, verify: bool) -> Block:
        if isinstance(wanted, range):
            return self.block.cut(slice(wanted.start, wanted.stop))
        return self.block.take(wanted)
