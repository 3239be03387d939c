"""A folder as an S3 bucket that can only be read.

moto would hold the stores in memory, and take more of the processor than the workers do.
"""

import re
from collections.abc import MutableSequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

PORT = 9000


def serve(folder: Path, address: str, sent: MutableSequence[int]) -> None:
    """Adds to `sent` the bytes of objects that each host gets, by the last part of its address."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    sizes = {str(path.relative_to(folder.parent)): path.stat().st_size for path in files}

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def handle(self) -> None:
            with suppress(ConnectionError):  # Workers are killed on purpose.
                super().handle()

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            name, query = unquote(url.path).strip("/"), dict(parse_qsl(url.query))
            if "list-type" in query:
                body = _listing(sizes, name, query.get("prefix", ""), "delimiter" in query)
                self._begin(200, len(body))
                self.wfile.write(body)
            elif name in sizes:
                self._send(name, sizes[name])
            else:
                self._begin(404 if "/" in name else 200, 0)

        do_HEAD = do_GET

        def _send(self, name: str, size: int) -> None:
            wanted = range(size)
            if part := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
                stop = int(part[2]) + 1 if part[2] else None
                wanted = wanted[int(part[1]) : stop] if part[1] else wanted[-int(part[2]) :]
            self._begin(206 if part else 200, len(wanted))
            if self.command == "GET" and wanted:
                sent[int(self.client_address[0].rpartition(".")[2])] += len(wanted)
                with (folder.parent / name).open("rb") as file:
                    self.connection.sendfile(file, wanted.start, len(wanted))

        def _begin(self, status: int, length: int) -> None:
            self.send_response_only(status)
            self.send_header("Content-Length", str(length))
            self.send_header("ETag", '"1"')
            self.end_headers()

    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer((address, PORT), Handler).serve_forever()


def _listing(sizes: dict[str, int], bucket: str, prefix: str, is_shallow: bool) -> bytes:
    entries = {}
    for name, size in sizes.items():
        if name.startswith(f"{bucket}/{prefix}"):
            key = name.removeprefix(f"{bucket}/")
            child, slash, _ = key.removeprefix(prefix).partition("/")
            if is_shallow and slash:
                entries[f"<CommonPrefixes><Prefix>{prefix}{child}/</Prefix></CommonPrefixes>"] = 1
            else:
                facts = f'<Key>{key}</Key><Size>{size}</Size><ETag>"1"</ETag>'
                entries[f"<Contents>{facts}</Contents>"] = 1
    count = f"<KeyCount>{len(entries)}</KeyCount>"
    return f"<ListBucketResult>{count}{''.join(entries)}</ListBucketResult>".encode()
