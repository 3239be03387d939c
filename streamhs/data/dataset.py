"""A Dataset is a table of features and labels, whatever holds them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.data.corrections import Corrections
from streamhs.data.mapper import Mapper
from streamhs.data.reader import ArrayReader, NoColumns, Reader, scattered_rows
from streamhs.data.reviewed import Reviewed
from streamhs.data.sparse_reader import CsrReader, SparseReader, chunk_reader
from streamhs.data.votes import Votes
from streamhs.kernels.csr import CsrMatrix, places_of
from streamhs.kernels.matrix import Matrix
from streamhs.model.feature_map import FeatureMap
from streamhs.model.schema import MAX_FEATURES, MAX_SPARSE_FEATURES, Schema
from streamhs.support.errors import InputError
from streamhs.support.types import Array


@dataclass(frozen=True)
class Dataset:
    features: Reader
    labels: Reader | None
    schema: Schema
    name: str = ""
    """The user's name for the data, as the start of a message."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """Those of a store that streamhs wrote."""
    original_rows: Reader | None = None
    """The user's own row numbers, where rows were dropped."""
    columns: Array | None = None
    """Which stored columns to read, where a model wants them in another order."""
    weights: Reader | None = None
    weight_name: str = "sample_weight"
    """The user's name for the weights, in a message."""
    is_sparse: bool = False
    """Whether blocks keep only the non-zeros. `features` is then a SparseReader."""
    kept: dict[str, Reader] = field(default_factory=dict)
    """The user's own columns of text, by name. Passes never read them."""
    corrections: Corrections | None = None
    stores: tuple[tuple[int, str], ...] = ()
    """Where several are read as one: the number of each one's first row, and its name."""
    mapper: Mapper | None = None
    """Applies a feature map to each block. The sizes here are then those of the mapped rows."""
    reviewed: Reviewed | None = None
    votes: Votes | None = None
    target_bytes: int = 0
    """What a row's target adds to a block, where a fit gives it one."""
    holds_mapped_rows: bool = False
    """For rows in memory, which have no `mapper`: whether they went through one."""
    groups: Reader | None = None
    """Each row's group, where that came beside X and not as a kept column."""

    @property
    def n_rows(self) -> int:
        return self.features.shape[0]

    @property
    def n_features(self) -> int:
        return self.mapper.n_features if self.mapper else self.n_inputs

    @property
    def feature_map(self) -> FeatureMap | None:
        return self.mapper.feature_map if self.mapper else None

    @property
    def is_mapped(self) -> bool:
        return self.holds_mapped_rows or self.mapper is not None

    @property
    def n_inputs(self) -> int:
        """The features that are read, before any map."""
        return self.features.shape[1] if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.mapper.dtype) if self.mapper else self.input_dtype

    @property
    def input_dtype(self) -> np.dtype[Any]:
        """The narrowest dtype that the kernels read and that holds the features."""
        stored = self.features.dtype.newbyteorder("=")
        if self.is_sparse:
            return np.result_type(stored, np.float32)
        if stored.kind == "b":
            return np.dtype(np.uint8)
        if stored.itemsize == 1 or (stored.kind == "f" and stored.itemsize <= 4):
            return stored
        return np.dtype(np.float32 if stored.itemsize == 2 else np.float64)

    @property
    def row_bytes(self) -> int:
        """Of a row in a block; for sparse rows, on average."""
        if self.is_sparse and isinstance(self.features, SparseReader):
            n_values = self.features.n_values + self.added_values * self.n_rows
            return 8 - (-n_values * self.entry_bytes // self.n_rows)
        return self.n_features * self.dtype.itemsize

    @property
    def added_values(self) -> int:
        """The most entries that the map adds to a sparse row."""
        return self.mapper.added_values if self.mapper else 0

    @property
    def entry_bytes(self) -> int:
        """Of a value and its index, in a sparse block."""
        return self.dtype.itemsize + 4

    @cached_property
    def column_places(self) -> Array | None:
        """Where `columns` puts each stored column, or −1."""
        return None if self.columns is None else places_of(self.columns, self.features.shape[1])

    @property
    def readers(self) -> list[Reader]:
        readers = self.features, self.labels, self.original_rows, self.weights, self.groups
        return [reader for reader in readers if reader is not None]

    @property
    def has_user_weights(self) -> bool:
        """Rows without a vote have a weight of 0, which the user did not give."""
        return self.weights not in (None, self.votes and self.votes.counted)

    @property
    def is_lazy(self) -> bool:
        return any(reader.lazy for reader in self.readers)

    def where(self, array: str) -> str:
        return f"{self.name}: {array}" if self.name else array

    def store_with(self, row: int) -> str:
        """A sentence that finds one of the user's rows among several stores."""
        if not (earlier := [store for store in self.stores if store[0] <= row]):
            return ""
        return f" That is row {row - earlier[-1][0]} of {earlier[-1][1]}."

    def validated(self) -> Self:
        """Refuse shapes and types that are not a table of numbers with a label for each row."""
        X, shape = self.where("X"), self.features.shape
        if len(shape) != 2:
            raise InputError(f"{X} has shape {shape}. Reshape your data to (rows, features).")
        if self.features.dtype.kind not in "biuf":
            raise InputError(f"{X} holds {self.features.dtype}, not real numbers. Convert it.")
        if 0 in shape:
            raise InputError(f"{X} has shape {shape}. It needs at least one row and one feature.")
        if shape[1] > (limit := MAX_SPARSE_FEATURES if self.is_sparse else MAX_FEATURES):
            raise InputError(
                f"{X} has {shape[1]} features; the limit is {limit}. Select or hash the features."
            )
        if self.labels is not None:
            y = self.labels.shape
            if not y or y[1:] not in ((), (1,)):
                raise InputError(f"{self.where('y')} has shape {y}. Give one label for each row.")
            if self.labels.dtype.kind in "cmM":
                raise InputError(
                    f"Unknown label type: {self.where('y')} holds {self.labels.dtype}. "
                    "Use numbers, booleans or text."
                )
            if y[0] != shape[0]:
                remedy = "Transpose X" if y[0] == shape[1] else "Give one label for each row"
                if self.original_rows and y[0] > shape[0]:
                    remedy = "Rows were dropped for a gap or a weight of 0, so make y a column of X"
                raise InputError(f"{X} has {shape[0]} rows but y has {y[0]}. {remedy}.")
        if self.weights is not None:
            name, found = self.where(self.weight_name), self.weights.shape
            if found not in (shape[:1], (shape[0], 1)):
                raise InputError(
                    f"{name} has shape {found}, and X has {shape[0]} rows. Give one for each."
                )
            if self.weights.dtype.kind not in "biuf":
                raise InputError(f"{name} holds {self.weights.dtype}, not numbers. Convert it.")
        return self

    def row_numbers(self, positions: Array) -> Array:
        """The user's own numbers for the rows at `positions`, in any order."""
        return (
            positions
            if self.original_rows is None
            else scattered_rows(self.original_rows, positions)
        )

    def kept_at(self, positions: Array) -> dict[str, Array]:
        return {name: scattered_rows(reader, positions) for name, reader in self.kept.items()}

    def without_features(self) -> Self:
        grain = self.labels.grain if self.labels else 1
        nothing = NoColumns(self.n_rows, grain)
        return replace(self, features=nothing, columns=None, is_sparse=False, mapper=None)

    def with_columns(self, columns: Array) -> Self:
        """Only these features of sparse rows, as they are numbered after any map."""
        if self.mapper:
            return replace(self, mapper=replace(self.mapper, kept=columns))
        return replace(self, columns=columns if self.columns is None else self.columns[columns])

    def holding_only(self, rows: Matrix) -> Self:
        """A Dataset of some rows in memory, which came from this one."""
        reader = CsrReader.of(rows) if isinstance(rows, CsrMatrix) else ArrayReader(rows.to_array())
        only = replace(self, features=reader, labels=None, columns=None, weights=None, groups=None)
        return replace(
            only,
            is_sparse=isinstance(rows, CsrMatrix),
            mapper=None,
            holds_mapped_rows=self.is_mapped,
        )

    def holding(self, start: int, chunks: dict[str, Array]) -> Self:
        """This Dataset for one span, with the chunks that dask computed for its lazy readers."""
        readers: Any = {name: chunk_reader(chunk, start) for name, chunk in chunks.items()}
        return replace(self, **readers)

    def explain_not_finite(self, block: Block) -> InputError:
        """The error for a block whose sums came out as NaN or infinity."""
        i, j, value = block.features.worst_value()
        fault = "NaN" if np.isnan(value) else "infinite"
        remedy = "Fix the value, or drop the row (for a file, --missing drop)."
        if np.isfinite(value):
            fault = f"{value}, too large to compute with"
            remedy = "Fix the value, or rescale the column."
        row = self.row_numbers(block.position_array[[i]])[0]
        names = self.schema.feature_names
        column = f' ("{names[j]}")' if names else ""
        place = f"{self.where('X')}[{row}, {j}]{column}"
        return InputError(f"{place} is {fault}.{self.store_with(row)} {remedy}")
