"""The matrices, labels, weights and names of an AnnData, in a zarr store or an HDF5 file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.reader import DerivedReader, Reader
from streamhs.data.zarr.csr_store import is_sparse_group
from streamhs.files.options import ReadOptions, Unstated
from streamhs.files.table import LABEL_NAMES
from streamhs.model.alignment import match_names
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.types import TEXT, Array
from streamhs.support.wording import listing, quoted


def is_anndata(node: Any) -> bool:
    return bool(node.attrs.get("encoding-type") == "anndata")


@dataclass(frozen=True)
class Annotations:
    root: Any
    name: str
    reader_of: Callable[[Any], Reader]
    """For the arrays of `obs`."""

    def dataset(
        self,
        open_matrix: Callable[[str], Reader],
        options: ReadOptions,
        like: Schema | None,
        labels: bool | None,
    ) -> Dataset:
        """Labels are required, skipped or, with `labels=None`, read if they can be found."""
        matrix = self._matrix(options.x_name, like.reading.get("matrix") if like else None)
        features = open_matrix(matrix)
        stated = options.label if options.y_name == "y" else options.y_name
        known = like.label_name if like else None
        label = None if labels is False else self._label_column(stated, known, bool(labels))
        weight = None if options.weight is None else self._found(options.weight, "weight")
        kept = [self._found(column, option) for option, column in options.kept]
        schema = Schema(
            features.shape[-1],
            self._feature_names(matrix),
            label,
            reading={"matrix": matrix},
            weight_name=weight,
            roles={role: self._found(column, role) for role, column in options.roles.items()},
        )
        return Dataset(
            features,
            None if label is None else self._column(label),
            schema.with_typed_labels() if options.label_type == "text" else schema,
            self.name,
            weights=None if weight is None else self._column(weight, as_numbers=True),
            weight_name=str(weight),
            kept={name: _Text(self._column(name)) for name in kept},
        )

    @property
    def _title(self) -> str:
        return self.name or "AnnData"

    @property
    def _columns(self) -> list[str]:
        """Those of `obs`, and then its index."""
        attributes = self.root["obs"].attrs
        return [*attributes["column-order"], attributes["_index"]]

    def _matrix(self, given: str, known: str | None) -> str:
        """The one that the user names, or else the one that the model was fitted on."""
        layers = [
            f"{group}/{key}" for group in ("layers", "obsm") for key in self.root.get(group, ())
        ]
        nodes = {key: self.root.get(key) for key in ("X", *layers, "raw/X")}
        found = [key for key, node in nodes.items() if _is_array(node) or is_sparse_group(node)]
        if isinstance(given, Unstated) and known in found:
            return str(known)
        node = self.root.get(key := str(given).strip("/"))
        if not (_is_array(node) or is_sparse_group(node)):
            raise InputError(
                f'{self._title} has no matrix "{key}". It has {listing(found) or "none"}; '
                "name one with --x-name."
            )
        return key

    def _label_column(
        self, stated: str | int | None, known: str | None, required: bool
    ) -> str | None:
        """The column of `obs` that the user, the model or a usual name points to."""
        if stated is not None:
            return self._found(stated, "label")
        found = next((name for name in (known, *LABEL_NAMES) if name in self._columns), None)
        if found is None and required:
            raise InputError(
                f"{self._title}: name the label among the columns of obs, with --label (in Python, "
                f"source(path, label=...)). There are {self._listing()}."
            )
        return found

    def _found(self, name: str | int, option: str) -> str:
        (place,) = match_names([str(name).removeprefix("obs/")], self._columns, self._title)
        if place < 0:
            raise InputError(
                f"{self._title}: --{option} {name!r} is not in obs, which has {self._listing()}."
            )
        return str(self._columns[place])

    def _column(self, name: str, as_numbers: bool = False) -> Reader:
        node = self.root["obs"][name]
        if _is_array(node) and "categories" in node.attrs:  # As AnnData 0.7 wrote them in HDF5.
            return _Categorical(self.reader_of(node), whole(self.root[node.attrs["categories"]]))
        if _is_array(node):
            return self.reader_of(node)
        if "codes" in node:
            return _Categorical(self.reader_of(node["codes"]), whole(node["categories"]))
        return _Nullable(self.reader_of(node["values"]), self.reader_of(node["mask"]), as_numbers)

    def _feature_names(self, matrix: str) -> list[str] | None:
        """`X` and the layers have the genes of `var`, and `raw/X` its own. `obsm` has none."""
        if matrix not in ("X", "raw/X") and not matrix.startswith("layers/"):
            return None
        var = self.root["raw/var" if matrix == "raw/X" else "var"]
        return list(map(str, whole(var[var.attrs["_index"]])))

    def _listing(self) -> str:
        return listing(map(quoted, self._columns))


def whole(node: Any) -> Array:
    """All of an array or a column. HDF5 gives text as bytes, unless it is asked."""
    if _is_array(node):
        is_bytes = hasattr(node, "asstr") and node.dtype.kind in "OS"
        return np.asarray((node.asstr(errors="replace") if is_bytes else node)[:])
    return whole(node["categories"])[node["codes"][:]] if "codes" in node else whole(node["values"])


def _is_array(node: Any) -> bool:
    return hasattr(node, "shape")


class _Column(DerivedReader):
    """A column of `obs` that is stored as several arrays, or as codes. None is missing."""

    def __init__(self, *sources: Reader) -> None:
        super().__init__(*sources)
        self.shape, self.grain, self.dtype = sources[0].shape, sources[0].grain, np.dtype(object)


class _Categorical(_Column):
    def __init__(self, codes: Reader, categories: Array) -> None:
        super().__init__(codes)
        self._categories = np.array([*categories.tolist(), None], object)

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        codes = self._sources[0].read(start, stop, verify)
        is_known = (codes >= 0) & (codes < len(self._categories))
        return np.asarray(self._categories[np.where(is_known, codes, -1)])


class _Nullable(_Column):
    def __init__(self, values: Reader, mask: Reader, as_numbers: bool) -> None:
        super().__init__(values, mask)
        if as_numbers and values.dtype.kind in "biuf":
            self.dtype = np.dtype(np.float64)  # None becomes NaN.

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        values, is_missing = (part.read(start, stop, verify) for part in self._sources)
        values = values.astype(self.dtype)
        values[is_missing] = None
        return values


class _Text(_Column):
    def __init__(self, column: Reader) -> None:
        super().__init__(column)
        self.dtype = TEXT

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        values = self._sources[0].read(start, stop, verify).tolist()
        return np.array(["" if value is None else str(value) for value in values], TEXT)
