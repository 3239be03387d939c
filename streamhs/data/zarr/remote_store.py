"""zarr stores across a network: each request is retried, and each failure keeps its meaning."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

import zarr
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from streamhs.storage.drivers import ZARR_MARKERS, filesystem, is_web
from streamhs.storage.failures import ask_async
from streamhs.support.errors import DeniedError, MissingError

T = TypeVar("T")

_AZURE = ("abfs://", "abfss://", "az://")
_METADATA_NAMES = (*ZARR_MARKERS, ".zattrs", ".zmetadata")


class RemoteStore(Store):
    """Another store, behind `ask_async`. Whatever else a read raises comes from a codec.

    zarr's WrapperStore would let the shortcuts of newer versions bypass `get`.
    """

    supports_writes = supports_listing = True
    supports_deletes = False  # zarr deletes with fsspec's `rm`, which expands patterns.

    def __init__(self, inner: Any, name: str) -> None:
        super().__init__(read_only=inner.read_only)
        self.inner, self._name = inner, name

    @classmethod
    def at(cls, url: str, read_only: bool = True) -> "RemoteStore":
        system, path = filesystem(url)
        if system.async_impl:  # zarr runs it on an event loop of its own.
            system, path = filesystem(url, asynchronous=True)
        else:
            from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

            system = AsyncFileSystemWrapper(system, asynchronous=True)
        return cls(FsspecStore(system, read_only=read_only, path=path), url)

    def __str__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and bool(self.inner == other.inner)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            if isinstance(byte_range, SuffixByteRequest) and self._name.startswith(_AZURE):
                size = await self.getsize(key)  # Its driver cannot count from the end.
                byte_range = RangeByteRequest(max(size - byte_range.suffix, 0), size)
            return await self._ask(lambda: self.inner.get(key, prototype, byte_range), key)
        except MissingError:
            return None
        except DeniedError:
            # A web server that hides its listings refuses an absent name, and zarr asks for several
            # to see what a node is. A refused chunk must never pass for one of fill values.
            if is_web(self._name) and key.rpartition("/")[2] in _METADATA_NAMES:
                return None
            raise

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> Any:
        return [await self.get(key, prototype, part) for key, part in key_ranges]

    async def getsize(self, key: str) -> int:
        return int(await self._ask(lambda: self.inner.getsize(key), key))

    async def exists(self, key: str) -> bool:
        return bool(await self._ask(lambda: self.inner.exists(key), key))

    async def set(self, key: str, value: Any) -> None:
        system, folder = self.inner.fs, f"{self.inner.path}/{key}".rpartition("/")[0]
        if hasattr(system, "sync_fs"):  # Not an object store, so it may have real folders.
            await self._ask(lambda: system._makedirs(folder, exist_ok=True), key, "write")
        await self._ask(lambda: self.inner.set(key, value), key, "write")

    async def delete(self, key: str) -> None:
        raise NotImplementedError("streamhs deletes remote files only through storage.objects")

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self._listed(self.inner.list_prefix, prefix)

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self._listed(self.inner.list_dir, prefix)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def _listed(self, lister: Callable[[str], Any], prefix: str) -> AsyncIterator[str]:
        async def gather() -> Any:
            return [key async for key in lister(prefix)]

        for key in await self._ask(gather, prefix):
            yield key

    async def _ask(self, call: Callable[[], Awaitable[T]], key: str, action: str = "read") -> T:
        return await ask_async(call, f"{self._name}/{key}".rstrip("/"), action)


def through_remote_store(node: Any) -> Any:
    """A group or array that the user opened, with a RemoteStore in place of any remote store."""
    store = node.store
    if isinstance(store, LocalStore | MemoryStore | ZipStore | RemoteStore):
        return node
    is_fsspec = isinstance(store, FsspecStore)
    name = store.fs.unstrip_protocol(store.path) if is_fsspec else f"zarr://{type(store).__name__}"
    place = StorePath(RemoteStore(store, name), node.path)
    if isinstance(node, zarr.Group):
        return zarr.Group(replace(node._async_group, store_path=place))
    return zarr.Array(zarr.AsyncArray(node.metadata, place))
