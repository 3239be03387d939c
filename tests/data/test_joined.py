"""Several stores are read as the one table that holds all their rows."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import streamhs
from streamhs.data.dataset import Dataset
from streamhs.data.joined import joined
from streamhs.data.reader import ArrayReader
from streamhs.data.sparse_reader import CsrReader
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.inputs.opening import Request, opened
from streamhs.model.schema import Schema
from streamhs.workflows.describe import describe

pytestmark = pytest.mark.filterwarnings("ignore:.*Zarr V3")

NAMES = list("abcde")


@pytest.fixture
def store_of(tmp_path):
    def write(name, X, y, columns=NAMES, **options):
        frame = pd.DataFrame(X, columns=NAMES)[list(columns)].assign(label=y)
        frame.to_parquet(tmp_path / "t.parquet")
        streamhs.ingest(tmp_path / "t.parquet", tmp_path / name, **options)
        return tmp_path / name

    return write


@pytest.fixture
def labelled(tmp_path, foreign_store):
    """Stores of these labels, as streamhs writes them."""

    def write(*parts):
        for i, part in enumerate(parts):
            labels, options = part if isinstance(part, tuple) else (part, {})
            X, path = np.ones((len(labels), 2)), tmp_path / f"{i}.zarr"
            foreign = foreign_store(X, np.array(labels), f"foreign-{i}.zarr")
            if options is not None:
                streamhs.ingest(foreign, path, **options)
            yield foreign if options is None else path

    return lambda *parts: list(write(*parts))


def label_counts(stores):
    facts = describe(Request(stores), True, "32MB", 1)
    return {entry["label"]: entry["rows"] for entry in facts["labels"]}


def test_every_command_gives_what_one_store_would(table, store_of, command, tmp_path):
    X, y = table[0], np.array(["ham", "spam"])[table[1]]
    store_of("all.zarr", X, y)
    store_of("day-2.zarr", X[:250], y[:250])
    store_of("day-10.zarr", X[250:], y[250:], "edcba", compression="zstd")
    results = []
    for data in ("all.zarr", "day-2.zarr day-10.zarr", "day-*.zarr"):
        assert command(f"fit {data} -o m.json --solver convex")[0] == 0
        assert command(f"predict m.json {data} -o p.csv")[0] == 0
        assert command(f"audit m.json {data} -o a.csv")[0] == 0
        assert command(f"ingest {data} -o copy.zarr --overwrite")[0] == 0
        assert "600" in command(f"info {data} --check")[1]
        evaluation = json.loads(command(f"evaluate m.json {data} --json")[1])
        tables = [(tmp_path / name).read_text() for name in ("p.csv", "a.csv")]
        copy = zarr.open_array(tmp_path / "copy.zarr/X", mode="r")[:].tobytes()
        results.append((streamhs.load("m.json").coef_.tobytes(), evaluation, tables, copy))
    assert results[0] == results[1] == results[2]
    assert "would change the input" in command("predict m.json day-*.zarr -o day-2.zarr")[2]


def test_spans_follow_the_chunks_of_each_store(tmp_path, rows_of):
    stores = [tmp_path / "a.zarr", tmp_path / "b.zarr"]
    for draw, (store, dtype) in enumerate(zip(stores, ("float16", "float32"), strict=True)):
        streamhs.generate(store, 10_000, 16, draw=draw, dtype=dtype, memory="32MB")
    groups = [zarr.open_group(store, mode="r") for store in stores]
    for found, name in zip(rows_of(stores), "Xy", strict=True):
        np.testing.assert_array_equal(found, np.concatenate([group[name][:] for group in groups]))
    with opened(Request(stores), 32 * 10**6) as dataset:
        assert MemoryPlan.of(dataset, 32 * 10**6).bounds.tolist() == [0, 8192, 10000, 18192, 20000]
        assert dataset.attributes["planted"]["seed"] == 0
        sent = pickle.loads(pickle.dumps(dataset.features))
        expected = [groups[0]["X"][9999], groups[1]["X"][3]]
        np.testing.assert_array_equal(sent.take(np.array([9999, 10_003])), expected)
        zarr.open_array(stores[1] / "X")[5] = 0
        with pytest.raises(streamhs.DamageError, match=r"b\.zarr/X changed"):
            sent.check_unchanged()


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([["ham", "spam"], ["spam"], ["eggs"]], ["ham", "spam", "spam", "eggs"]),
        ([["Spam", "ham"], ["spam", "ham"]], ["Spam", "ham", "Spam", "ham"]),
        ([[0, 1], [True, False]], [0, 1, 1, 0]),
        ([[0, 1], [1000], ([1.0], None)], [0, 1, 1000, 1]),
        ([(["b", "a"], None), ["a"], ([b"b"], None)], ["b", "a", "a", "b"]),
        ([[1, 2], ["1", "x", "2"]], ["1", "2", "1", "x", "2"]),
        ([list(range(100)), list(range(100, 300))], list(range(300))),
        ([(["a", "b"], {"positive": "a"}), ["a", "b"]], ["a", "b", "a", "b"]),
        ([(["a", "b"], {"positive": "a"}), (["a"], {"positive": "a"})], ["a", "b", "a"]),
        ([(["a", "b"], {"positive": "a"}), ["c", "a"]], ["a", "not a", "not a", "a"]),
        ([[3, 5, 7], ([5, 3], {"positive": 5})], ["not 5", "5", "not 5", "5", "not 5"]),
    ],
    ids=lambda value: str(value)[:50],
)
def test_labels_however_they_are_stored(parts, expected, labelled, rows_of):
    assert rows_of(labelled(*parts))[1].tolist() == expected


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            [[0, 1], ["ham", "spam"]],
            r"1\.zarr has the labels 'ham', 'spam', and .*0\.zarr has 0, 1",
        ),
        (
            [(["a", "b"], {"positive": "a"}), (["a", "b"], {"positive": "b"})],
            r"1\.zarr was read with --positive 'b', and .*0\.zarr with --positive 'a'",
        ),
    ],
)
def test_labels_that_disagree(parts, message, labelled):
    with pytest.raises(streamhs.InputError, match=message):
        label_counts(labelled(*parts))


def test_two_codings_of_two_classes_get_a_warning(labelled):
    with pytest.warns(streamhs.StreamhsWarning, match=r"-1, 1, and .* has 0, 1, which makes 3"):
        assert label_counts(labelled([0, 1], [-1, 1])) == {-1: 1, 0: 1, 1: 2}


def test_a_new_class_gets_no_warning(labelled):
    with warnings.catch_warnings(action="error", category=streamhs.StreamhsWarning):
        assert label_counts(labelled(["a", "b"], ["b", "c"])) == {"a": 1, "b": 2, "c": 1}


def test_features_and_weights_that_disagree(table, store_of, foreign_store, tmp_path):
    X, y = table
    first = store_of("first.zarr", np.abs(X), y, "abc")
    for other, message in [
        (store_of("1.zarr", X, y, "abd"), r"lacks 1 feature of .*first.zarr: 'c'; and has 1.*'d'"),
        (foreign_store(X, y), r"foreign\.zarr: X has 5 features, and .*first\.zarr has 3"),
        (store_of("2.zarr", np.abs(X), y, "abcd", weight="d"), r"2.zarr has weights, and .*first"),
        (tmp_path / "t.parquet", r"first\.zarr is a store, and .*t\.parquet is not"),
    ]:
        with pytest.raises(streamhs.InputError, match=message):
            label_counts([first, other])
    with pytest.raises(streamhs.InputError, match=r"first\.zarr is a store, and"):
        label_counts([tmp_path / "t.parquet", first])
    with pytest.raises(streamhs.StorageError, match=r"typo\.zarr does not exist"):
        label_counts([first, tmp_path / "typo.zarr"])
    with pytest.raises(streamhs.InputError, match=r"Name the stores in it, as in .*\*\.zarr"):
        (tmp_path / "t.parquet").unlink()
        label_counts(tmp_path)
    with pytest.warns(streamhs.StreamhsWarning, match="given more than once"):
        label_counts([first, first])


def test_a_bad_value_is_found_in_its_own_store(table, foreign_store):
    X, y = table
    stores = [foreign_store(X, y, f"{number}.zarr") for number in range(3)]
    zarr.open_array(stores[1] / "X")[7, 2] = np.nan
    with pytest.raises(streamhs.InputError, match=r"X\[607, 2\] is NaN. .* row 7 of .*1\.zarr"):
        label_counts(stores)


def test_a_model_takes_its_columns_from_each_store(table, store_of):
    X, y = table
    narrow = store_of("narrow.zarr", X, y, "cab")
    model = streamhs.HalfspaceClassifier("convex").fit(narrow)
    scores = model.decision_function([store_of("wide.zarr", X, y), narrow])
    np.testing.assert_array_equal(scores, np.tile(model.decision_function(narrow), 2))


def test_row_numbers_weights_and_means_run_on(store_of):
    X = np.arange(30.0).reshape(6, 5)
    X[2, 0] = np.nan
    stores = [
        store_of("a.zarr", X[:3], [0, 1, 0], missing="drop", weight="e"),
        store_of("b.zarr", X[3:], [0, 1, 0], "ebadc", weight="e"),
    ]
    with opened(Request(stores), 10**8) as dataset:
        kept = [0, 1, 3, 4, 5]
        assert dataset.row_numbers(np.arange(5)).tolist() == kept
        assert dataset.weights.read(0, 5).tolist() == X[kept, 4].tolist()
        own = [np.average(X[rows, :4], 0, X[rows, 4]) for rows in (kept[:2], kept[2:])]
        assert dataset.schema.reading["means"] == pytest.approx(np.average(own, 0, [2, 3]))


def test_stores_with_vocabularies_of_their_own(tmp_path):
    tables = {
        "a": "x,town,id,label\n1,Oslo,01,0\n2,Rome,02,1\n",
        "b": "town,x,id,label\nLima,3,03,0\nROME,4,04,1\nRome,5,05,1\n",
    }
    files, stores = ([tmp_path / f"{name}.{end}" for name in tables] for end in ("csv", "zarr"))

    def ingest(kind):
        for text, file, store in zip(tables.values(), files, stores, strict=True):
            file.write_text(text)
            streamhs.ingest(file, store, encode={"town": kind}, keep="id", overwrite=True)

    ingest("category")
    model = streamhs.HalfspaceClassifier("convex").fit(stores)
    assert model.feature_names_in_.tolist() == ["x", "town=Lima", "town=Oslo", "town=Rome"]
    np.testing.assert_array_equal(model.decision_function(stores), model.decision_function(files))
    with opened(Request(stores), 10**8) as dataset:
        assert dataset.kept_at(np.array([2, 1]))["id"].tolist() == ["03", "02"]
    ingest("text")
    model.fit(stores)
    np.testing.assert_allclose(model.decision_function(stores), model.decision_function(files))


def test_libsvm_stores_are_as_wide_as_the_widest(tmp_path, rows_of):
    for name, text in (("a", "0 1:1\n1 2:2\n"), ("b", "0 3:3\n1 1:4\n")):
        (tmp_path / name).write_text(text)
        streamhs.ingest(tmp_path / name, tmp_path / f"{name}.zarr")
    X, _ = rows_of([tmp_path / "a.zarr", tmp_path / "b.zarr"])
    assert X.tolist() == [[1, 0, 0], [0, 2, 0], [0, 0, 3], [4, 0, 0]]


def test_sparse_rows_beside_dense_ones_stay_sparse():
    X = scipy.sparse.random_array((30, 5), density=0.4, random_state=0).toarray()
    parts = [
        Dataset(CsrReader.of_matrix(scipy.sparse.csr_array(X[:10])), None, Schema(5, NAMES)),
        Dataset(ArrayReader(X[10:20, ::-1]), None, Schema(5, NAMES[::-1])),
        Dataset(CsrReader.of_matrix(scipy.sparse.csr_array(X[20:])), None, Schema(5)),
    ]
    reader = joined(parts).features
    np.testing.assert_array_equal(reader.sparse_rows(5, 25).to_array(), X[5:25])
    np.testing.assert_array_equal(reader.take(np.array([3, 12, 29])), X[[3, 12, 29]])
    assert reader.bounds(6, 1000).tolist() == [0, 6, 10, 16, 20, 26, 30]
