"""Opens zarr stores read-only."""

import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import zarr
from zarr.storage import ZipStore

from streamhs.data.zarr.remote_store import RemoteStore
from streamhs.storage.drivers import ZARR_MARKERS
from streamhs.support.errors import InputError
from streamhs.support.paths import is_url

APPENDING = "appending"
"""The attribute that marks a store while rows are added. See `growth.py`."""


def open_node(url: str) -> Any:
    """The group or array at an absolute path or URL."""
    store = _store(url)
    path = _root_in_zip(url) if isinstance(store, ZipStore) else ""
    node = zarr.open(store, path=path, mode="r")
    # Consolidated metadata goes stale when an array is resized. An append relies on just that.
    is_consolidated = (
        isinstance(node, zarr.Group) and node.metadata.consolidated_metadata is not None
    )
    if is_consolidated and APPENDING not in node.attrs:
        return zarr.open_group(store, path=path, mode="r", use_consolidated=False)
    return node


def reopened_if_grown(node: Any, url: str) -> Any:
    """None, unless an append got in since `node` was opened: its arrays may then not match."""
    if node.attrs.get("creator") != "streamhs" or APPENDING in node.attrs:
        return None
    now = open_node(url)
    has_grown = APPENDING in now.attrs or now.attrs.get("batches") != node.attrs.get("batches")
    return now if has_grown else None


def open_array(url: str, path: str) -> Any:
    return zarr.open_array(_store(url), path=path, mode="r")


def with_metadata(array: Any, metadata: Any) -> Any:
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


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
