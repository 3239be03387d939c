"""Gives Datasets the features of one schema: a model's, or one that they all share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.joined.readers import JoinedReader, JoinedSparseReader, Segment
from streamhs.data.joined.translation import Translation, lacking_columns, require_columns
from streamhs.data.reader import Reader
from streamhs.data.sparse_reader import SparseReader
from streamhs.model.alignment import MODEL, OnLacking
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.events import notice, warn
from streamhs.support.wording import listing, quoted


def aligned(
    dataset: Dataset, like: Schema, on_lacking: OnLacking | None = None, owner: str = MODEL
) -> Dataset:
    """The same rows with the features of `like`, which `owner` names in messages."""
    moved = _translation(dataset, like, owner, on_lacking)
    if moved and not dataset.is_sparse and moved.only_picks and (moved.sources >= 0).all():
        dataset = replace(dataset, columns=moved.sources)  # The plan then counts the whole rows.
    elif moved:
        features = _reader([dataset], [moved], like)
        dataset = replace(dataset, features=features, is_sparse=isinstance(features, SparseReader))
    return replace(dataset, schema=_with_own_labels(like, dataset.schema))


def grown(like: Schema, parts: Sequence[Dataset], owner: str = MODEL) -> Schema:
    """`like`, with the parts' new categories and words. It takes on no new column."""
    for part in parts:
        like = like.grown_by(part.schema, part.where("X"), owner)
        check_columns(part.schema, like, part.where("X"), owner)
    return like


def check_columns(own: Schema, like: Schema, name: str, owner: str = MODEL) -> None:
    """For rows to learn from. A model says which columns it leaves out, and stores refuse them."""
    require_columns(own, like, name, owner)
    if extra := lacking_columns(like, own, owner, name):
        columns = listing(map(quoted, extra))
        if owner != MODEL:
            raise InputError(
                f"{name} has features that {owner} lacks: {columns}. "
                "Rename the columns, or ingest again with --drop."
            )
        notice(f"{name}: left out, since the model has no feature for them: {columns}.")


def joined_features(
    parts: Sequence[Dataset], like: Schema | None, on_lacking: OnLacking | None
) -> tuple[Reader, Schema]:
    """The features of all: those of `like`, or else in the order of the first that has names."""
    guide = next((part for part in parts if part.schema.feature_names), parts[0])
    owner = MODEL if like else guide.name
    if like is None:
        _check_libsvm_bases(parts)
    schema = _with_own_labels(like, guide.schema) if like else grown(guide.schema, parts, owner)
    translations = [_translation(part, schema, owner, on_lacking) for part in parts]
    if like is None:
        schema = _with_pooled_notes(schema, parts, translations)
    return _reader(parts, translations, schema), schema


def _translation(
    part: Dataset, like: Schema, owner: str, on_lacking: OnLacking | None
) -> Translation | None:
    matrices = [schema.reading.get("matrix") for schema in (part.schema, like)]
    if None not in matrices and matrices[0] != matrices[1]:
        warn(
            f"{part.name or 'X'} gives AnnData's {matrices[0]}, and {owner} has its {matrices[1]}. "
            "Unless they hold the same quantity, choose the matrix with --x-name."
        )
    return Translation.between(part.schema, like, part.where("X"), owner, on_lacking)


def _reader(
    parts: Sequence[Dataset], translations: Sequence[Translation | None], schema: Schema
) -> Reader:
    readers = list(zip((part.features for part in parts), translations, strict=True))
    dtype = np.result_type(*(part.dtype for part in parts))
    if any(moved and len(moved.filled) for moved in translations):
        dtype = np.result_type(dtype, np.float32)
    if any(isinstance(r, SparseReader) or (moved and not moved.only_picks) for r, moved in readers):
        return JoinedSparseReader(readers, dtype, schema.n_features)
    dense = [Segment(r, moved.of_dense) if moved else Segment(r) for r, moved in readers]
    return JoinedReader(dense, dtype, (schema.n_features,))


def _with_own_labels(like: Schema, own: Schema) -> Schema:
    """The features are those of `like`. What the labels and weights are, the data says itself."""
    is_same_width, reading = like.n_features == own.n_features, like.reading.copy()
    if own.has_typed_labels:
        reading["label_type"] = "text"
    return replace(
        like,
        feature_names=like.feature_names or (own.feature_names if is_same_width else None),
        label_name=own.label_name or like.label_name,
        positive=own.positive,
        reading=reading,
        weight_name=own.weight_name,
        roles=own.roles,
    )


def _check_libsvm_bases(parts: Sequence[Dataset]) -> None:
    names = {part.schema.reading.get("libsvm_base"): part.name for part in parts}
    if 0 in names and 1 in names:
        raise InputError(
            f"The LIBSVM indexes of {names[0]} start at 0, and those of {names[1]} at 1. "
            "Ingest their files into one store."
        )


def _with_pooled_notes(
    schema: Schema, parts: Sequence[Dataset], translations: Sequence[Translation | None]
) -> Schema:
    """With the widest dtype, and the means of all the rows if every part knows its own."""
    reading = schema.reading.copy()
    if any(part.schema.reading.get("dtype") == "float64" for part in parts):
        reading["dtype"] = "float64"
    if any(part.schema.has_typed_labels for part in parts):
        reading["label_type"] = "text"
    means = [part.schema.reading.get("means") for part in parts]
    if None not in means and any(own != means[0] for own in means):
        ordered = [
            np.array([*(own or ()), 0.0])[moved.sources[: schema.n_numbers]] if moved else own
            for own, moved in zip(means, translations, strict=True)
        ]
        rows = [part.n_rows for part in parts]
        reading["means"] = np.average(np.array(ordered), axis=0, weights=rows).tolist()
    return replace(schema, reading=reading)
