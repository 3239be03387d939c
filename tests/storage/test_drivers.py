"""Drivers that take their host from the URL, cannot copy, or only start a copy."""

import threading
import time
from pathlib import Path

import fsspec
import pytest
import zarr
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_storage_options

import streamhs
from streamhs.storage.drafts import new_file
from streamhs.storage.drivers import Location


@pytest.fixture
def driver(tmp_path):
    """`hosted://NAME/…` is the folder NAME. As with SFTP, the driver's own paths lack the host."""

    class Hosted(DirFileSystem):
        protocol, async_impl, cachable = "hosted", False, False

        def __init__(self, host="default", **_):
            super().__init__(f"{tmp_path}/{host}", LocalFileSystem())

        @classmethod
        def _strip_protocol(cls, path):
            return infer_storage_options(path)["path"]

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"host": infer_storage_options(url).get("host", "default")}

        def _join(self, path):
            return f"{self.path}/{path.lstrip('/')}"

        def _relpath(self, path):
            return path.removeprefix(self.path)

    (tmp_path / "named/data").mkdir(parents=True)
    fsspec.register_implementation("hosted", Hosted, clobber=True)
    return Hosted


def cannot_copy(*_):
    raise NotImplementedError


@pytest.mark.parametrize("can_copy", [True, False])
def test_every_write_and_match_stays_on_the_named_host(can_copy, driver, tmp_path):
    if not can_copy:
        driver.cp_file = cannot_copy
    store = "hosted://named/data/s.zarr"
    for n_rows in (30, 20):
        streamhs.generate(store, n_rows, 2, overwrite=True)
    streamhs.generate(tmp_path / "new.zarr", 5, 2, draw=1)
    streamhs.ingest(tmp_path / "new.zarr", store, append=True)
    streamhs.ingest("hosted://named/data/*.zarr", tmp_path / "all.zarr")
    assert zarr.open_group(tmp_path / "all.zarr", mode="r")["X"].shape == (25, 2)
    assert not (tmp_path / "default").exists()
    assert [path.name for path in (tmp_path / "named/data").iterdir()] == ["s.zarr"]


def test_a_source_is_kept_until_its_copy_ends(driver, tmp_path):
    def start_copy(system, source, target):
        def copy():
            time.sleep(0.02)
            Path(system._join(target)).write_bytes(Path(system._join(source)).read_bytes())

        threading.Thread(target=copy).start()

    driver.cp_file = start_copy
    for content in (b"old", b"new"):
        with new_file("hosted://named/data/model.json") as file:
            file.write(content)
        assert (tmp_path / "named/data/model.json").read_bytes() == content


@pytest.mark.parametrize(
    ("url", "path", "beside"),
    [
        ("sftp://me@s.zarr:22/s.zarr", "/s.zarr", "sftp://me@s.zarr:22/.s.zarr.lock"),
        ("abfs://box@account.net/s.zarr", "box/s.zarr", "abfs://box@account.net/.s.zarr.lock"),
        ("C:/Users/me/s.zarr", "C:/Users/me/s.zarr", "C:/Users/me/.s.zarr.lock"),
    ],
)
def test_a_name_beside_a_store_keeps_its_host(url, path, beside):
    hidden = Location(None, path, url).hidden("lock")
    assert (hidden.url, hidden.path) == (beside, path.replace("s.zarr", ".s.zarr.lock"))


def test_a_pattern_does_not_pass_over_a_broken_store(tmp_path):
    for day in range(3):
        streamhs.generate(tmp_path / f"day-{day}.zarr", 10, 2, draw=day)
    (tmp_path / "day-1.zarr/zarr.json").unlink()
    with pytest.raises(streamhs.StorageError, match=r"day-1\.zarr has no zarr\.json"):
        streamhs.ingest(tmp_path / "day-*.zarr", tmp_path / "all.zarr")
