"""An S3 server and a web server on loopback, which misbehave when told to."""

import hashlib
import http.server
import os
import re
import threading
import uuid
from types import SimpleNamespace
from urllib.parse import unquote

import fsspec
import pytest

from streamhs.storage import failures

KEY, SECRET = "dummy-access-key", "dummy-secret-key"


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(failures, "RETRY_PAUSES", (0, 0, 0))


class FlakyS3:
    """moto, which fails the requests that it is told to."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._moto = DomainDispatcherApplication(create_backend_app)
        self.fail("", 0)

    def fail(self, request, times, code="503 SlowDown"):
        self._request, self._times, self._code, self.failed = request, times, code, 0

    def __call__(self, environ, respond):
        from werkzeug import Response

        request = "{REQUEST_METHOD} {PATH_INFO}?{QUERY_STRING} ".format(**environ)
        request += f"{environ.get('HTTP_RANGE')} from:{environ.get('HTTP_X_AMZ_COPY_SOURCE')}"
        if self.failed < self._times and all(part in request for part in self._request.split()):
            self.failed += 1
            body = f"<Error><Code>{self._code[4:]}</Code><Message>No</Message></Error>"
            return Response(body, self._code, mimetype="application/xml")(environ, respond)
        return self._moto(environ, respond)


@pytest.fixture(scope="session")
def server():
    from werkzeug.serving import make_server

    server = make_server("127.0.0.1", 0, FlakyS3(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


@pytest.fixture
def environment(server, no_pauses, monkeypatch):
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
    }
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    # Without the driver's retries, the failures that are counted are ours.
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    yield variables
    server.app.fail("", 0)


@pytest.fixture
def bucket(environment):
    name = uuid.uuid4().hex
    fsspec.filesystem("s3").mkdir(name)
    return f"s3://{name}"


def keys(bucket):
    found = fsspec.filesystem("s3", use_listings_cache=False).find(bucket)
    return {key.split("/")[1] for key in found}


class WebHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append(f"{self.command} {self.path}")
        file = site.folder / unquote(self.path).partition("?")[0].lstrip("/")
        if status := site.fault(self) or (not file.is_file() and site.status_if_absent):
            return self.send_error(status)
        whole = body = file.read_bytes()
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if is_partial := site.ranges and wanted:
            first, last = wanted.groups()
            body = whole[int(first) : int(last or len(whole)) + 1] if first else whole[-int(last) :]
        self.send_response_only(206 if is_partial else 200)
        self.send_header("Date", now := self.date_time_string())
        if site.lengths:
            self.send_header("Content-Length", len(body))
        if site.version == "etag":
            self.send_header("ETag", f'"{hashlib.sha256(whole).hexdigest()}"')
        elif site.version:
            written = self.date_time_string(file.stat().st_mtime)
            self.send_header("Last-Modified", now if site.version == "now" else written)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(site.sent(body))
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class WebServer(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients hang up once they have what they need."""


@pytest.fixture
def site(tmp_path, no_pauses):
    """Serves `tmp_path` without listings. Set its attributes to change how."""
    with WebServer(("127.0.0.1", 0), WebHandler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        web.site = SimpleNamespace(
            url=f"http://127.0.0.1:{web.server_port}",
            folder=tmp_path,
            ranges=True,
            lengths=True,
            version="etag",  # Or "date", "now" (the time of each reply) or None.
            status_if_absent=404,
            fault=lambda request: None,
            sent=lambda body: body,
            requests=[],
            stop=lambda: (web.shutdown(), web.server_close()),
        )
        yield web.site
        web.shutdown()
