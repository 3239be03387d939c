"""Appending gives the store that one ingest would, and never a part of it."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import warnings
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from schedules import Killed, Run
from servers import keys

import streamhs
from streamhs.data.pipeline import Pipeline
from streamhs.files.encode import learning
from streamhs.inputs import stores as opening_stores
from streamhs.inputs.opening import Request, opened
from streamhs.workflows.describe import describe

NAMES = list("abc")
FORMAT_1 = Path(__file__).parents[1] / "format_1" / "store.zarr"


@pytest.fixture
def day(tmp_path):
    """Writes a file of fresh rows, whose labels take turns. Gives its path."""
    numbers = count()

    def write(n_rows=20, labels=("ham", "spam"), columns=NAMES, **more):
        number = next(numbers)
        X = np.random.default_rng(number).integers(-2, 3, (n_rows, len(columns)))
        frame = pd.DataFrame(X, columns=list(columns)).assign(**more)
        frame["label"] = [labels[i % len(labels)] for i in range(n_rows)]
        frame.to_csv(tmp_path / f"day-{number}.csv", index=False)
        return tmp_path / f"day-{number}.csv"

    return write


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def table_in():
    """All that a fit sees of a store, with every checksum verified."""

    def read(store):
        describe(Request(store), True, "32MB", 1)
        with opened(Request(store), 10**8, labels=None) as dataset:
            n = dataset.n_rows
            X = Pipeline(dataset).rows(range(n)).features.to_array()
            names, y = dataset.attributes["labels"], dataset.labels.read(0, n).tolist()
            return {
                "X": X.tolist(),
                "features": dataset.schema.feature_names,
                "y": [names[value] for value in y] if names else y,
                "rows": dataset.row_numbers(np.arange(n)).tolist(),
                "weights": dataset.weights and dataset.weights.read(0, n).tolist(),
            }

    return read


@pytest.fixture
def check_as_one(table_in, tmp_path):
    def check(store, days, **options):
        for path in days:
            streamhs.ingest(path, store, append=True, **options)
        with warnings.catch_warnings(action="ignore"):
            streamhs.ingest(days, tmp_path / "one.zarr", overwrite=True, **options)
        assert table_in(store) == table_in(tmp_path / "one.zarr")

    return check


def files_in(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


@pytest.mark.filterwarnings("error::streamhs.StreamhsWarning")
@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "zstd", "dtype": "int8"}, {"layout": "sparse"}, {"positive": "spam"}],
    ids=str,
)
def test_days_add_up_to_one_ingest(options, day, store, check_as_one):
    days = [day(7), day(3, ["spam"], "cab"), day(30, ["ham"]), day(500, ["eggs", "spam"]), day(9)]
    check_as_one(store, days, **options)
    assert [path.name for path in store.parent.glob(".*")] == []


@pytest.mark.parametrize(
    "labels",
    [
        [["spam"], ["ham"]],
        [[1], [0, 1], [2]],
        [[0, 1], [1000, 1]],
        [[False, True], [True]],
        [[1, 2], ["x", "2"]],
        [[f"c{i}" for i in range(100)], [f"c{i}" for i in range(90, 190)]],
    ],
    ids=lambda labels: str(labels)[:30],
)
def test_new_classes(labels, day, store, check_as_one, tmp_path):
    check_as_one(store, [day(100, own) for own in labels])
    ours, one = (zarr.open_group(path, mode="r").attrs for path in (store, tmp_path / "one.zarr"))
    for key in ("format_version", "n_classes"):
        assert ours.get(key) == one.get(key)


def test_weights_and_dropped_rows(day, store, check_as_one):
    days = [day(4, w=[1, 2, 3, 4]), day(4, w=[5, 0, 6, 0]), day(2, w=[7, 8])]
    check_as_one(store, days, weight="w")
    streamhs.ingest(day(1, w=[9]), store, append=True)
    group = zarr.open_group(store, mode="r")
    assert group["weight"][:].tolist() == list(range(1, 10))
    assert group["row"][:].tolist() == [0, 1, 2, 3, 4, 6, 8, 9, 10]


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_stores_are_appended_too(layout, day, store, table_in, tmp_path):
    days = [day(), day(labels=["eggs"], columns="cba"), day()]
    streamhs.ingest(days[0], store, layout=layout)
    parts = [tmp_path / "dense.zarr", tmp_path / "sparse.zarr"]
    for path, part in zip(days[1:], parts, strict=True):
        streamhs.ingest(path, part, layout=part.stem, dtype="float64")
    streamhs.ingest(parts, store, append=True)
    streamhs.ingest(days, tmp_path / "one.zarr")
    assert table_in(store) == table_in(tmp_path / "one.zarr")


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_new_categories_and_kept_columns(layout, day, store, check_as_one):
    towns = [["Oslo", "Rome"], ["Lima", "Rome"], ["Oslo", "Lima"]]
    days = [day(4, town=own * 2, size=["S", "L"] * 2, note=f"no. {own}") for own in towns]
    check_as_one(store, days, encode="auto", keep="note", layout=layout)
    streamhs.ingest(day(2, town="Bern", size="S", note="007"), store, append=True)
    with opened(Request(store), 10**8) as dataset:
        assert dataset.schema.feature_names[3:5] == ["town=Bern", "town=Lima"]
        notes = dataset.kept_at(np.array([4, 13]))["note"]
        assert notes.tolist() == [f"no. {towns[1]}", "007"]
    with pytest.warns(streamhs.StreamhsWarning, match="from row 0"):
        streamhs.ingest(days[0], store, append=True)


def test_new_words_until_the_vocabulary_is_full(day, store, monkeypatch):
    """A model reads the files into the very rows that the store holds."""
    for name, value in (("MAX_TERMS", 6), ("_LEAST_TERMS_EACH", 6), ("MAX_HASHED", 16)):
        monkeypatch.setattr(learning, name, value)
    texts = [["good film", "film"], ["bad", "good"], ["dull plot", "a bad film"], ["fine", "dull"]]
    days = [day(20, review=own * 10) for own in texts]
    for path in days:
        streamhs.ingest(path, store, append=True, encode={"review": "text"})
    model = streamhs.HalfspaceClassifier("convex").fit(store)
    assert {"review=bad", "(hashed)"} <= set(model.feature_names_in_)
    np.testing.assert_array_equal(model.decision_function(store), model.decision_function(days))


def test_zarr_and_scipy_read_a_grown_sparse_store(store, tmp_path):
    for text in ("0 1:1\n1 4:2\n", "1\n0 2:3 3:4\n"):
        (tmp_path / "t.svm").write_text(text)
        streamhs.ingest(tmp_path / "t.svm", store, append=True, layout="sparse")
    X = zarr.open_group(store, mode="r")["X"]
    arrays = tuple(X[name][:] for name in ("data", "indices", "indptr"))
    found = scipy.sparse.csr_array(arrays, tuple(X.attrs["shape"])).toarray()
    assert found.tolist() == [[1, 0, 0, 0], [0, 0, 0, 2], [0, 0, 0, 0], [0, 3, 4, 0]]


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_higher_libsvm_index_widens_the_store(layout, store, check_as_one, tmp_path):
    days = [tmp_path / f"{number}.svm" for number in range(3)]
    for path, text in zip(days, ("0 1:1\n1 2:2\n", "1 5:3\n", "0 3:4\n"), strict=True):
        path.write_text(text)
    check_as_one(store, days, layout=layout)
    assert streamhs.HalfspaceClassifier("convex").fit(store).predict(days[1]).shape == (1,)


def test_a_frame_is_read_as_the_store_was(day, store, table_in, tmp_path):
    days = [day(4, town=["Oslo", "Lima"] * 2), day(4, columns="cab", town="Rome")]
    streamhs.ingest(days[0], store, encode={"town": "category"})
    streamhs.ingest(pd.read_csv(days[1]), store, append=True)
    streamhs.ingest(days, tmp_path / "one.zarr", encode={"town": "category"})
    assert table_in(store) == table_in(tmp_path / "one.zarr")


@pytest.mark.parametrize("options", [{}, {"positive": "spam"}, {"layout": "sparse"}], ids=str)
def test_corrections_count_from_the_first_new_row(options, day, store, table_in, tmp_path):
    streamhs.ingest(day(2), store, **options)
    new, sheet = day(4, columns="cba"), tmp_path / "sheet.csv"
    sheet.write_text("row,corrected\n4,spam\n")
    with pytest.raises(streamhs.InputError, match=r"day-1\.csv has rows 0 to 3"):
        streamhs.ingest(new, store, append=True, corrections=sheet)
    sheet.write_text("row,corrected\n2,spam\n")
    streamhs.ingest(new, store, append=True, corrections=sheet)
    assert table_in(store)["y"] == ["ham", "spam", "ham", "spam", "spam", "spam"]


def test_labels_that_look_continuous_together(day, store):
    streamhs.ingest(day(labels=[0, 1]), store)
    with pytest.raises(streamhs.InputError, match=r"3 labels: 0, 0.5, 1\. .* continuous"):
        streamhs.ingest(day(labels=[0.5]), store, append=True)


def test_a_store_of_format_1_stays_one(store):
    shutil.copytree(FORMAT_1, store)
    old = zarr.open_group(FORMAT_1, mode="r")
    with pytest.warns(streamhs.StreamhsWarning, match="already: it begins as the batch from row 0"):
        streamhs.ingest(FORMAT_1, store, append=True)
    new = zarr.open_group(store, mode="r")
    assert new.attrs["format_version"] == 1
    for name in ("X", "y"):
        np.testing.assert_array_equal(new[name], np.concatenate([old[name][:]] * 2))


def test_old_chunks_are_neither_read_nor_written(our_store):
    store, more = our_store(), our_store("more.zarr", draw=1)
    streamhs.ingest(more, store, append=True)
    full = [store / f"X/c/{i}/0" for i in range(7)] + [store / f"y/c/{i}" for i in range(1, 7)]
    for path in full:  # They would now fail their checksums.
        path.write_bytes(bytes(path.stat().st_size))
    before = [path.stat().st_mtime_ns for path in full]
    streamhs.ingest(our_store("last.zarr", draw=2), store, append=True, memory="32MB")
    assert [path.stat().st_mtime_ns for path in full] == before
    assert zarr.open_array(store / "X", mode="r").shape == (90_000, 16)


def test_damage_to_the_last_chunk_gets_no_new_checksum(our_store):
    store, more = our_store(), our_store("more.zarr", draw=1)
    with (store / "X/c/3/0").open("r+b") as file:
        file.seek(50_000)
        file.write(b"1234")
    before = files_in(store)
    with pytest.raises(streamhs.DamageError, match="X/c/3/0 fails its checksum"):
        streamhs.ingest(more, store, append=True)
    assert files_in(store) == before


def test_a_small_store_gets_larger_chunks(day, store):
    for n_rows in (2, 1000, 10):
        streamhs.ingest(day(n_rows), store, append=True)
    assert zarr.open_array(store / "X", mode="r").chunks == (1002, 3)
    assert sorted(files_in(store / "X")) == ["c.0.0", "c.1.0", "zarr.json"]


def test_what_does_not_match_changes_nothing(day, store, foreign_store, table):
    streamhs.ingest(day(), store, dtype="int8")
    before = files_in(store)
    for path, options, message in [
        (day(columns="ab"), {}, r"lacks 1 column of .*s\.zarr: 'c'"),
        (day(columns="abcd"), {}, r"has 1 feature that .*s\.zarr lacks: .*'d'"),
        (day(labels=[0, 1]), {}, r"has the labels 0, 1, and .*s\.zarr has 'ham', 'spam'"),
        (day(a=1000), {}, "does not fit int8"),
        (day(w=1), {"weight": "w"}, r"has weights, and .*s\.zarr has none"),
        (day(), {"positive": "spam"}, "written without --positive"),
        (day(), {"dtype": "float32"}, "written with --dtype int8"),
        (day(), {"overwrite": True}, "Give one"),
    ]:
        with pytest.raises(streamhs.InputError, match=message):
            streamhs.ingest(path, store, append=True, **options)
    assert files_in(store) == before
    with pytest.raises(streamhs.InputError, match="written by another program"):
        streamhs.ingest(day(), foreign_store(*table), append=True)


def test_a_column_that_the_store_left_out(day, store, table_in):
    streamhs.ingest(day(id=1), store, drop="id")
    streamhs.ingest(day(id=2), store, append=True)
    streamhs.ingest(day(columns=["id", *NAMES]), store, append=True, drop="id")
    assert np.shape(table_in(store)["X"]) == (60, 3)


def test_the_same_file_twice(day, command):
    first, second = day(), day()
    status, out, err = command(f"ingest {first} -o s.zarr --append")
    assert (status, "already" in err) == (0, False)
    status, out, err = command(f"ingest {second} -o s.zarr --append --json")
    assert json.loads(out) == {"store": "s.zarr", "rows": 40, "features": 3, "appended_rows": 20}
    assert "already" not in err
    assert "from row 20" in " ".join(command(f"ingest {second} -o s.zarr --append")[2].split())


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_a_kill_before_the_commit_leaves_the_old_rows(layout, day, store, table_in, gates):
    """The append outgrows the chunks, brings a class, and drops a row: every array changes."""
    streamhs.ingest(day(4), store, layout=layout)
    old, large = table_in(store), day(60, ["eggs", "ham", None])
    run = Run(store.parent, lambda: streamhs.ingest(large, store, append=True, missing="drop"))
    while zarr.open_array(store / "y", mode="r").shape == (4,):
        run.advance(1)
    assert isinstance(run.kill().error, Killed)
    assert table_in(store) == old
    assert zarr.open_group(store, mode="r")["y"].shape == (4,)
    streamhs.ingest(day(3), store, append=True)
    assert table_in(store)["rows"] == list(range(7))
    assert not any(key.startswith("row") or "/c." in key for key in files_in(store))


def test_links_to_files_are_replaced_and_links_to_folders_refused(day, store, table_in, tmp_path):
    streamhs.ingest(day(), store)
    before, linked = files_in(store), tmp_path / "linked.zarr"
    shutil.copytree(store, linked, copy_function=os.symlink)
    streamhs.ingest(day(5), linked, append=True)
    assert len(table_in(linked)["y"]) == 25
    shutil.copytree(store, other := tmp_path / "other.zarr", ignore=shutil.ignore_patterns("X"))
    (other / "X").symlink_to(store / "X")
    with pytest.raises(streamhs.StorageError, match=r"other\.zarr/X is a link to a folder"):
        streamhs.ingest(day(5), other, append=True)
    streamhs.ingest(day(5), other, overwrite=True)
    assert files_in(store) == before


KILLED_AT_THE_COMMIT = """
import os, signal, sys, streamhs
replace, seen = os.replace, []
def replace_or_die(draft, target):
    if str(target).endswith("s.zarr/zarr.json") and seen.append(1) is None and len(seen) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    replace(draft, target)
os.replace = replace_or_die
streamhs.ingest(*sys.argv[1:], append=True)
"""


def test_a_killed_process_does_not_hold_up_the_next(day, store, table_in, tmp_path):
    streamhs.ingest(day(), store)
    old, command = table_in(store), [sys.executable, "-c", KILLED_AT_THE_COMMIT, day(), store]
    killed = subprocess.run(command, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert killed.returncode == -signal.SIGKILL
    assert table_in(store) == old
    streamhs.ingest(day(5), store, append=True)
    assert len(table_in(store)["y"]) == 25
    assert not list(tmp_path.rglob(".*"))


def test_a_full_disk_leaves_the_store_as_it_was(our_store, full_disk, tmp_path):
    store = our_store()
    streamhs.generate(tmp_path / "more.zarr", 100, 16, draw=1)
    before = files_in(store)
    with full_disk(100_000), pytest.raises(streamhs.StorageError, match="free space"):
        streamhs.ingest(tmp_path / "more.zarr", store, append=True)
    assert files_in(store) == before


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize("n_rows", [5, 500], ids=["last chunk", "new chunks"])
def test_a_running_reader_keeps_its_rows(compression, n_rows, day, store):
    for size in (20, 5):
        streamhs.ingest(day(size), store, append=True, compression=compression)
    with opened(Request(store), 10**8) as dataset:
        before, sent = dataset.features.read(0, 25).copy(), pickle.dumps(dataset.features)
        streamhs.ingest(day(n_rows), store, append=True)
        for reader in (dataset.features, pickle.loads(sent)):
            np.testing.assert_array_equal(reader.read(0, 25, verify=True), before)
            reader.check_unchanged()
    with opened(Request(store), 10**8) as dataset:
        zarr.open_array(store / "X")[24] = 77
        with pytest.raises(streamhs.DamageError, match="changed while"):
            dataset.features.check_unchanged()


def test_an_append_between_the_opening_of_two_arrays(day, store, monkeypatch):
    streamhs.ingest(day(), store)
    pending, reader = [day()], opening_stores.ZarrReader

    def append_after_opening(*arguments):
        made = reader(*arguments)
        if pending:
            streamhs.ingest(pending.pop(), store, append=True)
        return made

    monkeypatch.setattr(opening_stores, "ZarrReader", append_after_opening)
    with opened(Request(store), 10**8) as dataset:
        assert dataset.n_rows == dataset.labels.shape[0] == 40


def test_on_s3(day, bucket, server, check_as_one, table_in):
    store = f"{bucket}/run[1].zarr"
    check_as_one(store, [day(), day(5, ["eggs"], "bca")])
    old = table_in(store)
    for step in ("PUT ].zarr/y/c", "PUT ].zarr/y/zarr.json"):
        server.app.fail(step, 1000, "403 AccessDenied")
        with pytest.raises(streamhs.StorageError, match="denied"):
            streamhs.ingest(day(300), store, append=True)
        assert table_in(store) == old
    server.app.fail("PUT ].zarr/X/c", 3)
    streamhs.ingest(day(30), store, append=True)
    assert (server.app.failed, len(table_in(store)["y"])) == (3, 55)
    assert keys(bucket) == {"run[1].zarr"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,shop,x,y\n13/07/2024,a,1,0\nsoon,a,2,1\n", "--time 'day' has 'soon'.* in row 1"),
        ("day,shop,x,y\n13/07/2024,,1,0\n", "--group 'shop' is empty in row 0"),
        ("shop,x,y\na,1,0\n", "lacks 'day', the --time column of .*days.zarr"),
    ],
)
def test_rows_that_would_stop_every_later_fit_are_not_appended(text, message, tmp_path):
    store, batch = tmp_path / "days.zarr", tmp_path / "batch.csv"
    batch.write_text("day,shop,x,y\n01/07/2024,a,3,0\n01/07/2024,b,4,1\n")
    streamhs.ingest(batch, store, time="day", group="shop")
    batch.write_text(text)
    with pytest.raises(streamhs.InputError, match=message):
        streamhs.ingest(batch, store, append=True)
    batch.write_text("day,shop,x,y\n02/07/2024,a,5,0\n")  # Its order is not known yet.
    streamhs.ingest(batch, store, append=True)
    assert zarr.open_group(store)["X"].shape == (3, 1)
