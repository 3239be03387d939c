"""From whatever a user passes as data to a Dataset."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import zarr

from streamhs.data.dataset import Dataset
from streamhs.data.joined import aligned, grown, joined
from streamhs.data.joined.columns import check_columns
from streamhs.data.joined.translation import require_columns
from streamhs.data.kept_columns import choose_kept
from streamhs.data.reader import ArrayReader, Reader
from streamhs.data.sparse_reader import SparseReader
from streamhs.data.zarr.remote_store import through_remote_store
from streamhs.files.ingestion import ingest_files
from streamhs.files.options import ReadOptions
from streamhs.inputs.frames import frame_remedies, frame_to_convert, has_label_column
from streamhs.inputs.in_memory import (
    column_names,
    features_reader,
    groups_reader,
    is_arrow_table,
    labels_reader,
    weights_reader,
)
from streamhs.inputs.records import as_table
from streamhs.inputs.request import Request, locations
from streamhs.inputs.stores import from_node, from_store, refuse_file_options, stores_among
from streamhs.model.alignment import MODEL
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.paths import PathLike, absolute


@contextmanager
def opened(
    request: Request, memory: int, like: Schema | None = None, labels: bool | None = True
) -> Iterator[Dataset]:
    """The requested data, with the columns of the model that `like` describes.

    Labels are required, skipped or, with `labels=None`, read if there are any.
    Files are ingested into a temporary store, for work that reads them more than once.
    """
    request = replace(request, X=as_table(request.X, like))
    with ExitStack() as cleanup:
        paths = locations(request.X)
        converted = partial(
            _converted,
            cleanup,
            memory,
            like,
            request.grows,
            labels is not False and request.y is not None,
        )
        stored_labels = labels if request.y is None and not request.has_votes else False
        kept_names = request.options.keep, request.options.roles
        if not paths and (frame := frame_to_convert(request.X, request.options, like, memory)):
            has_labels = stored_labels is not False and has_label_column(request.options, like)
            with frame_remedies():
                dataset = replace(converted(frame, request.options, labels=has_labels), name="")
        elif not paths:
            dataset = choose_kept(_from_objects(request, like, stored_labels), *kept_names)
        elif stores := stores_among(paths):
            dataset = choose_kept(_from_stores(stores, request, like, stored_labels), *kept_names)
        else:
            dataset = converted(paths, request.file_options, labels=stored_labels is not False)
            dataset = replace(dataset, name=", ".join(map(str, paths)))
        if request.y is not None and labels is not False:
            dataset = replace(dataset, labels=labels_reader(request.y, dataset.features))
        if request.kept:
            kept: dict[str, Reader] = {name: ArrayReader(v) for name, v in request.kept.items()}
            dataset = choose_kept(replace(dataset, kept=kept), (), request.kept_roles)
        if request.groups is not None:
            dataset = replace(dataset, groups=groups_reader(request.groups, dataset.n_rows))
        if labels is False:
            dataset = replace(dataset, weights=None)
        elif request.sample_weight is not None:
            weights = weights_reader(request.sample_weight, dataset.features)
            dataset = replace(dataset, weights=weights, weight_name="sample_weight")
        if labels and dataset.labels is None and not request.has_votes:
            raise InputError(
                f"{dataset.where('X')} comes without labels: this requires y to be passed, but the "
                "target y is None. Pass y, or the path of a store or file that holds both."
            )
        dataset = _validated(dataset)
        if like is not None and not dataset.stores:
            wanted = grown(like, [dataset]) if request.grows else like
            dataset = aligned(dataset, wanted, request.on_lacking)
        yield dataset


def with_columns_of(X: Any, like: Schema, grows: bool = False) -> Any:
    """A frame with just the model's columns, in its order. Anything else is left as it is."""
    have, want = column_names(X), like.feature_names
    if not have or not want or have == want:
        return X
    if like.encoder:
        raise InputError("A dask frame cannot be encoded. Compute it, or write it to Parquet.")
    schema = Schema(len(have), have)
    (check_columns if grows else require_columns)(schema, like, "X", MODEL)
    own = [have[place] for place in like.align(schema)]
    return X.select(own) if is_arrow_table(X) else X[own]


def _converted(
    cleanup: ExitStack,
    memory: int,
    like: Schema | None,
    grows: bool,
    weights: bool,
    table: Any,
    options: ReadOptions,
    labels: bool,
) -> Dataset:
    """Files or a frame, as a temporary store."""
    store = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="streamhs-")) + "/data"
    ingest_files(
        table,
        store,
        options,
        memory,
        like=like,
        labels=labels,
        is_temporary=True,
        grows=grows,
        weights=weights,
    )
    return from_store(store, Request(store), labels)


def _from_objects(request: Request, like: Schema | None, labels: bool | None) -> Dataset:
    X = request.X
    if isinstance(X, zarr.Group):
        return from_node(through_remote_store(X), None, "", request, labels, like)
    refuse_file_options(request.options, f"X is a {type(X).__name__}")
    if request.options.weight is not None:
        raise InputError("weight= names a file's column or a store's array. Use sample_weight.")
    X = X if like is None else with_columns_of(X, like, request.grows)
    features = features_reader(X)
    schema = Schema(features.shape[-1] if features.shape else 0, column_names(X))
    return Dataset(features, None, schema)


def _from_stores(
    stores: list[PathLike], request: Request, like: Schema | None, labels: bool | None
) -> Dataset:
    if len(stores) == 1:
        return from_store(stores[0], request, labels, like)
    if repeated := [url for url, n in Counter(map(absolute, stores)).items() if n > 1]:
        warn(f"{repeated[0]} is given more than once, so its rows count more than once.")
    parts = []
    for store in stores:
        part = _validated(from_store(store, request, labels, like))
        if request.sample_weight is not None or (labels is False and request.y is None):
            part = replace(part, weights=None)
        parts.append(part)
    return joined(parts, grown(like, parts) if like and request.grows else like, request.on_lacking)


def _validated(dataset: Dataset) -> Dataset:
    return replace(dataset, is_sparse=isinstance(dataset.features, SparseReader)).validated()
