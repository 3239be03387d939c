import os
import shutil
from contextlib import contextmanager

import numcodecs
import numpy as np
import pytest
import zarr
from sklearn.base import clone
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec

import streamhs
from streamhs.inputs.opening import Request
from streamhs.support.events import watched_by
from streamhs.workflows.describe import describe
from streamhs.workflows.prediction_table import predict_to_file


def flip_bit(path, offset=1000, bit=0):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1 << bit
    path.write_bytes(content)


def truncate(path):
    os.truncate(path, path.stat().st_size - 40)


def fit(store, solver="convex", **options):
    return streamhs.HalfspaceClassifier(solver, memory="32MB", **options).fit(store)


def check(store):
    return describe(Request(store), True, "32MB", 2)


@pytest.mark.parametrize("compression", ["none", "zstd", "blosc"])
@pytest.mark.parametrize("key", ["X/c/2/0", "y/c/3"])
@pytest.mark.parametrize("harm", [flip_bit, truncate, os.remove])
def test_damage_to_our_store_stops_the_run_with_the_key(harm, key, compression, our_store):
    store = our_store(compression=compression)
    harm(store / key)
    for run in (fit, check):
        with pytest.raises(streamhs.DamageError, match=f"ours.zarr/{key} "):
            run(store)


@pytest.mark.parametrize("solver", ["auto", "opgd", "convex"])
@pytest.mark.parametrize("value", [np.nan, 3e38, 1e20])
def test_a_wild_value_from_damage_is_blamed_on_the_chunk(value, solver, tmp_path):
    """The pilot meets it before any checksum is verified, far into a chunk of many spans."""
    streamhs.generate(tmp_path / "s.zarr", 80_000, 16)
    chunk = np.memmap(tmp_path / "s.zarr/X/c/0/0", "f4", "r+", shape=(80_000, 16))
    chunk[70_000:71_000, 3] = value
    chunk.flush()
    with pytest.raises(streamhs.DamageError, match="X/c/0/0 fails its checksum"):
        fit(tmp_path / "s.zarr", solver)


def test_each_chunk_is_verified_once_per_run(our_store, monkeypatch):
    from streamhs.data.zarr.raw_chunks import RawChunks

    store, verified, verify = our_store(), [], RawChunks._verify

    def spy(self, file, path, whole):
        verified.append(path)
        verify(self, file, path, whole)

    monkeypatch.setattr(RawChunks, "_verify", spy)
    assert fit(store, "opgd").n_passes_ > 3
    features = sorted(path for path in verified if "/X/" in path)
    assert features == [f"{store}/X/c/{i}/0" for i in range(4)]


def test_damaged_row_numbers_do_not_reach_predictions(tmp_path):
    (tmp_path / "t.csv").write_text("a,label\n,0\n" + "1,0\n2,1\n" * 200)
    streamhs.ingest(tmp_path / "t.csv", tmp_path / "t.zarr", missing="drop")
    model = fit(tmp_path / "t.zarr")._model
    flip_bit(tmp_path / "t.zarr/row/c/0")
    with pytest.raises(streamhs.DamageError, match="row/c/0 fails"):
        predict_to_file(model, Request(tmp_path / "t.zarr"), tmp_path / "p.csv", "32MB", 1)


INDEX_FIRST = ShardingCodec(
    chunk_shape=(100, 5),
    codecs=[BytesCodec(endian="little"), BloscCodec(clevel=0)],
    index_location="start",
)


@pytest.mark.parametrize(
    "layout",
    [
        {"compressors": None},
        {},
        {"compressors": GzipCodec()},
        {"compressors": BloscCodec(clevel=0)},
        {"zarr_format": 2, "compressors": numcodecs.Blosc(clevel=0)},
        {"zarr_format": 2, "compressors": numcodecs.BZ2()},
        {"zarr_format": 2, "compressors": numcodecs.LZ4()},
        {"chunks": (100, 5), "shards": (200, 5)},
        {"serializer": INDEX_FIRST, "compressors": None},
    ],
    ids=["raw", "zstd", "gzip", "blosc", "blosc v2", "bz2", "lz4", "shard", "shard, index first"],
)
def test_a_truncated_foreign_chunk_is_named(layout, table, foreign_store):
    store = foreign_store(*table, **{"chunks": (200, 5)} | layout)
    key = "X/1.0" if "zarr_format" in layout else "X/c/1/0"
    truncate(store / key)
    with pytest.raises(streamhs.DamageError, match=f"foreign.zarr/{key} "):
        check(store)


@pytest.mark.parametrize("layout", [{"compressors": None}, {}, {"shards": (300, 5)}], ids=str)
def test_absent_foreign_chunks_are_counted_and_read_as_the_fill(
    layout, table, foreign_store, rows_of
):
    X = table[0].copy()
    X[100:200] = X[500:] = 7
    store = foreign_store(X, table[1], chunks=(100, 5), fill_value=7, **layout)
    with pytest.warns(streamhs.StreamhsWarning, match=r"X: 2 of 6 chunks .* fill value 7"):
        np.testing.assert_array_equal(rows_of(store)[0], X)


def test_a_newer_format_is_refused(our_store):
    store = our_store()
    zarr.open_group(store).attrs["format_version"] = 4
    with pytest.raises(streamhs.InputError, match=r"format version 4.*Upgrade"):
        check(store)


def rewrite_a_chunk(store):
    zarr.open_array(store / "X")[9000] = 1


def flip_labels(store):
    zarr.open_array(store / "y")[:100] *= -1


def replace_whole(store):
    streamhs.generate(store, 30_000, 16, seed=1, memory="32MB", overwrite=True)


@pytest.mark.parametrize("change", [rewrite_a_chunk, flip_labels, replace_whole, shutil.rmtree])
@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_store_that_changes_during_a_fit_is_an_error(change, compression, our_store):
    store = our_store(compression=compression)

    @contextmanager
    def change_before_pass_two(title, _):
        if title.startswith("Pass 2"):
            change(store)
        yield lambda _: None

    with (
        watched_by(change_before_pass_two),
        pytest.raises(streamhs.DamageError, match="changed while it was being read"),
    ):
        fit(store, "opgd")


@pytest.fixture
def small_chunks(tmp_path):
    """A store whose chunks are read many at a time, and its rows."""
    X, y, _ = streamhs.Oracle(16).sample(70_000)
    group = zarr.create_group(tmp_path / "petit é.zarr")
    group.create_array("X", data=X, chunks=(1001, 16), compressors=[Crc32cCodec()])
    group.create_array("y", data=y)
    return tmp_path / "petit é.zarr", X, y


def test_small_chunks_give_the_model_of_the_same_rows_in_memory(small_chunks):
    store, X, y = small_chunks
    stored = streamhs.HalfspaceClassifier("convex", memory="150MB").fit(store)
    np.testing.assert_allclose(stored.decision_function(store), stored.decision_function(X), 1e-5)
    np.testing.assert_allclose(stored.coef_, clone(stored).fit(X, y).coef_, rtol=1e-3)


@pytest.mark.parametrize("harm", [flip_bit, truncate, lambda path: os.truncate(path, 64_069)])
def test_damage_among_small_chunks_is_blamed_on_the_right_one(harm, small_chunks):
    harm(small_chunks[0] / "X/c/21/0")
    with pytest.raises(streamhs.DamageError, match="X/c/21/0 "):
        check(small_chunks[0])
