"""From whatever a user passes as data to a Dataset."""

import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import zarr

from streamhs.data.dataset import Dataset
from streamhs.data.joined import aligned, grown, joined
from streamhs.data.joined.columns import check_columns
from streamhs.data.joined.translation import require_columns
from streamhs.data.kept_columns import choose_kept, kept_array
from streamhs.data.reader import ArrayReader, Reader
from streamhs.data.sparse_reader import SparseReader
from streamhs.data.zarr.csr_store import is_sparse_group, open_csr
from streamhs.data.zarr.nodes import read_at_one_commit
from streamhs.data.zarr.remote_store import through_remote_store
from streamhs.data.zarr.store_writer import STORE_FORMAT_VERSION
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.files import ReadOptions, ingest_files
from streamhs.files.anndata import Annotations, is_anndata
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
from streamhs.inputs.request import PLAIN as PLAIN
from streamhs.inputs.request import Request as Request
from streamhs.inputs.request import locations as locations
from streamhs.model.alignment import MODEL
from streamhs.model.schema import Schema
from streamhs.storage.drivers import filesystem, is_store, look_up
from streamhs.storage.failures import storage_errors
from streamhs.storage.listing import matching_stores
from streamhs.storage.marks import MARK_ATTRIBUTES
from streamhs.support.errors import InputError, StorageError, StreamhsError
from streamhs.support.events import warn
from streamhs.support.paths import PathLike, absolute, is_url


def is_zarr(location: PathLike) -> bool:
    if is_store(location):
        return True
    path = Path(absolute(location))
    return not is_url(location) and path.suffix.lower() == ".zip" and zipfile.is_zipfile(path)


def stores_among(paths: list[PathLike]) -> list[PathLike]:
    """The stores that the paths and patterns name, or none if they name files."""
    found = [path for pattern in paths for path in matching_stores(pattern) or [pattern]]
    # Files may be thousands, and each question about one may be a request to a server.
    are_stores = is_zarr(found[0])
    for path in found[are_stores:]:
        looks_like_store = str(path).rstrip("/").endswith((".zarr", ".partial"))
        if (are_stores or looks_like_store) and not is_zarr(path):
            _refuse_broken_store(path, looks_like_store)
            raise _mixed(found[0], path)
        if looks_like_store and not are_stores:
            raise _mixed(path, found[0])
    return found if are_stores else []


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
    return _from_store(store, Request(store), labels)


def _from_objects(request: Request, like: Schema | None, labels: bool | None) -> Dataset:
    X = request.X
    if isinstance(X, zarr.Group):
        return _from_node(through_remote_store(X), None, "", request, labels, like)
    _refuse_file_options(request.options, f"X is a {type(X).__name__}")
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
        return _from_store(stores[0], request, labels, like)
    if repeated := [url for url, n in Counter(map(absolute, stores)).items() if n > 1]:
        warn(f"{repeated[0]} is given more than once, so its rows count more than once.")
    parts = []
    for store in stores:
        part = _validated(_from_store(store, request, labels, like))
        if request.sample_weight is not None or (labels is False and request.y is None):
            part = replace(part, weights=None)
        parts.append(part)
    return joined(parts, grown(like, parts) if like and request.grows else like, request.on_lacking)


def _validated(dataset: Dataset) -> Dataset:
    return replace(dataset, is_sparse=isinstance(dataset.features, SparseReader)).validated()


def _from_store(
    location: PathLike, request: Request, labels: bool | None, like: Schema | None = None
) -> Dataset:
    url = absolute(location)
    try:
        with storage_errors(location, "read"):
            return read_at_one_commit(
                url, lambda node: _from_node(node, url, str(location), request, labels, like)
            )
    except StreamhsError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        # zarr opens experimental layouts only when asked to, and its message says how to ask.
        is_switched_off = "zarr.config.set" in str(error)
        remedy = "" if is_switched_off else " Restore or rewrite the store."
        raise StorageError(
            f"{location}: its zarr metadata cannot be read ({error}).{remedy}"
        ) from error


def _refuse_file_options(options: ReadOptions, fact: str) -> None:
    if options.are_for_tables:
        raise InputError(
            f"{fact}, and options such as --label, --drop and --missing are for files and frames. "
            "Leave them out; --x-name and --y-name choose a store's arrays."
        )


def _from_node(
    node: Any,
    url: str | None,
    name: str,
    request: Request,
    labels: bool | None,
    like: Schema | None,
) -> Dataset:
    options = replace(request.options, label=None) if is_anndata(node) else request.options
    options = replace(options, missing=None) if request.on_lacking else options
    _refuse_file_options(options, f"{name or 'X'} is a zarr store")
    attributes = {key: value for key, value in node.attrs.items() if key not in MARK_ATTRIBUTES}
    is_ours = attributes.get("creator") == "streamhs"
    if is_ours and attributes["format_version"] > STORE_FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {attributes['format_version']}, newer than this streamhs "
            f"reads ({STORE_FORMAT_VERSION}). Upgrade streamhs."
        )

    def reader_of(array: Any, omits_chunks: bool = False) -> Reader:
        if url:
            return ZarrReader(array, url, is_ours, omits_chunks)
        return ZarrReader.of(array, is_ours, omits_chunks)

    def reader(array_name: str, option: str) -> Reader:
        array = node.get(array_name)
        if is_sparse_group(array):
            return open_csr(array, f"{name}: {array_name}" if name else array_name, reader_of)
        if not isinstance(array, zarr.Array):
            raise InputError(
                f'{name or "The group"} has no array "{array_name}". It has '
                f"{sorted(node.keys())}; name one with {option}."
            )
        return reader_of(array)

    if isinstance(node, zarr.Array) or is_sparse_group(node):
        features: Reader
        is_array = isinstance(node, zarr.Array)
        features = ZarrReader(node, url) if is_array else open_csr(node, name or "X", reader_of)
        return Dataset(features, None, Schema(features.shape[-1]), name)
    if is_anndata(node):
        table = Annotations(node, name, partial(reader_of, omits_chunks=True))
        return table.dataset(partial(reader, option=""), request.file_options, like, labels)
    features = reader(request.x_name, "--x-name")
    labels = node.get(request.y_name) is not None if labels is None else labels
    d = features.shape[-1]
    schema = Schema.from_json(attributes) if is_ours and "n_features" in attributes else Schema(d)
    names = attributes.pop("feature_names", None)
    attributes.pop("encoder", None)  # A vocabulary is large, and only the schema needs it.
    if isinstance(names, list) and len(names) == d:
        schema = replace(schema, feature_names=list(map(str, names)))
    kept, weight_name = attributes.get("kept", []) if is_ours else [], request.options.weight
    if weight_name is None and is_ours and node.get("weight") is not None:
        weight_name = "weight"
    return Dataset(
        features,
        reader(request.y_name, "--y-name") if labels else None,
        schema,
        name,
        attributes if is_ours and request.y is None and request.y_name == "y" else {},
        reader("row", "") if is_ours and node.get("row") is not None else None,
        weights=None if weight_name is None else reader(str(weight_name), "--weight"),
        weight_name=str(weight_name),
        kept={column: reader(kept_array(number), "") for number, column in enumerate(kept)},
    )


def _refuse_broken_store(location: PathLike, looks_like_store: bool) -> None:
    if look_up(*filesystem(location)) is None:
        raise StorageError(f"{location} does not exist. Check the path.")
    if looks_like_store:
        raise StorageError(f"{location} has no zarr.json or .zgroup, so it is not a whole store.")


def _mixed(store: PathLike, file: PathLike) -> InputError:
    return InputError(
        f"{store} is a store, and {file} is not. Give only stores or only files: "
        "`streamhs ingest` makes a store of files."
    )
