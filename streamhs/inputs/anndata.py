"""The labels, weights and feature names of an AnnData zarr store, read where they lie."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from streamhs.data.dataset import Dataset
from streamhs.data.reader import Reader
from streamhs.files.table import LABEL_NAMES
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted


def is_anndata(node: Any) -> bool:
    return isinstance(node, zarr.Group) and node.attrs.get("encoding-type") == "anndata"


@dataclass(frozen=True)
class Annotations:
    root: Any
    name: str
    reader_of: Callable[[Any], Reader]

    def dataset(
        self,
        features: Reader,
        x_name: str,
        label: str | int | None,
        weight: str | int | None,
        like: Schema | None,
        labels: bool | None,
    ) -> Dataset:
        """Labels are required, skipped or, with `labels=None`, read if they can be found."""
        known = like.label_name if like else None
        label = None if labels is False else self._label_column(label, known, bool(labels))
        return Dataset(
            features,
            None if label is None else self._column(label, "--label"),
            Schema(features.shape[-1], self._feature_names(x_name), label),
            self.name,
            weights=None if weight is None else self._column(str(weight), "--weight"),
            weight_name=str(weight),
        )

    @property
    def _title(self) -> str:
        return self.name or "AnnData"

    @property
    def columns(self) -> list[str]:
        return list(self.root["obs"].attrs["column-order"])

    def _label_column(
        self, stated: str | int | None, known: str | None, required: bool
    ) -> str | None:
        """The column of `obs` that the user, the model or a usual name points to."""
        if stated is not None:
            return str(stated).removeprefix("obs/")
        found = next((name for name in (known, *LABEL_NAMES) if name in self.columns), None)
        if found is None and required:
            raise InputError(
                f"{self._title}: name the label among the columns of obs, with --label (in Python, "
                f"source(path, label=...)). There are {self._listing()}."
            )
        return found

    def _column(self, name: str, option: str) -> Reader:
        node = self.root["obs"].get(name.removeprefix("obs/"))
        if node is None:
            raise InputError(
                f"{self._title}: {option} {name!r} is not in obs, which has {self._listing()}."
            )
        if isinstance(node, zarr.Array):
            return self.reader_of(node)
        if "codes" in node:
            return _Categorical(self.reader_of(node["codes"]), _whole(node["categories"]))
        return _Nullable(self.reader_of(node["values"]), self.reader_of(node["mask"]))

    def _feature_names(self, x_name: str) -> list[str] | None:
        """`X` and the layers have the genes of `var`, and `raw/X` its own. `obsm` has none."""
        if x_name not in ("X", "raw/X") and not x_name.startswith("layers/"):
            return None
        var = self.root["raw/var" if x_name == "raw/X" else "var"]
        return list(map(str, _whole(var[var.attrs["_index"]])))

    def _listing(self) -> str:
        return listing(map(quoted, self.columns)) or "none"


def _whole(node: Any) -> Array:
    if isinstance(node, zarr.Array):
        return np.asarray(node[:])
    return (
        _whole(node["categories"])[node["codes"][:]] if "codes" in node else _whole(node["values"])
    )


class _Derived(Reader):
    """A column whose values are worked out from those of some stored arrays. None is missing."""

    def __init__(self, *parts: Reader) -> None:
        self._parts = parts
        self.shape, self.grain, self.dtype = parts[0].shape, parts[0].grain, np.dtype(object)
        self.portable, self.remote = parts[0].portable, parts[0].remote
        self.decoded_bytes = sum(part.decoded_bytes for part in parts)

    def fingerprint(self) -> str | None:
        marks = [part.fingerprint() for part in self._parts]
        return None if None in marks else str(marks)

    def check_unchanged(self) -> None:
        for part in self._parts:
            part.check_unchanged()


class _Categorical(_Derived):
    def __init__(self, codes: Reader, categories: Array) -> None:
        super().__init__(codes)
        self._categories = np.array([*categories.tolist(), None], object)

    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        codes = self._parts[0].read(start, stop, verify)
        is_known = (codes >= 0) & (codes < len(self._categories))
        return np.asarray(self._categories[np.where(is_known, codes, -1)])


class _Nullable(_Derived):
    def read(self, start: int, stop: int, verify: bool = False) -> Array:
        values, is_missing = (part.read(start, stop, verify) for part in self._parts)
        values = values.astype(object)
        values[is_missing] = None
        return values
