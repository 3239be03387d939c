"""fsspec's HTTP driver, corrected for what real servers do.

The original calls every failure a missing file, returns a whole file where a server ignores
`Range`, and needs a length that servers do not always send.
"""

import asyncio
import weakref
from contextlib import suppress
from typing import Any

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from streamhs.support.sizes import MIB

# aiohttp's default limits a whole reply to five minutes, and a large file takes longer.
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=300)
_VERSION_HEADERS = ("ETag", "Content-MD5", "Digest", "Last-Modified")


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        # aiohttp reads HTTP_PROXY and NO_PROXY only when told to.
        options["client_kwargs"] = {"trust_env": True} | (options.get("client_kwargs") or {})
        super().__init__(*arguments, **options)
        self._hosts_without_dates: set[str] = set()

    async def set_session(self) -> Any:
        is_new, session = self._session is None, await super().set_session()
        if is_new and self.asynchronous:  # fsspec leaves it open, and aiohttp complains at exit.
            weakref.finalize(self, self.close_session, None, session)
        return session

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        headers, host = await self._headers(url), self.encode_url(url).authority
        # Dates count whole seconds, so a second write within this second would not show.
        if _was_just_modified(headers) and host not in self._hosts_without_dates:
            await asyncio.sleep(1)
            headers = await self._headers(url)
        info = {name: headers[name] for name in _VERSION_HEADERS if headers.get(name)}
        if _was_just_modified(headers):  # The server gives the time of the reply, not the file's.
            self._hosts_without_dates.add(host)
            del info["Last-Modified"]
        is_encoded = headers.get("Content-Encoding", "identity") != "identity"
        length = None if is_encoded else headers.get("Content-Length")
        return info | {
            "name": url,
            "type": "file",
            "size": None if length is None else int(length),
            "mimetype": headers.get("Content-Type", "").partition(";")[0],
        }

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        """Bytes start to end. A negative start, with no end, counts from the end of the file."""
        if start is not None and start == end:
            return b""
        start = start or 0
        # Not every server that serves ranges can count from the end.
        if start < 0 and (size := (await self._info(url))["size"]) is not None:
            start = max(size + start, 0)
        wanted = f"{start}" if start < 0 else f"{start}-{'' if end is None else end - 1}"
        async with await self.request("GET", url, None if wanted == "0-" else wanted) as reply:
            if reply.status == 416:  # The range begins after the end of the file.
                return b""
            if reply.status == 206 or wanted == "0-":
                return bytes(await reply.read())
            return await _part_of_whole(reply, start, end)

    async def request(self, method: str, url: str, byte_range: str | None) -> Any:
        """A reply whose body is yet to be read. Lengths and ranges count the stored bytes."""
        headers = self.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        options = {"timeout": TIMEOUT} | self.kwargs | {"headers": headers}
        reply = await (await self.set_session()).request(method, self.encode_url(url), **options)
        if reply.status >= 400 and reply.status != 416:
            reply.close()
            self._raise_not_found_for_status(reply, url)
        return reply

    async def _headers(self, url: str) -> Any:
        # Some servers refuse HEAD, or leave the length out of it.
        with suppress(aiohttp.ClientResponseError, FileNotFoundError):
            async with await self.request("HEAD", url, None) as reply:
                if "Content-Length" in reply.headers:
                    return reply.headers
        async with await self.request("GET", url, None) as reply:
            return reply.headers

    def serves_ranges(self, url: str) -> bool:
        reply = sync(self.loop, self.request, "GET", url, "0-0")
        self.loop.call_soon_threadsafe(reply.close)
        return bool(reply.status == 206)


class Download:
    """A file read from its start in one reply, which is all that some servers offer."""

    def __init__(self, system: WebFileSystem, url: str) -> None:
        self._loop = system.loop
        self._reply = sync(self._loop, system.request, "GET", url, None)

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, and none only at the end."""
        return bytes(sync(self._loop, self._reply.content.read, size))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._reply.close)


async def _part_of_whole(reply: Any, start: int, end: int | None) -> bytes:
    """A range of a reply that holds the whole file, without holding all that comes before it."""
    kept, position = bytearray(), 0
    async for piece in reply.content.iter_chunked(MIB):
        kept += piece[max(start - position, 0) :]
        position += len(piece)
        if start < 0:
            del kept[:start]
        elif end is not None and position >= end:
            return bytes(kept[: end - start])
    return bytes(kept)


def _was_just_modified(headers: Any) -> bool:
    return "Last-Modified" in headers and headers["Last-Modified"] == headers.get("Date")
