"""One writer at a time, and no lock that outlives its writer for long."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import zarr

import streamhs
from streamhs.storage import locks
from streamhs.storage.transactions import transaction


@pytest.fixture(params=["s3", "disk"])
def store(request, tmp_path):
    return f"{request.getfixturevalue('bucket') if request.param == 's3' else tmp_path}/s.zarr"


def in_another_thread(call, *arguments, **options):
    with ThreadPoolExecutor(1) as other:
        return other.submit(call, *arguments, **options).result()


def take(store):
    with transaction(store, overwrite=True):
        pass


def test_a_second_writer_is_refused(store, tmp_path):
    (tmp_path / "t.csv").write_text("a,label\n1,0\n2,1\n")
    streamhs.ingest(tmp_path / "t.csv", store)
    with transaction(store, overwrite=True):
        for mode in ("append", "overwrite"):
            with pytest.raises(streamhs.StorageError, match="being written by another run"):
                in_another_thread(streamhs.ingest, tmp_path / "t.csv", store, **{mode: True})
    in_another_thread(take, store)


def test_writers_that_start_together_never_overlap(store):
    start, inside, most_inside = threading.Barrier(4), [], []

    def write(_):
        start.wait()
        with suppress(streamhs.StorageError), transaction(store, overwrite=True):
            inside.append(1)
            time.sleep(0.05)
            most_inside.append(len(inside))
            inside.pop()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    assert set(most_inside) == {1}


def test_a_claim_from_another_machine_counts_until_it_expires(tmp_path):
    claim = tmp_path / ".s.zarr.lock" / "elsewhere-1-0"
    claim.parent.mkdir()
    claim.touch()
    with pytest.raises(streamhs.StorageError, match="expires within 60 s"):
        take(tmp_path / "s.zarr")
    os.utime(claim, (time.time() - 61,) * 2)
    take(tmp_path / "s.zarr")
    assert not list(tmp_path.iterdir())


def test_a_claim_counts_while_its_heartbeat_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.01)
    with transaction(tmp_path / "s.zarr", overwrite=True):
        claim, heartbeat = sorted((tmp_path / ".s.zarr.lock").iterdir())
        for file in (claim, heartbeat):
            os.utime(file, (0, 0))
        while not heartbeat.stat().st_mtime:
            time.sleep(0.01)
        with pytest.raises(streamhs.StorageError, match="being written by another run"):
            take(tmp_path / "s.zarr")


def test_a_rewrite_holds_the_lock_while_it_reads(tmp_path, monkeypatch):
    store, more, refusals = tmp_path / "s.zarr", tmp_path / "more.zarr", []
    for draw, path in enumerate((store, more)):
        streamhs.generate(path, 10, 2, draw=draw)
    open_group = zarr.open

    def append_first(*arguments, **options):
        monkeypatch.undo()
        with pytest.raises(streamhs.StorageError, match="being written") as refusal:
            streamhs.ingest(more, store, append=True)
        refusals.append(refusal)
        return open_group(*arguments, **options)

    monkeypatch.setattr(zarr, "open", append_first)
    streamhs.ingest(store, store, overwrite=True)
    assert refusals
