"""Matches the features of several Datasets: by name where they have names."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.joined.encoders import joined_encoder, order_of_terms
from streamhs.data.joined.readers import JoinedReader, JoinedSparseReader, Segment, pick_columns
from streamhs.data.reader import Reader
from streamhs.data.sparse_reader import SparseReader
from streamhs.model.schema import ReadingNotes, Schema
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import counted, listing, quoted


def joined_features(parts: Sequence[Dataset]) -> tuple[Reader, Schema]:
    """The features of all, in the order of the first that has names."""
    guide = _guide(parts)
    schema = guide.schema
    if encoders := [part.schema.encoder for part in parts if part.schema.encoder]:
        shared = joined_encoder(parts)
        schema = replace(schema, n_features=shared.n_features, encoder=shared)
        orders = [order_of_terms(own, shared) for own in encoders]
    else:
        orders = [_order(part, guide) for part in parts]
    stored = [_stored_columns(part, order) for part, order in zip(parts, orders, strict=True)]
    readers = list(zip((part.features for part in parts), stored, strict=True))
    dtype = np.result_type(*(part.dtype for part in parts))
    schema = replace(schema, reading=_reading(parts, orders, guide))
    if any(isinstance(part.features, SparseReader) for part in parts):
        return JoinedSparseReader(readers, dtype, schema.n_features), schema
    dense = [Segment(r) if c is None else Segment(r, partial(pick_columns, c)) for r, c in readers]
    return JoinedReader(dense, dtype, (schema.n_features,)), schema


def _guide(parts: Sequence[Dataset]) -> Dataset:
    """The part whose columns the others must have. A LIBSVM file omits its last, if all 0."""
    if all("libsvm_base" in part.schema.reading for part in parts):
        return max(parts, key=lambda part: part.n_features)
    return next((part for part in parts if part.schema.feature_names), parts[0])


def _order(part: Dataset, guide: Dataset) -> Array | None:
    """Which of the part's features each of the guide's is, or None if they are the same."""
    have, want = part.schema.feature_names, guide.schema.feature_names
    if have and want:
        return None if have == want else _order_by_name(have, want, part.name, guide.name)
    bases = [dataset.schema.reading.get("libsvm_base") for dataset in (part, guide)]
    if None not in bases and bases[0] != bases[1]:
        raise InputError(
            f"The LIBSVM indexes of {part.name} start at {bases[0]}, and those of {guide.name} at "
            f"{bases[1]}. Ingest their files into one store."
        )
    if part.n_features == guide.n_features:
        return None
    if None not in bases and part.n_features < guide.n_features:
        order = np.arange(guide.n_features)
        return np.where(order < part.n_features, order, -1)
    raise InputError(
        f"{part.name} has {counted(part.n_features, 'feature')}, and {guide.name} has "
        f"{guide.n_features:,}. Without names on both sides, features are matched by position: "
        "give the same ones in the same order."
    )


def _order_by_name(have: list[str], want: list[str], name: str, other: str) -> Array:
    index, wanted = {column: j for j, column in enumerate(have)}, set(want)
    faults = []
    if absent := [quoted(column) for column in want if column not in index]:
        faults.append(f"lacks {counted(len(absent), 'feature')} of {other}: {listing(absent)}")
    if extra := [quoted(column) for column in have if column not in wanted]:
        faults.append(f"has {counted(len(extra), 'feature')} that {other} lacks: {listing(extra)}")
    if faults:
        raise InputError(
            f"{name} {'; and '.join(faults)}. Rename the columns, or ingest again with --drop."
        )
    if len(index) < len(have) or len(wanted) < len(want):
        raise InputError(
            f"{name} and {other} repeat a column name, so their columns cannot be matched by name. "
            "Rename one."
        )
    return np.array([index[column] for column in want])


def _stored_columns(part: Dataset, order: Array | None) -> Array | None:
    if part.columns is None or order is None:
        return part.columns if order is None else order
    return np.where(order < 0, -1, part.columns[order])


def _reading(
    parts: Sequence[Dataset], orders: Sequence[Array | None], guide: Dataset
) -> ReadingNotes:
    """The guide's notes, with the means of all the rows if every part knows its own."""
    reading = guide.schema.reading.copy()
    if any(part.schema.reading.get("dtype") == "float64" for part in parts):
        reading["dtype"] = "float64"
    if any(part.schema.has_typed_labels for part in parts):
        reading["label_type"] = "text"
    means = [part.schema.reading.get("means") for part in parts]
    if None in means or any(part.columns is not None for part in parts):
        return reading
    if any(own != means[0] for own in means):
        n_means = len(reading["means"])  # Categories and words have none.
        ordered = [
            own if order is None else pick_columns(order[:n_means], np.array([own]))[0]
            for own, order in zip(means, orders, strict=True)
        ]
        rows = [part.n_rows for part in parts]
        reading["means"] = np.average(np.array(ordered), axis=0, weights=rows).tolist()
    return reading
