"""Workers write the stores of `ingest` and `predict`, and those are what one process writes."""

import logging

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.datasets import dump_svmlight_file
from sparse_rows import documents

import streamhs
from streamhs.inputs.opening import Request
from streamhs.workflows.cluster import ingest
from streamhs.workflows.prediction_table import predict_to_file

pytestmark = pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
FILE_ROWS = [900, 9000, 1, 8000]


@pytest.fixture(autouse=True)
def a_part_for_each_file(monkeypatch):
    monkeypatch.setattr(ingest, "SMALLEST_PART_SHARE", 0)


def write_tables(folder, ending, spoil=lambda frames: None):
    random, frames = np.random.default_rng(0), []
    for number, n in enumerate(FILE_ROWS):
        frame = pd.DataFrame(random.normal(size=(n, 3)).round(3), columns=list("abc"))
        labels = random.choice(["z", "y", "x", "w"][: number + 1], n)  # Some appear late.
        ids = [f"{number}-{row}" for row in range(n)]
        frames.append(frame.assign(id=ids, w=random.integers(0, 9, n), label=labels))
    spoil(frames)
    for number, frame in enumerate(frames):
        write = frame.to_csv if ending == "csv" else frame.to_parquet
        write(folder / f"{number}.{ending}", index=False)
    return str(folder / f"*.{ending}")


def contents(store):
    group = zarr.open_group(store, mode="r")
    found = {"": dict(group.attrs)}
    for name, node in group.members(max_depth=None):
        is_array = isinstance(node, zarr.Array)
        found[name] = (node.dtype, node[...].tolist()) if is_array else dict(node.attrs)
    return found


def notices(caplog):
    return {record.message for record in caplog.records if record.name == "streamhs"}


def gaps(frames):
    frames[1].loc[5:9, "a"] = frames[2].loc[0, "b"] = np.nan


def large_values_at_the_end(frames):
    frames[3].loc[7000, "c"] = 1_700_000_001


def late_numbers(frames):
    for number, frame in enumerate(frames):
        frame.insert(0, "late", np.nan if number < 3 else 1.5)


@pytest.mark.parametrize(
    ("ending", "spoil", "options"),
    [
        ("parquet", gaps, {"missing": "drop", "keep": "id", "weight": "w", "compression": "zstd"}),
        ("csv", large_values_at_the_end, {"positive": "x", "layout": "sparse"}),
        ("csv", late_numbers, {"missing": "mean"}),
        ("svm", None, {"layout": "sparse"}),
    ],
)
def test_ingest_gives_the_same_store_and_notices(
    ending, spoil, options, two_workers, tmp_path, caplog, monkeypatch
):
    if spoil:
        files = write_tables(tmp_path, ending, spoil)
    else:
        (X, y, _), files = documents(6000, 500, flipped=0.1), str(tmp_path / "*.svm")
        for number, width in enumerate([300, 500, 400]):
            dump_svmlight_file(X[number::3, :width], y[number::3], str(tmp_path / f"{number}.svm"))
    with caplog.at_level(logging.INFO, "streamhs"):
        streamhs.ingest(files, tmp_path / "here.zarr", memory="32MB", **options)
        said, _ = notices(caplog), caplog.clear()
        monkeypatch.delattr("streamhs.workflows.ingest.ingest_files")
        with two_workers.as_current():
            streamhs.ingest(files, tmp_path / "there.zarr", memory="32MB", **options)
    here, there = contents(tmp_path / "here.zarr"), contents(tmp_path / "there.zarr")
    means = [found[""]["reading"].pop("means", []) for found in (here, there)]
    np.testing.assert_allclose(*means, rtol=1e-12)  # They are added up in another order.
    assert there == here
    assert notices(caplog) == said
    assert not [path.name for path in tmp_path.glob(".*")]


def test_a_bad_cell_is_named_and_the_old_store_stays(two_workers, tmp_path):
    files, store = write_tables(tmp_path, "csv", gaps), tmp_path / "s.zarr"
    streamhs.generate(store, 100, 3)
    before = contents(store)
    with (
        two_workers.as_current(),
        pytest.raises(streamhs.InputError, match=r"[12]\.csv, line [27].*is missing"),
    ):
        streamhs.ingest(files, store, memory="32MB", overwrite=True)
    assert contents(store) == before


@pytest.mark.parametrize(
    ("options", "is_shared", "cause"),
    [({"encode": "auto"}, True, "--encode needs"), ({}, False, "cannot see the output's folder")],
)
def test_what_must_stay_here_gets_a_notice(
    options, is_shared, cause, two_workers, tmp_path, caplog
):
    store = tmp_path / "s.zarr" if is_shared else f"memory://{tmp_path.name}/s.zarr"
    with two_workers.as_current(), caplog.at_level(logging.INFO, "streamhs"):
        streamhs.ingest(write_tables(tmp_path, "csv"), store, drop="id", memory="32MB", **options)
    assert cause in caplog.text
    assert zarr.open_group(store, mode="r")["X"].shape[0] == sum(FILE_ROWS)


def test_predict_gives_the_same_store(fit, two_workers, tmp_path, monkeypatch):
    files, store = write_tables(tmp_path, "parquet", gaps), tmp_path / "s.zarr"
    streamhs.ingest(files, store, memory="32MB", missing="drop", keep="id")
    model, options = fit(store, solver="convex"), {"top": 2, "explain": 1}
    n_rows = predict_to_file(model, Request(store), tmp_path / "here.zarr", "32MB", 1, **options)
    monkeypatch.delattr("streamhs.workflows.prediction_table.new_table")
    with two_workers.as_current():
        there = tmp_path / "there.zarr"
        assert predict_to_file(model, Request(store), there, "32MB", 1, **options) == n_rows
    assert contents(there) == contents(tmp_path / "here.zarr")
    assert zarr.open_array(there / "score").nchunks > 1
