"""A Dataset yields blocks of rows, whatever holds them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.data.labels import Coding
from streamhs.data.reader import ArrayReader, NoColumns, Reader, dense
from streamhs.model.schema import MAX_FEATURES, Schema
from streamhs.support.errors import InputError
from streamhs.support.types import Array


class CodeCache(dict[tuple[int, int], Array]):
    """Class codes by span, since labels can take longer to decode than features to score."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # It stays in the process that budgeted for it.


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
    coding: Coding | None = None
    """Until this is set, blocks carry the stored labels in place of codes."""
    costs: tuple[float, float] | None = None
    """The weight of a row of each class."""
    cache: CodeCache | None = None

    @property
    def n_rows(self) -> int:
        return self.features.shape[0]

    @property
    def n_features(self) -> int:
        return self.features.shape[1] if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The narrowest dtype that the kernels read and that holds the features."""
        stored = self.features.dtype.newbyteorder("=")
        if stored.kind == "b":
            return np.dtype(np.uint8)
        if stored.itemsize == 1 or (stored.kind == "f" and stored.itemsize <= 4):
            return stored
        return np.dtype(np.float32 if stored.itemsize == 2 else np.float64)

    @property
    def row_bytes(self) -> int:
        return self.n_features * self.dtype.itemsize

    @property
    def readers(self) -> list[Reader]:
        return [s for s in (self.features, self.labels, self.original_rows) if s is not None]

    def where(self, array: str) -> str:
        return f"{self.name}: {array}" if self.name else array

    def validated(self) -> Self:
        """Refuse shapes and types that are not a table of numbers with a label for each row."""
        X, shape = self.where("X"), self.features.shape
        if len(shape) != 2:
            raise InputError(f"{X} has shape {shape}. Reshape your data to (rows, features).")
        if self.features.dtype.kind not in "biuf":
            raise InputError(f"{X} holds {self.features.dtype}, not real numbers. Convert it.")
        if 0 in shape:
            raise InputError(f"{X} has shape {shape}. It needs at least one row and one feature.")
        if shape[1] > MAX_FEATURES:
            raise InputError(f"{X} has {shape[1]} features; the limit is {MAX_FEATURES}.")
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
                raise InputError(f"{X} has {shape[0]} rows but y has {y[0]}. {remedy}.")
        return self

    def read(self, start: int, stop: int, verify: bool = False) -> Block:
        features = self.features.read(start, stop, verify)
        if verify and self.original_rows:
            self.original_rows.read(start, stop, verify)
        codes = None if self.cache is None else self.cache.get((start, stop))
        if codes is None:
            stored = self.labels.read(start, stop, verify) if self.labels else None
            codes = self._encoded(stored, stop - start)
            if self.cache is not None:
                self.cache[start, stop] = codes
        return self._block(features, codes, range(start, stop))

    def take(self, positions: Array) -> Block:
        """The rows at these rising positions, which lie within one span."""
        codes = self._encoded(self.labels.take(positions) if self.labels else None, len(positions))
        return self._block(self.features.take(positions), codes, positions)

    def row_numbers(self, positions: Array) -> Array:
        """The user's own numbers for the rows at `positions`, in any order."""
        if self.original_rows is None or not len(positions):
            return positions
        rising, order = np.unique(positions, return_inverse=True)
        groups = np.split(rising, np.flatnonzero(np.diff(rising // self.original_rows.grain)) + 1)
        return np.concatenate([self.original_rows.take(group) for group in groups])[order]

    def labels_only(self) -> Self:
        grain = self.labels.grain if self.labels else 1
        return replace(self, features=NoColumns(self.n_rows, grain), columns=None, cache=None)

    def holding(self, start: int, features: Array | None, labels: Array | None) -> Self:
        """This Dataset for one span, whose rows dask has computed."""
        return replace(
            self,
            features=self.features if features is None else ArrayReader(dense(features), start),
            labels=self.labels if labels is None else ArrayReader(dense(labels), start),
        )

    def explain_not_finite(self, block: Block) -> InputError:
        """The error for a block whose sums came out as NaN or infinity."""
        bad_rows = np.flatnonzero(~np.isfinite(block.features).all(axis=1))
        if len(bad_rows):
            i = int(bad_rows[0])
            j = int(np.isfinite(block.features[i]).argmin())
            fault = "NaN" if np.isnan(block.features[i, j]) else "infinite"
            remedy = "Fix the value, or drop the row (for a file, --missing drop)."
        else:
            i, j = divmod(int(np.abs(block.features).argmax()), self.n_features)
            fault = f"{block.features[i, j]}, too large to compute with"
            remedy = "Fix the value, or rescale the column."
        row = self.row_numbers(block.position_array[[i]])[0]
        names = self.schema.feature_names
        column = f' ("{names[j]}")' if names else ""
        return InputError(f"{self.where('X')}[{row}, {j}]{column} is {fault}. {remedy}")

    def _encoded(self, stored: Array | None, n_rows: int) -> Array:
        if stored is None:
            return np.zeros(n_rows, np.uint8)
        return self.coding.encode(stored.ravel()) if self.coding else stored.ravel()

    def _block(self, features: Array, codes: Array, positions: Array | range) -> Block:
        if self.columns is not None:
            features = features[:, self.columns]
        weights = np.array(self.costs, np.float32)[codes] if self.costs else None
        return Block(np.ascontiguousarray(features, self.dtype), codes, weights, positions)


@dataclass(frozen=True, kw_only=True)
class Sample(Dataset):
    """Rows that are already in memory, such as the pilot or the working set."""

    block: Block

    @classmethod
    def of(cls, block: Block, parent: Dataset) -> Self:
        features = ArrayReader(block.features)
        facts = {
            "name": parent.name,
            "original_rows": parent.original_rows,
            "coding": parent.coding,
        }
        return cls(features, None, parent.schema, block=block, **facts)  # type: ignore[arg-type]

    def read(self, start: int, stop: int, verify: bool = False) -> Block:
        return self.block.cut(start, stop)

    def take(self, positions: Array) -> Block:
        return self.block.take(positions)
