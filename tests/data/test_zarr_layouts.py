import shutil
import zipfile

import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

import streamhs
from streamhs.data.pipeline import LabelPipeline, Pipeline
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.inputs.opening import Request, opened
from streamhs.workflows.describe import describe

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(Zarr format 3|Zarr V3|sharding_indexed)"),
    pytest.mark.filterwarnings("ignore:.*chunks are not stored"),
]

DTYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
LABELS = [(0, 1), (-1.0, 1.0), (False, True), ("ham", "späm")]
V2_CODECS = [None, numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.BZ2()]
V3_CODECS = [None, [Crc32cCodec()], [BloscCodec()], [ZstdCodec(), Crc32cCodec()], [GzipCodec()]]


def write_any_layout(draw, group, name, values):
    least = [-(-n // 5) for n in values.shape]  # Each chunk costs zarr a millisecond.
    chunks = tuple(draw(st.integers(m, n + 3)) for m, n in zip(least, values.shape, strict=True))
    layout, dtype = {"chunks": chunks}, values.dtype
    is_numeric, is_big_endian = dtype.kind in "iuf", draw(st.booleans())
    if group.metadata.zarr_format == 2:
        layout["compressors"] = draw(st.sampled_from([None, *V2_CODECS]))
        layout["order"] = draw(st.sampled_from("CF"))
        dtype = dtype.newbyteorder(">") if is_numeric and is_big_endian else dtype
    else:
        layout["compressors"] = draw(st.sampled_from([None, *V3_CODECS]))
        if is_numeric and is_big_endian:
            layout["serializer"] = BytesCodec(endian="big")
        if dtype.kind != "T" and draw(st.booleans()):  # zarr itself garbles transposed strings.
            layout["filters"] = [TransposeCodec(order=tuple(range(values.ndim))[::-1])]
        if draw(st.integers(0, 3)) == 0:
            layout["shards"] = tuple(c * draw(st.integers(1, 3)) for c in chunks)
    keys = {"name": "v2", "separator": draw(st.sampled_from("./"))}
    if group.metadata.zarr_format == 3:
        keys["name"] = draw(st.sampled_from(["default", "v2"]))
    array = group.create_array(
        name, shape=values.shape, dtype=dtype, chunk_key_encoding=keys, **layout
    )
    array[...] = values


@settings(max_examples=40)
@given(data=st.data())
def test_every_layout_yields_the_same_rows(data, tmp_path_factory):
    draw, path = data.draw, tmp_path_factory.mktemp("layout") / "data.zarr"
    n, d = draw(st.integers(2, 60)), draw(st.integers(1, 7))
    random = np.random.default_rng(n)
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    X = (random.integers(-100, 100, (n, d)) * (random.random((n, 1)) < 0.8)).astype(dtype)
    if dtype == np.uint64:
        X %= 2**50
    labels = np.array(draw(st.sampled_from(LABELS)))[np.arange(n) % 3 % 2]
    if labels.dtype.kind == "U" and draw(st.booleans()):
        labels = labels.astype(np.dtypes.StringDType())
    group = zarr.create_group(path, zarr_format=draw(st.sampled_from([2, 3])))
    write_any_layout(draw, group, "X", X)
    write_any_layout(draw, group, "y", labels[:, None] if draw(st.booleans()) else labels)

    # Gathering with a kernel would compile it for each dtype, so the Dataset is read directly.
    start = draw(st.integers(0, n - 1))
    stop = draw(st.integers(start + 1, n))
    positions = np.unique(random.integers(0, n, 5))
    with opened(Request(path), 32 * 10**6) as dataset:
        pipeline, label_pipeline = Pipeline(dataset), LabelPipeline(dataset)
        for wanted in (range(n), range(start, stop), positions):
            verify = isinstance(wanted, range)
            features = pipeline.rows(wanted, verify).features.to_array()
            np.testing.assert_array_equal(features, X[wanted])
            assert label_pipeline.rows(wanted, verify).values.tolist() == labels[wanted].tolist()
            assert features.dtype.isnative and features.flags.c_contiguous


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (40_000, 12), "compressors": None},
        {"chunks": (40_000, 12), "compressors": [Crc32cCodec()]},
        {"chunks": (40_000, 12)},
        {"chunks": (25_000, 5)},
        {"chunks": (25_000, 5), "compressors": None, "zarr_format": 2, "order": "F"},
        {"chunks": (39, 12), "compressors": None},
        {"chunks": (3000, 4), "shards": (15_000, 8)},
    ],
    ids=str,
)
def test_chunks_are_cut_or_joined_to_fit_the_budget(layout, foreign_store, rows_of):
    X, y, _ = streamhs.Oracle(features=12).sample(40_000)
    features, labels = rows_of(foreign_store(X, y, **layout))
    np.testing.assert_array_equal(features, X)
    np.testing.assert_array_equal(labels, y)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["?", "i1", ">i4", "<f8"])
def test_labels_in_the_default_codec_are_read_as_zarr_reads_them(tmp_path, zarr_format, dtype):
    labels = (np.arange(1000) % 7 * (np.arange(1000) // 300 != 1)).astype(dtype)
    array = zarr.create_array(tmp_path, data=labels, chunks=(300,), zarr_format=zarr_format)
    reader = ZarrReader.of(array)  # Its second chunk is all 0, and so is not stored.
    for start, stop in [(0, 1000), (5, 6), (299, 301), (600, 1000), (610, 950)]:
        np.testing.assert_array_equal(reader.read(start, stop), labels[start:stop])

    last = tmp_path / ("3" if zarr_format == 2 else "c/3")
    last.write_bytes(last.read_bytes()[:-3])
    with pytest.raises(streamhs.DamageError, match="3 cannot be decoded"):
        ZarrReader.of(array).read(600, 1000)


def test_one_large_chunk_of_labels_is_not_decoded_for_every_span(tmp_path, monkeypatch):
    labels = np.arange(10_000) % 2
    source = ZarrReader.of(zarr.create_array(tmp_path / "y", data=labels, chunks=(6000,)))
    decoded, select = [], source._select
    monkeypatch.setattr(source, "_select", lambda rows: decoded.append(rows) or select(rows))
    parts = [source.read(start, min(start + 70, 10_000)) for start in range(0, 10_000, 70)]
    np.testing.assert_array_equal(np.concatenate(parts), labels)
    assert decoded == [slice(0, 6000), slice(6000, 10_000)]


@pytest.mark.parametrize("inner_folder", [False, True])
def test_zip_store(inner_folder, table, foreign_store, rows_of, tmp_path):
    store = foreign_store(*table, chunks=(100, 3), shards=(200, 6))
    folders = (tmp_path, store.name) if inner_folder else (store,)
    archive = shutil.make_archive(tmp_path / "data", "zip", *folders)
    np.testing.assert_array_equal(rows_of(archive)[0], table[0])


def test_zip_without_a_store(tmp_path, rows_of):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", "a,label\n1,0\n")
    with pytest.raises(streamhs.InputError, match=r"holds no zarr store. Unzip"):
        rows_of(tmp_path / "data.zip")


def test_arrays_by_other_names_and_as_objects(table, tmp_path, rows_of):
    X, y = table
    group = zarr.create_group(tmp_path / "data.zarr")
    group.create_array("train/features", data=X)
    group.create_array("train/target", data=y)
    with pytest.raises(streamhs.InputError, match=r"no array \"X\".*\['train'\].*--x-name"):
        rows_of(tmp_path / "data.zarr")
    named = streamhs.source(tmp_path / "data.zarr", x_name="train/features", y_name="train/target")
    in_memory = zarr.create_group({})
    in_memory["X"], in_memory["y"] = X, y
    for data in [(named,), (group["train/features"], group["train/target"]), (in_memory,)]:
        features, labels = rows_of(*data)
        np.testing.assert_array_equal(features, X)
        np.testing.assert_array_equal(labels, y)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_packing_is_applied(zarr_format, table, tmp_path, rows_of):
    X, y = table
    dataset = xarray.Dataset({"X": (("row", "feature"), X + 20.0), "y": ("row", y)})
    packed = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 20.0, "_FillValue": -9999}
    options = {"zarr_format": zarr_format, "encoding": {"X": packed}}
    dataset.to_zarr(tmp_path / "whole.zarr", **options)
    features, labels = rows_of(tmp_path / "whole.zarr")
    np.testing.assert_allclose(features, X + 20, atol=0.0051)
    np.testing.assert_array_equal(labels, y)

    dataset["X"][17, 2] = np.nan
    for name, encoding in [("packed", packed), ("marked", {"_FillValue": -999.9})]:
        path = tmp_path / f"{name}.zarr"
        dataset.to_zarr(path, zarr_format=zarr_format, encoding={"X": encoding})
        with pytest.raises(streamhs.InputError, match=r"X\[17, 2\] is NaN"):
            rows_of(path)


def test_stale_consolidated_metadata_is_ignored(table, foreign_store, rows_of):
    X, y = table
    store = foreign_store(X[:400], y[:400], chunks=(100, 5))
    zarr.consolidate_metadata(store)
    for name, values in (("X", X), ("y", y)):
        zarr.open_array(store / name).append(values[400:])
    np.testing.assert_array_equal(rows_of(store)[0], X)


def test_a_chunk_too_large_to_decode_is_refused_with_the_budget_that_would_do(
    foreign_store, rows_of
):
    store = foreign_store(
        np.ones((200_000, 16), "f4"), np.arange(200_000) % 2, chunks=(200_000, 16)
    )
    with pytest.raises(streamhs.BudgetError, match=r"chunks of 12\.8MB.*--memory") as refusal:
        rows_of(store)
    enough = str(refusal.value).split("--memory ")[1].split(",")[0]
    assert len(rows_of(store, memory=enough)[0]) == 200_000


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.ones((4, 2, 2)), np.arange(4) % 2, r"shape \(4, 2, 2\)"),
        (np.ones(4), np.arange(4) % 2, "Reshape"),
        (np.ones((0, 3)), np.ones(0), r"shape \(0, 3\)"),
        (np.ones((2, 4)), np.arange(4) % 2, "Transpose X"),
        (np.ones((4, 2)), np.ones((4, 2)), "one label for each row"),
        (np.ones((4, 2), complex), np.arange(4) % 2, "not real numbers"),
        (np.ones((4, 2)), np.array([0, np.inf, 0, 0]), r"y\[1\] is missing or not finite"),
        (np.ones((4, 2)), (np.arange(4) % 2).astype("M8[ns]"), "Unknown label type"),
        (np.ones((4, 2)), None, 'no array "y"'),
    ],
)
def test_what_is_not_a_table_is_refused(X, y, message, foreign_store, rows_of):
    with pytest.raises(streamhs.InputError, match=message):
        rows_of(foreign_store(X, y))


@pytest.mark.parametrize("name", ["zarr.json", "X/zarr.json"])
@pytest.mark.parametrize("text", ["{", "[]", '{"zarr_format": 3, "node_type": "array"}'])
def test_broken_metadata(name, text, table, foreign_store, rows_of):
    store = foreign_store(*table)
    (store / name).write_text(text)
    with pytest.raises(streamhs.StreamhsError, match=r"foreign.zarr"):
        rows_of(store)


def test_a_mistyped_path_is_not_created(tmp_path, rows_of):
    with pytest.raises(streamhs.StorageError, match="does not exist"):
        rows_of(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


def test_a_store_without_labels_can_be_predicted_and_described(table, foreign_store, classifier):
    store = foreign_store(table[0])
    for data in (store, store / "X", zarr.open_group(store)):
        np.testing.assert_array_equal(classifier.predict(data), classifier.predict(table[0]))
    assert describe(Request(store), True, "32MB", 1)["labels"] == []


def test_a_bare_array_from_another_language(shared_data, rows_of):
    path = shared_data / "formats" / "rarr_compression_zstd.zarr"
    X = zarr.open_array(path, mode="r")[...]
    y = np.arange(len(X)) % 2
    np.testing.assert_array_equal(rows_of(path, y)[0], X)
    assert len(streamhs.HalfspaceClassifier().fit(path, y).predict(path)) == len(X)
    with pytest.raises(streamhs.InputError, match="comes without labels"):
        rows_of(path)


def shards(inner=(50, 5), **options):
    return zarr.codecs.ShardingCodec(chunk_shape=inner, **options)


BIG_ENDIAN_INDEX = [BytesCodec(endian="big"), Crc32cCodec()]
UNUSUAL_CODECS = {
    "big-endian index": [shards(index_codecs=BIG_ENDIAN_INDEX)],
    "index first": [shards(index_codecs=BIG_ENDIAN_INDEX[:1], index_location="start")],
    "transposed index": [shards(index_codecs=[TransposeCodec(order=(2, 1, 0)), BytesCodec()])],
    "nested shards": [shards(codecs=[shards((25, 5))])],
    "checksum around a shard": [shards(), Crc32cCodec()],
    "blosc around a shard": [shards(), BloscCodec()],
}


@pytest.mark.parametrize("codecs", UNUSUAL_CODECS.values(), ids=UNUSUAL_CODECS)
def test_what_zarr_reads_is_read(codecs, table, tmp_path):
    X = table[0]
    zarr.create(X.shape, chunks=(200, 5), dtype=X.dtype, store=tmp_path, codecs=codecs)[...] = X
    with opened(Request(tmp_path), 10**8, labels=False) as dataset:
        np.testing.assert_array_equal(dataset.features.read(130, 470, True), X[130:470])


@pytest.mark.skipif(not hasattr(zarr.Array, "read_chunk_sizes"), reason="needs zarr 3.2")
@pytest.mark.parametrize(
    "layout",
    [{"chunks": [[100, 350, 150], [2, 3]]}, {"chunks": (50, 5), "shards": [[100, 500], [5]]}],
    ids=["chunks", "shards"],
)
def test_chunks_of_uneven_sizes(layout, table, foreign_store, rows_of):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        store = foreign_store(*table, compressors=None, **layout)
        np.testing.assert_array_equal(rows_of(store)[0], table[0])
        (store / "X/c/1/0").write_bytes(b"damage")
        with pytest.raises(streamhs.DamageError, match="X/c/1/0 "):
            rows_of(store)
    with pytest.raises(streamhs.StorageError, match="rectilinear_chunks"):
        rows_of(store)


@pytest.mark.parametrize("compression", ["none", "blosc"])
def test_the_configuration_of_zarr_does_not_change_what_is_written(compression, our_store):
    def contents(store):
        return {p.relative_to(store): p.read_bytes() for p in store.rglob("*") if p.is_file()}

    unusual = {
        "default_zarr_format": 2,
        "array.order": "F",
        "array.write_empty_chunks": False,
        "array.target_shard_size_bytes": 1000,
    }
    with zarr.config.set(unusual):
        store = our_store("unusual.zarr", compression=compression)
    assert contents(store) == contents(our_store(compression=compression))
