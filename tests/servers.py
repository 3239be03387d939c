"""An S3 server and a web server on loopback, which misbehave when told to."""

import hashlib
import http.server
import logging
import os
import re
import socket
import threading
import uuid
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import fsspec
import pytest

from streamhs.storage import failures

KEY, SECRET = "dummy-access-key", "dummy-secret-key"


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(failures, "RETRY_PAUSES", (0, 0, 0))


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class FlakyS3:
    """moto, which fails or delays the requests that it is told to."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._moto = DomainDispatcherApplication(create_backend_app)
        self.reset()

    def reset(self):
        self.conditions = "honoured"  # Or "ignored", or "refused".
        self.fail("", 0)
        self.delay("", None)

    def fail(self, request, times, code="503 SlowDown", after_applying=False):
        self._request, self._times, self._code, self.failed = request, times, code, 0
        self._applies = after_applying

    def delay(self, request, meanwhile):
        """Calls `meanwhile` between the arrival of the first such request and its effect."""
        self._delayed, self._meanwhile = request, meanwhile

    def __call__(self, environ, respond):
        request = "{REQUEST_METHOD} {PATH_INFO}?{QUERY_STRING} ".format(**environ)
        request += f"{environ.get('HTTP_RANGE')} from:{environ.get('HTTP_X_AMZ_COPY_SOURCE')}"
        if self._meanwhile and all(part in request for part in self._delayed.split()):
            meanwhile, self._meanwhile = self._meanwhile, None
            meanwhile()
        if self.failed < self._times and all(part in request for part in self._request.split()):
            self.failed += 1
            if self._applies:
                list(self._moto(environ, lambda *_: None))
            return _error(self._code)(environ, respond)
        if code := self._objection(environ):
            return _error(code)(environ, respond)
        return self._moto(environ, respond)

    def _objection(self, environ):
        """S3 checks the conditions of a copy too, and moto does not."""
        from werkzeug.test import Client

        if environ["REQUEST_METHOD"] not in ("PUT", "DELETE"):
            return None
        tag, absent = (environ.pop(f"HTTP_IF_{name}", None) for name in ("MATCH", "NONE_MATCH"))
        if not (tag or absent) or self.conditions == "ignored":
            return None
        if self.conditions == "refused":
            return "501 NotImplemented"
        headers = {"Authorization": environ["HTTP_AUTHORIZATION"], "Host": environ["HTTP_HOST"]}
        now = Client(self._moto).head(environ["RAW_URI"], headers=headers).headers.get("ETag")
        return None if now == tag else "412 PreconditionFailed"


def _error(code):
    from werkzeug import Response

    body = f"<Error><Code>{code[4:]}</Code><Message>No</Message></Error>"
    return Response(body, code, mimetype="application/xml")


@pytest.fixture(scope="session")
def server():
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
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
    server.app.reset()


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
        file = site.folder / unquote(urlsplit(self.path).path).lstrip("/")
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
