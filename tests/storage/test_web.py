"""Web servers that offer less than an object store does."""

import gzip
import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import zarr
from numcodecs import Blosc

import streamhs
from streamhs.inputs.opening import Request, opened
from streamhs.storage.drivers import filesystem
from streamhs.storage.reading import open_file

MEAGRE = [{"ranges": False}, {"lengths": False}, {"ranges": False, "lengths": False}]


def backdate(folder):
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - 60,) * 2)


def negate(store):
    X = zarr.open_array(store / "X")
    X[...] = -X[...]


@pytest.fixture
def store(table, foreign_store):
    path = foreign_store(*table, chunks=(300, 5), compressors=None)
    backdate(path)
    return path


@pytest.mark.parametrize("version", ["etag", "date", "now", None])
def test_a_checkpoint_is_for_the_data_that_it_saw(version, site, store, tmp_path):
    def fit():
        classifier = streamhs.HalfspaceClassifier("convex", checkpoint=tmp_path / "checkpoint")
        return classifier.fit(f"{site.url}/{store.name}")

    site.version = version
    assert fit().n_passes_ > 0
    assert fit().n_passes_ == 0
    negate(store)
    with pytest.raises(streamhs.InputError, match="checkpoint for other data"):
        fit()


@pytest.mark.parametrize("version", ["etag", "date", None])
def test_a_change_right_after_the_last_write_is_noticed(version, site, our_store):
    site.version, store = version, our_store()
    with opened(Request(f"{site.url}/{store.name}"), 10**8) as dataset:
        dataset.features.check_unchanged()
        negate(store)
        with pytest.raises(streamhs.DamageError, match="changed while"):
            dataset.features.check_unchanged()


@pytest.mark.parametrize("offers", MEAGRE, ids=str)
@pytest.mark.parametrize(
    "layout", [{"zarr_format": 2, "compressors": Blosc()}, {"shards": (300, 5)}], ids=["v2", "v3"]
)
def test_stores_need_no_ranges_or_lengths(offers, layout, site, table, foreign_store):
    vars(site).update(offers)
    foreign_store(*table, chunks=(100, 5), **layout)
    with opened(Request(f"{site.url}/foreign.zarr"), 10**8) as dataset:
        np.testing.assert_array_equal(dataset.features.read(150, 450, True), table[0][150:450])


@pytest.fixture(scope="module")
def frame():
    """Over 2 MiB in any format."""
    X = np.random.default_rng(0).normal(size=(60_000, 5))
    return pa.table({f"x{j}": X[:, j] for j in range(5)} | {"label": (X[:, 0] > 0).astype("i1")})


def first_column(url, tmp_path):
    streamhs.ingest(url, tmp_path / "out.zarr", dtype="float64", overwrite=True)
    return zarr.open_array(tmp_path / "out.zarr/X", mode="r")[:, 0]


@pytest.mark.parametrize("offers", MEAGRE, ids=str)
def test_text_needs_no_ranges_or_lengths(offers, site, frame, tmp_path):
    vars(site).update(offers)
    pyarrow.csv.write_csv(frame, tmp_path / "t.csv")
    (tmp_path / "t.gz").write_bytes(gzip.compress((tmp_path / "t.csv").read_bytes(), 1))
    for name in ("t.csv", "t.gz"):
        np.testing.assert_array_equal(first_column(f"{site.url}/{name}", tmp_path), frame["x0"])


@pytest.mark.parametrize(
    ("offer", "cause"), [("ranges", "ignores Range requests"), ("lengths", "not tell its length")]
)
def test_parquet_says_what_the_server_lacks(offer, cause, site, frame, tmp_path):
    pyarrow.parquet.write_table(frame, tmp_path / "t.parquet")
    np.testing.assert_array_equal(first_column(f"{site.url}/t.parquet", tmp_path), frame["x0"])
    setattr(site, offer, False)
    with pytest.raises(streamhs.StorageError, match=f"{cause}.*Download"):
        first_column(f"{site.url}/t.parquet", tmp_path)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on_where_it_stopped(ranges, site, tmp_path):
    content, cuts = np.random.default_rng(0).bytes(3 * 2**20), [100_000, 200_000]
    (tmp_path / "file").write_bytes(content)
    url = f"{site.url}/file"
    site.ranges = ranges
    with open_file(*filesystem(url), url) as file:
        site.sent = lambda body: body[: cuts.pop()] if cuts else body
        assert file.read() == content
    assert not cuts


def test_a_file_that_changes_while_it_is_read(site, tmp_path):
    (tmp_path / "file").write_bytes(b"a" * 2**20)
    url = f"{site.url}/file"
    with (
        pytest.raises(streamhs.DamageError, match="file changed while"),
        open_file(*filesystem(url), url) as file,
    ):
        file.read(10)
        (tmp_path / "file").write_bytes(b"b" * 2**20)


@pytest.mark.parametrize("name", ["t.csv", "t.csv?download=1"])
@pytest.mark.parametrize("status_if_absent", [404, 403])
def test_a_file_on_a_server_that_refuses_the_rest(name, status_if_absent, site, tmp_path):
    (tmp_path / "t.csv").write_text("a,label\n1,0\n2,1\n")
    site.status_if_absent = status_if_absent
    site.fault = lambda request: request.command == "HEAD" and 405
    assert first_column(f"{site.url}/{name}", tmp_path).tolist() == [1, 2]


@pytest.mark.parametrize("zarr_format", [None, 2])
def test_a_store_on_a_server_that_refuses_absent_names(
    zarr_format, site, table, our_store, foreign_store, rows_of
):
    store = foreign_store(*table, zarr_format=2) if zarr_format else our_store()
    backdate(store)
    site.status_if_absent = 403
    np.testing.assert_array_equal(rows_of(f"{site.url}/{store.name}")[0], rows_of(store)[0])
    next(path for path in (store / "X").rglob("0*") if path.is_file()).unlink()
    with pytest.raises(streamhs.StorageError, match="access is denied"):
        rows_of(f"{site.url}/{store.name}")


def test_a_proxy_from_the_environment_is_used(site, free_port, monkeypatch, tmp_path):
    """Nothing listens at the URL's own port, so only the proxy can answer."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", site.url)
    (tmp_path / "t.csv").write_text("a,label\n1,0\n2,1\n")
    streamhs.ingest(f"http://127.0.0.1:{free_port}/t.csv", tmp_path / "t.zarr")
    assert zarr.open_array(tmp_path / "t.zarr/X", mode="r").shape == (2, 1)


def test_a_web_server_is_not_written_to(site, classifier):
    with pytest.raises(streamhs.StorageError, match="only read"):
        classifier.save(f"{site.url}/m.json")
    assert not site.requests
