"""One writer at a time, and no lock that outlives its writer for long."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from fsspec.implementations.local import LocalFileSystem

import streamhs
from streamhs.storage import locks
from streamhs.storage.locks import locked


@pytest.fixture(params=["s3", "disk"])
def store(request, tmp_path):
    return f"{request.getfixturevalue('bucket') if request.param == 's3' else tmp_path}/s.zarr"


def in_another_thread(call, *arguments, **options):
    with ThreadPoolExecutor(1) as other:
        return other.submit(call, *arguments, **options).result()


def take(store):
    with locked(store):
        pass


def test_a_second_writer_is_refused(store, tmp_path):
    (tmp_path / "t.csv").write_text("a,label\n1,0\n2,1\n")
    streamhs.ingest(tmp_path / "t.csv", store)
    with locked(store):
        for mode in ("append", "overwrite"):
            with pytest.raises(streamhs.StorageError, match="being written by another run"):
                in_another_thread(streamhs.ingest, tmp_path / "t.csv", store, **{mode: True})
    in_another_thread(take, store)


def test_writers_that_start_together_never_overlap(store):
    start, inside, most_inside = threading.Barrier(4), [], []

    def write(_):
        start.wait()
        with suppress(streamhs.StorageError), locked(store):
            inside.append(1)
            time.sleep(0.05)
            most_inside.append(len(inside))
            inside.pop()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    assert set(most_inside) == {1}


def test_a_rival_that_steps_back_and_tries_again_keeps_its_claim(tmp_path, monkeypatch):
    rival = tmp_path / ".s.zarr.lock" / "elsewhere-1-0"
    rival.parent.mkdir()
    rival.touch()
    modified = LocalFileSystem.modified

    def modified_between_its_attempts(system, path):
        rival.unlink()
        try:
            return modified(system, path)
        finally:
            rival.touch()

    monkeypatch.setattr(LocalFileSystem, "modified", modified_between_its_attempts)
    take(tmp_path / "s.zarr")
    assert rival.exists()


def test_a_claim_from_another_machine_counts_until_it_expires(tmp_path):
    claim = tmp_path / ".s.zarr.lock" / "elsewhere-1-0"
    claim.parent.mkdir()
    claim.touch()
    with pytest.raises(streamhs.StorageError, match="expires within 60 s"):
        take(tmp_path / "s.zarr")
    os.utime(claim, (time.time() - 61,) * 2)
    take(tmp_path / "s.zarr")
    assert not list(tmp_path.iterdir())


def test_a_claim_is_renewed_and_one_that_lapsed_stops_its_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.01)
    with locked(tmp_path / "s.zarr") as claim:
        (file,) = (tmp_path / ".s.zarr.lock").iterdir()
        os.utime(file, (0, 0))
        while not file.stat().st_mtime:
            time.sleep(0.01)
        claim.confirm()
        monkeypatch.setattr(locks, "EXPIRY_SECONDS", 0)
        with pytest.raises(streamhs.StorageError, match="lock expired"):
            claim.confirm()
