"""One Dataset with the rows of several."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.joined.columns import joined_features
from streamhs.data.joined.labels import joined_labels
from streamhs.data.joined.readers import JoinedReader, Positions, Segment
from streamhs.data.reader import Reader
from streamhs.data.sparse_reader import SparseReader
from streamhs.model.alignment import OnLacking
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.events import notice
from streamhs.support.types import TEXT
from streamhs.support.wording import listing


def joined(
    parts: Sequence[Dataset], like: Schema | None = None, on_lacking: OnLacking | None = None
) -> Dataset:
    """The rows of each in turn. Row numbers run on, as they do across files.

    A model, whose schema is `like`, takes its own columns from each, whatever else they hold.
    """
    features, schema = joined_features(parts, like, on_lacking)
    attributes: dict[str, Any] = {"source_rows": sum(map(source_rows, parts))}
    labels = None
    if _all_or_none(parts, "labels"):
        labels, attributes["labels"], positive = joined_labels(parts)
        schema = replace(schema, positive=positive)
        if all(merged := [part.attributes.get("merged_labels", []) for part in parts]):
            attributes["merged_labels"] = list(dict.fromkeys(chain.from_iterable(merged)))
    weights = [Segment(reader) for reader in _all_or_none(parts, "weights")]
    return Dataset(
        features,
        labels,
        schema,
        listing((part.name for part in parts), 3),
        attributes | _planted(parts),
        _row_numbers(parts),
        weights=JoinedReader(weights, np.float64) if weights else None,
        weight_name=parts[0].weight_name,
        is_sparse=isinstance(features, SparseReader),
        kept=_kept(parts),
        stores=tuple(zip(_first_rows(parts), (part.name for part in parts), strict=True)),
    )


def source_rows(dataset: Dataset) -> int:
    """How many rows the user gave, with those that were dropped."""
    return int(dataset.attributes.get("source_rows", dataset.n_rows))


def _all_or_none(parts: Sequence[Dataset], role: str) -> list[Reader]:
    having = [part for part in parts if getattr(part, role) is not None]
    lacking = [part for part in parts if getattr(part, role) is None]
    if having and lacking:
        raise InputError(
            f"{having[0].name} has {role}, and {lacking[0].name} has none. "
            f"Give {role} for both, or for neither."
        )
    return [getattr(part, role) for part in having]


def _first_rows(parts: Sequence[Dataset]) -> list[int]:
    return [0, *accumulate(map(source_rows, parts[:-1]))]


def _row_numbers(parts: Sequence[Dataset]) -> Reader | None:
    if all(part.original_rows is None and source_rows(part) == part.n_rows for part in parts):
        return None
    numbers = [
        Segment(part.original_rows or Positions(part.n_rows), partial(np.add, first))
        for part, first in zip(parts, _first_rows(parts), strict=True)
    ]
    return JoinedReader(numbers, np.int64)


def _kept(parts: Sequence[Dataset]) -> dict[str, Reader]:
    kept: dict[str, Reader] = {}
    for name in dict.fromkeys(name for part in parts for name in part.kept):
        if lacking := [part.name for part in parts if name not in part.kept]:
            notice(f"{lacking[0]} has no kept column {name!r}, so the outputs will have none.")
        else:
            kept[name] = JoinedReader([Segment(part.kept[name]) for part in parts], TEXT)
    return kept


def _planted(parts: Sequence[Dataset]) -> dict[str, Any]:
    """Generated stores share a planted model if they are draws from one oracle."""
    first, *others = (part.attributes.get("planted") or {} for part in parts)
    is_shared = all(other | {"draw": 0} == first | {"draw": 0} for other in others)
    return {"planted": first} if first and is_shared else {}
