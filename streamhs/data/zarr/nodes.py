"""Opens zarr stores read-only."""

import json
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import zarr
from zarr.core.sync import sync
from zarr.storage import StorePath, ZipStore

from streamhs.data.zarr.remote_store import RemoteStore
from streamhs.storage.drivers import METADATA, ZARR_MARKERS
from streamhs.storage.marks import APPENDING, is_replacement
from streamhs.support.errors import InputError, StorageError
from streamhs.support.paths import is_url


def open_node(url: str) -> Any:
    """The group or array at an absolute path or URL."""
    store = _store(url)
    path = _root_in_zip(url) if isinstance(store, ZipStore) else ""
    try:
        node = zarr.open(store, path=path, mode="r")
    except (ValueError, TypeError, AssertionError):
        _refuse_unfinished(url, store)
        raise
    # Consolidated metadata goes stale when an array is resized. An append relies on just that.
    is_consolidated = (
        isinstance(node, zarr.Group) and node.metadata.consolidated_metadata is not None
    )
    if is_consolidated and APPENDING not in node.attrs:
        return zarr.open_group(store, path=path, mode="r", use_consolidated=False)
    return node


def reopened_if_grown(node: Any, url: str) -> Any:
    """None, unless a writer got in since `node` was opened: its arrays may then not match."""
    if not (is_url(url) or node.attrs.get("creator") == "streamhs"):
        return None
    now = open_node(url)
    before, after = (json.dumps(dict(each.attrs)) for each in (node, now))  # NaN is not itself.
    return None if before == after else now


def open_array(url: str, path: str) -> Any:
    return zarr.open_array(_store(url), path=path, mode="r")


def with_metadata(array: Any, metadata: Any) -> Any:
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


def _refuse_unfinished(url: str, store: Any) -> None:
    root = isinstance(store, RemoteStore) and sync(StorePath(store, METADATA).get())
    if root and is_replacement(root.to_bytes()):
        raise StorageError(
            f"{url} is being written by another run. Wait until that ends. If it was killed, the "
            "next run that writes to this name first puts back what was there."
        ) from None


def _store(url: str) -> Any:
    if is_url(url):
        return RemoteStore.at(url)
    return ZipStore(url, mode="r") if Path(url).is_file() else Path(url)


def _root_in_zip(url: str) -> str:
    """Zipping a store's folder, and not its contents, puts it one level down."""
    with zipfile.ZipFile(url) as archive:
        names = [PurePosixPath(n) for n in archive.namelist() if n.endswith(ZARR_MARKERS)]
    if not (roots := [name.parent.parts for name in names if name.name in ZARR_MARKERS]):
        raise InputError(f"{url} holds no zarr store. Unzip it, and give the files in it.")
    return min(("/".join(root) for root in roots), key=len)
