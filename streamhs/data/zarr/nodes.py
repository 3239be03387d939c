"""Opens zarr stores read-only, and tries again when an object store falters."""

import time
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import zarr
from zarr.storage import ZipStore

from streamhs.support.errors import InputError
from streamhs.support.paths import ZARR_MARKERS, is_transport_error, is_url

T = TypeVar("T")

RETRY_PAUSES = (0.1, 0.5, 2.0)  # Seconds. The driver's own retries come on top.


def open_node(url: str) -> Any:
    """The group or array at an absolute path or URL."""
    store = _store(url)
    path = _root_in_zip(url) if isinstance(store, ZipStore) else ""
    node = zarr.open(store, path=path, mode="r")
    # Consolidated metadata goes stale when an array is resized.
    if isinstance(node, zarr.Group) and node.metadata.consolidated_metadata is not None:
        return zarr.open_group(store, path=path, mode="r", use_consolidated=False)
    return node


def open_array(url: str, path: str) -> Any:
    return zarr.open_array(_store(url), path=path, mode="r")


def retried(action: Callable[[], T], is_remote: bool) -> T:
    """The result of `action`, which is tried a few more times if the network fails it."""
    for pause in RETRY_PAUSES if is_remote else ():
        try:
            return action()
        except Exception as error:
            if not _is_transient(error):
                raise
            time.sleep(pause)
    return action()


def _is_transient(error: Exception) -> bool:
    is_final = isinstance(error, PermissionError | FileNotFoundError)
    return is_transport_error(error) and not is_final and "Credential" not in type(error).__name__


def _store(url: str) -> Any:
    return ZipStore(url, mode="r") if not is_url(url) and Path(url).is_file() else url


def _root_in_zip(url: str) -> str:
    """Zipping a store's folder, and not its contents, puts it one level down."""
    with zipfile.ZipFile(url) as archive:
        names = [PurePosixPath(n) for n in archive.namelist() if n.endswith(ZARR_MARKERS)]
    if not (roots := [name.parent.parts for name in names if name.name in ZARR_MARKERS]):
        raise InputError(f"{url} holds no zarr store. Unzip it, and give the files in it.")
    return min(("/".join(root) for root in roots), key=len)
