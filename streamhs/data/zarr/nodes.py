"""Opens zarr stores read-only."""

import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, ZipStore

from streamhs.data.zarr.remote_store import RemoteStore
from streamhs.storage.drivers import METADATA, ZARR_MARKERS
from streamhs.storage.marks import APPENDING, is_replacement
from streamhs.support.errors import InputError, StorageError
from streamhs.support.paths import is_url

T = TypeVar("T")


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


def read_at_one_commit(url: str, read: Callable[[Any], T]) -> T:
    """`read` of the node at `url`. It is redone if a writer got in between two arrays."""
    before = _root(url)
    while True:
        if is_replacement(before):
            raise StorageError(
                f"{url} is being written by another run. Wait until that ends. If it was killed, "
                "the next run that writes to this name first puts back what was there."
            )
        try:
            result = read(open_node(url))
        except Exception:
            if (after := _root(url)) == before:
                raise
        else:
            if (after := _root(url)) == before:
                return result
        before = after


def open_array(url: str, path: str) -> Any:
    return zarr.open_array(_store(url), path=path, mode="r")


def with_metadata(array: Any, metadata: Any) -> Any:
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


def _root(url: str) -> bytes | None:
    store = _store(url)
    if isinstance(store, ZipStore):  # It is never changed in place.
        return None
    content = sync(StorePath(store if is_url(url) else LocalStore(store), METADATA).get())
    return None if content is None else bytes(content.to_bytes())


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
