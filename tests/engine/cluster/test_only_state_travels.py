"""What grows with the rows or the chunks is left to the workers, and no result changes."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import zarr
from sparse_rows import documents, write_store

import streamhs
from streamhs.data import sparse_reader, splitting
from streamhs.data.zarr import inventory
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.diagnostics import audit
from streamhs.engine.cluster.scheduler import Cluster
from streamhs.engine.open_passes import open_passes
from streamhs.inputs.request import Request

pytestmark = pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")


def opened(store):
    with open_passes(Request(store), "32MB", 1) as passes:
        return passes


@pytest.fixture
def many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "SHARED_LISTING_FROM", 100)
    group = zarr.create_group(tmp_path / "rows.zarr", zarr_format=2)
    group.create_array("X", data=np.ones((123, 2)), chunks=(1, 1))
    group.create_array("y", data=np.arange(123) % 2)
    (tmp_path / "rows.zarr/X/17.1").unlink()
    return tmp_path / "rows.zarr"


def test_workers_list_the_chunks_and_see_a_change(many_chunks, two_workers, monkeypatch):
    expected, stat, looked_at = opened(many_chunks).dataset.features._snapshot, inventory._stat, []
    monkeypatch.setattr(inventory, "_stat", lambda path: looked_at.append(path) or stat(path))
    with two_workers.as_current():
        with pytest.warns(streamhs.StreamhsWarning, match="1 of 246 chunks"):
            assert opened(many_chunks).dataset.features._snapshot == expected
        with pytest.raises(streamhs.DamageError), open_passes(Request(many_chunks), "32MB", 1):
            (many_chunks / "X/101.0").unlink()
    assert len(looked_at) < 20


def test_the_client_lists_what_workers_cannot_find(many_chunks, two_workers, monkeypatch):
    expected, list_part = opened(many_chunks).dataset.features._snapshot, inventory._list_part
    monkeypatch.setattr(inventory, "_list_part", lambda _, *rest: list_part("/no/store", *rest))
    with two_workers.as_current():
        assert opened(many_chunks).dataset.features._snapshot == expected


@pytest.mark.parametrize("n_rows", [1, 10, 1234, 10_234])
def test_the_parts_of_a_listing_hold_each_chunk_once(n_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "_stat", lambda path: inventory.Stored(0, path))
    chunks = inventory.Inventory(zarr.create(n_rows, chunks=1, store=tmp_path), str(tmp_path))
    expected = list(chunks)
    monkeypatch.setattr(inventory, "SHARED_LISTING_FROM", 1)
    monkeypatch.setattr(inventory, "from_workers", lambda function, parts: [*map(function, parts)])
    monkeypatch.delattr(inventory.Inventory, "_lister")
    assert list(chunks) == expected


def test_a_bucket_is_listed_by_prefix(bucket, monkeypatch):
    array = zarr.create_array(url := f"{bucket}/X", data=np.ones((21, 1)), chunks=(1, 1))
    expected = ZarrReader(array, url)._snapshot
    monkeypatch.setattr(inventory, "SHARED_LISTING_FROM", 1)
    monkeypatch.setattr(inventory, "from_workers", lambda function, parts: [*map(function, parts)])
    monkeypatch.delattr(inventory.Inventory, "_lister")
    assert ZarrReader(array, url)._snapshot == expected


def test_workers_cut_sparse_rows_into_spans(tmp_path, two_workers, monkeypatch):
    write_store(store := tmp_path / "rows.zarr", *documents(2500, 8192)[:2])
    monkeypatch.setattr(sparse_reader, "STRETCH_ROWS", 1000)
    expected = opened(store).plan
    assert expected.bounds.tolist() == [0, 1000, 2000, 2500]
    monkeypatch.delattr(sparse_reader.CsrReader, "_scan")
    with two_workers.as_current():
        assert opened(store).plan.bounds.tolist() == expected.bounds.tolist()


def test_a_whole_audit_brings_back_no_features(tmp_path, two_workers, monkeypatch):
    streamhs.generate(store := tmp_path / "rows.zarr", 20_000, 32, memory="32MB")
    clf = streamhs.HalfspaceClassifier("convex", memory="32MB").fit(store)
    expected, reduce, results = streamhs.audit(clf, store, top=None), Cluster.reduce, []

    def watched(*arguments):
        results.append(reduce(*arguments))
        return results[-1]

    monkeypatch.setattr(Cluster, "reduce", watched)
    with two_workers.as_current():
        found = streamhs.audit(clf, store, top=None)
    assert {type(part) for part in results[-1]} == {audit.Examined} and expected.listed > 100
    for field in dataclasses.fields(found):
        np.testing.assert_equal(getattr(found, field.name), getattr(expected, field.name))


def test_workers_read_groups_and_times(tmp_path, two_workers, monkeypatch):
    X, y, _ = streamhs.Oracle(40).sample(n := 40_000)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, user=np.arange(n) // 50, day=np.arange(n))
    table.to_parquet(tmp_path / "rows.parquet")
    roles = {"label": "y", "group": "user", "time": "day", "memory": "32MB"}
    streamhs.ingest(tmp_path / "rows.parquet", store := tmp_path / "rows.zarr", **roles)
    clf = streamhs.HalfspaceClassifier(memory="32MB")
    expected = clf.fit(store).coef_, clf.validation_
    monkeypatch.delattr(splitting, "group_keys")
    with two_workers.as_current():
        np.testing.assert_equal((clf.fit(store).coef_, clf.validation_), expected)
