"""Stores, tables and models: a failure of the server is named for what it is."""

import socket
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import streamhs
from streamhs.storage.failures import Failure, classify

NAMES = ["s.zarr", "t.csv", "t.parquet", "m.json"]


@pytest.fixture
def inputs(tmp_path, table, classifier):
    """Writes an input of each kind to `tmp_path`, and gives a function that uses one."""
    X, y = table
    frame = pa.table({f"x{j}": X[:, j] for j in range(X.shape[1])} | {"label": y})
    pyarrow.csv.write_csv(frame, tmp_path / "t.csv")
    pyarrow.parquet.write_table(frame, tmp_path / "t.parquet")
    streamhs.ingest(tmp_path / "t.csv", tmp_path / "s.zarr")
    classifier.save(tmp_path / "m.json")

    def use(url):
        is_model = url.endswith(".json")
        predicted = streamhs.load(url).predict(X) if is_model else classifier.predict(url)
        np.testing.assert_array_equal(predicted, classifier.predict(X))

    return use


def refused(use, url, message):
    with pytest.raises(streamhs.StorageError, match=message) as failure:
        use(url)
    assert not isinstance(failure.value, streamhs.DamageError)


def content_of(name):
    return f"{name}/X/c/0/0" if name.endswith(".zarr") else name


@pytest.mark.parametrize("name", NAMES)
def test_on_s3(name, inputs, bucket, server, tmp_path):
    url = f"{bucket}/{name}"
    refused(inputs, url, "does not exist|no such model")
    fsspec.filesystem("s3").put(str(tmp_path / name), url, recursive=True)
    for step in ("/", f"GET /{content_of(name)}?"):  # From the start, and once the reading begins.
        for code, message in [
            ("403 AccessDenied", "access is denied"),
            ("400 ExpiredToken", "access is denied"),
            ("503 SlowDown", "unreachable or unavailable.*503"),
        ]:
            server.app.fail(step, 1000, code)
            refused(inputs, url, message)
        server.app.fail(step, 3)
        inputs(url)
        assert server.app.failed == 3


@pytest.mark.parametrize("name", NAMES)
def test_on_the_web(name, inputs, site):
    url, content = f"{site.url}/{name}", content_of(name)
    refused(inputs, f"{site.url}/other-{name}", "does not exist|no such model")
    for status, message in [(401, "denied"), (403, "denied"), (503, "unavailable.*503")]:
        site.fault = lambda request, status=status: request.path.endswith(content) and status
        refused(inputs, url, message)
    busy = [503, 429, 502, 500]
    site.fault = lambda request: request.path.endswith(content) and busy and busy.pop()
    inputs(url)
    assert not busy
    site.stop()
    refused(inputs, url, "unreachable")


@pytest.mark.parametrize("name", NAMES)
def test_a_driver_with_errors_of_its_own(name, inputs, no_pauses, tmp_path, monkeypatch):
    class HttpError(Exception):
        code = None

    url, left = f"memory://{uuid.uuid4().hex}/{name}", [2]
    fsspec.filesystem("memory").put(str(tmp_path / name), url, recursive=True)

    def faltering(method):
        def call(self, path, *arguments, **options):
            if path.endswith(content_of(name)) and left[0]:
                left[0] -= 1
                raise HttpError("Backend Error")
            return method(self, path, *arguments, **options)

        return call

    for method in ("cat_file", "_open"):
        monkeypatch.setattr(MemoryFileSystem, method, faltering(getattr(MemoryFileSystem, method)))
    inputs(url)
    assert left == [0]
    left[0] = 1000
    refused(inputs, url, "unavailable.*Backend Error")
    HttpError.code = 401
    refused(inputs, url, "denied.*401")


def test_an_array_that_the_user_opened(inputs, classifier, table, bucket, server, tmp_path):
    fsspec.filesystem("s3").put(str(tmp_path / "s.zarr"), f"{bucket}/s.zarr", recursive=True)
    group = zarr.open_group(f"{bucket}/s.zarr", mode="r")
    for node in (group, group["X"]):
        server.app.fail("GET X/c/0/0", 3)
        np.testing.assert_array_equal(classifier.predict(node), classifier.predict(table[0]))
        server.app.fail("GET X/c/0/0", 1000, "403 AccessDenied")
        refused(classifier.predict, node, "X/c/0/0: cannot read it: access is denied")


def test_a_shard_that_is_refused_part_way(classifier, table, foreign_store, site):
    foreign_store(*table, chunks=(100, 5), shards=(600, 5))
    site.fault = lambda request: (
        "/X/c/" in request.path
        and request.command == "GET"
        and (request.headers["Range"] or "bytes=0-").startswith("bytes=0-")
        and 403
    )
    refused(classifier.predict, f"{site.url}/foreign.zarr", "denied")


@pytest.mark.parametrize("pattern", ["parts", "parts/*/*.parquet", "parts/**/*.parquet"])
def test_a_folder_that_cannot_be_listed_is_not_left_out(pattern, inputs, bucket, server, tmp_path):
    for part in "ab":
        fsspec.filesystem("s3").put_file(tmp_path / "t.parquet", f"{bucket}/parts/{part}/t.parquet")
    streamhs.ingest(f"{bucket}/{pattern}", tmp_path / "all.zarr")
    assert zarr.open_array(tmp_path / "all.zarr/y", mode="r").shape == (1200,)
    server.app.fail("list-type" + " parts%2Fb" * ("*" in pattern), 1000, "403 AccessDenied")
    refused(inputs, f"{bucket}/{pattern}", "denied")


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError("Forbidden: b/k"), Failure.DENIED),
        (type("NoCredentialsError", (Exception,), {})(), Failure.DENIED),
        (type("ResourceNotFound", (Exception,), {"status_code": 404})(), Failure.MISSING),
        (caused(FileNotFoundError(), KeyError()), Failure.MISSING),
        (caused(FileNotFoundError(), ConnectionRefusedError()), Failure.UNREACHABLE),
        (caused(FileNotFoundError(), socket.gaierror()), Failure.UNREACHABLE),
        (TimeoutError(), Failure.UNREACHABLE),
        (type("HttpError", (Exception,), {"code": 412})(), Failure.OTHER),
        (ValueError("Bad Request"), Failure.OTHER),
    ],
    ids=repr,
)
def test_the_errors_of_other_drivers(error, kind):
    assert classify(error) is kind
