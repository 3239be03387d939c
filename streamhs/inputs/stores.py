"""Tells stores from files, and opens a zarr store or group as a Dataset."""

import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import zarr

from streamhs.data.dataset import Dataset
from streamhs.data.kept_columns import kept_array
from streamhs.data.reader import Reader
from streamhs.data.zarr.csr_store import is_sparse_group, open_csr
from streamhs.data.zarr.nodes import read_at_one_commit
from streamhs.data.zarr.store_writer import STORE_FORMAT_VERSION
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.files.anndata import Annotations, is_anndata
from streamhs.files.options import ReadOptions
from streamhs.inputs.request import Request
from streamhs.model.schema import Schema
from streamhs.storage.drivers import filesystem, is_store, look_up
from streamhs.storage.failures import storage_errors
from streamhs.storage.listing import matching_stores
from streamhs.storage.marks import MARK_ATTRIBUTES
from streamhs.support.errors import InputError, StorageError, StreamhsError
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


def from_store(
    location: PathLike, request: Request, labels: bool | None, like: Schema | None = None
) -> Dataset:
    url = absolute(location)
    try:
        with storage_errors(location, "read"):
            return read_at_one_commit(
                url, lambda node: from_node(node, url, str(location), request, labels, like)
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


def from_node(
    node: Any,
    url: str | None,
    name: str,
    request: Request,
    labels: bool | None,
    like: Schema | None,
) -> Dataset:
    options = replace(request.options, label=None) if is_anndata(node) else request.options
    options = replace(options, missing=None) if request.on_lacking else options
    refuse_file_options(options, f"{name or 'X'} is a zarr store")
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


def refuse_file_options(options: ReadOptions, fact: str) -> None:
    if options.are_for_tables:
        raise InputError(
            f"{fact}, and options such as --label, --drop and --missing are for files and frames. "
            "Leave them out; --x-name and --y-name choose a store's arrays."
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
