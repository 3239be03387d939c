import os
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
import zarr

import streamhs
from streamhs.inputs.opening import Request
from streamhs.workflows.prediction_table import predict_to_file


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def writers(table, classifier, foreign_store):
    """The three commands that write a store, each of which takes over 20 kB."""
    store = foreign_store(
        np.tile(table[0], (10, 1)) * np.arange(6000)[:, None], np.arange(6000) % 2
    )
    return {
        "generate": lambda out, **how: streamhs.generate(out, 6000, 5, **how),
        "rewrite": lambda out, **how: streamhs.ingest(store, out, **how),
        "predict": lambda out, **how: predict_to_file(
            classifier._model, Request(store), out, "32MB", 1, **how
        ),
    }


@pytest.fixture(params=["generate", "rewrite", "predict"])
def write(request, writers):
    return writers[request.param]


def test_a_store_is_replaced_only_when_asked(write, our_store, tmp_path):
    out = our_store()
    before = contents(tmp_path)
    with pytest.raises(streamhs.StorageError, match=r"already exists.*--overwrite"):
        write(out)
    assert contents(tmp_path) == before
    write(out, overwrite=True)
    assert {len(array[...]) for _, array in zarr.open_group(out, mode="r").arrays()} == {6000}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["foreign.zarr", "ours.zarr"]


def test_what_is_not_a_store_is_never_replaced(write, tmp_path):
    (tmp_path / "folder.zarr").mkdir()
    (tmp_path / "folder.zarr/thesis.txt").write_text("years of work")
    (tmp_path / "file.zarr").write_text("notes")
    before = contents(tmp_path)
    for name in ("folder.zarr", "file.zarr"):
        with pytest.raises(streamhs.StorageError, match="never replaced"):
            write(tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_old_store(write, our_store, full_disk, tmp_path):
    out = our_store("[odd] name*.zarr")
    before = contents(tmp_path)
    with full_disk(20_000), pytest.raises(streamhs.StorageError, match=r"cannot write.*free space"):
        write(out, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_leaves_the_old_file(name, writers, full_disk, tmp_path):
    (tmp_path / name).write_text("earlier predictions")
    before = contents(tmp_path)
    with full_disk(20_000), pytest.raises(streamhs.StorageError, match=r"cannot write.*free space"):
        writers["predict"](tmp_path / name)
    assert contents(tmp_path) == before


def test_more_than_the_disk_holds_is_refused_at_once(tmp_path):
    with pytest.raises(streamhs.StorageError, match=r"needs .* its disk has"):
        streamhs.generate(tmp_path / "huge.zarr", 10**15, 100)


def test_a_pipe_is_not_replaced_by_a_file(writers, tmp_path):
    os.mkfifo(tmp_path / "out.csv")
    with pytest.raises(streamhs.StorageError, match="device or pipe"):
        writers["predict"](tmp_path / "out.csv")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.zarr"])
def test_a_late_bad_row_leaves_no_predictions(name, classifier, tmp_path):
    X = np.zeros((40_000, 5), "f4")
    X[-1, 0] = np.inf
    with pytest.raises(streamhs.InputError, match=r"X\[39999, 0\] is infinite"):
        predict_to_file(classifier._model, Request(X), tmp_path / name, "32MB", 1)
    assert not contents(tmp_path)


def test_predictions_are_alike_in_every_format(table, tmp_path):
    X, labels = np.tile(table[0], (50, 1)), np.array(["=1+1", 'a,"b"'])[table[1]]
    fitted = streamhs.HalfspaceClassifier("convex").fit(table[0], labels)
    for kind in ("csv", "parquet", "zarr"):
        predict_to_file(fitted._model, Request(X), tmp_path / f"out.{kind}", "32MB", 2)
    expected = {
        "row": list(range(len(X))),
        "prediction": fitted.predict(X).tolist(),
        "score": fitted.decision_function(X).tolist(),
        "probability": fitted.predict_proba(X)[:, 1].tolist(),
    }
    arrays = zarr.open_group(tmp_path / "out.zarr", mode="r").arrays()
    assert {name: array[...].tolist() for name, array in arrays} == expected
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict() == expected
    as_text = [label.replace("=", "'=") for label in expected["prediction"]]
    in_csv = pyarrow.csv.read_csv(tmp_path / "out.csv").to_pydict()
    assert in_csv == expected | {"prediction": as_text}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_nothing_that_passes_for_a_store(number, tmp_path, rows_of):
    out = tmp_path / "out.zarr"
    arguments = ["generate", out, "--rows", "20000000", "--features", "8", "--memory", "32MB"]
    command = [sys.executable, "-m", "streamhs", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(tmp_path.glob(".*/X/c/3")):
            time.sleep(0.01)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0
    if number != signal.SIGKILL:
        assert not contents(tmp_path)
        return
    (draft,) = tmp_path.glob("*.partial")
    with pytest.raises(streamhs.StorageError, match="not a whole store"):
        rows_of(draft)
    streamhs.generate(out, 10, 2)
    assert list(tmp_path.iterdir()) == [out]


def test_a_draft_that_no_lock_names_is_mentioned_and_kept(tmp_path):
    (draft := tmp_path / ".out.zarr.0123abcd.partial").mkdir()
    with pytest.warns(streamhs.StreamhsWarning, match=f"{draft.name} is another run's unfinished"):
        streamhs.generate(tmp_path / "out.zarr", 10, 2)
    assert draft.exists()
