"""What release 0.2.0 left half done can be carried on: stores, streams and checkpoints.

Another solver may go on to other bits, so only the predictions so far are pinned exactly.
"""

import json
import lzma
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from release.format_2_cases import CLASSES, FITS, STAGES, fit_with, noisy_rows, true_rows
from release.pins import FORMAT_2

import streamhs

APPENDED, STREAMS = FORMAT_2 / "appended", FORMAT_2 / "streams"
EXPECTED = json.loads((STREAMS / "expected.json").read_text())
# On true labels. A tenth of the given ones are wrong, and a model that forgot errs on half.
SOUND_ERROR = 0.04


def error_of(clf, kind):
    return 1 - clf.score(*true_rows(kind, 1000, seed=2))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("kind", CLASSES)
def test_a_pickled_stream_predicts_and_goes_on(kind, stage):
    clf = pickle.loads(lzma.decompress((STREAMS / f"{kind}-{stage}.pickle.xz").read_bytes()))
    for method, expected in EXPECTED[f"{kind}-{stage}"].items():
        np.testing.assert_allclose(
            getattr(clf, method)(true_rows(kind, 4, 1)[0]), expected, atol=1e-5
        )

    before, (X, y) = clf.coef_.copy(), noisy_rows(kind, 1000, seed=3)
    clf.partial_fit(X[:2], y[:2])
    assert stage == "one_class" or error_of(clf, kind) < SOUND_ERROR
    clf = pickle.loads(pickle.dumps(clf))
    assert error_of(clf.partial_fit(X[2:], y[2:]), kind) < SOUND_ERROR
    assert not np.array_equal(clf.coef_, before)


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize(("solver", "kind"), FITS)
def test_an_unfinished_fit_finishes(solver, kind, tmp_path):
    packed = (FORMAT_2 / "unfinished" / f"{solver}-{kind}.db.xz").read_bytes()
    (tmp_path / "fit.db").write_bytes(lzma.decompress(packed))
    assert error_of(fit_with(tmp_path / "fit.db", solver, kind), kind) < SOUND_ERROR


def assert_holds(store, batches, copy):
    table = pd.concat([pd.read_csv(APPENDED / f"{n}.csv", dtype={"id": str}) for n in batches])
    kept = table.reset_index(drop=True).dropna()
    streamhs.ingest(store, copy, layout="dense", overwrite=True)
    group = zarr.open_group(copy, mode="r")
    features = pd.get_dummies(kept[["age", "size", "plan"]], prefix_sep="=")
    np.testing.assert_array_equal(group["X"], features[group.attrs["feature_names"]].astype("f4"))
    assert [group.attrs["labels"][code] for code in group["y"][:]] == kept["team"].tolist()
    assert group["row"][:].tolist() == kept.index.tolist()
    assert group["weight"][:].tolist() == kept["weight"].tolist()
    assert group["kept_0"][:].tolist() == kept["id"].tolist()


@pytest.mark.parametrize("name", ["dense.zarr", "sparse.zarr", "killed.zarr"])
def test_an_appended_store_opens_whole_and_grows(name, tmp_path):
    """`killed.zarr` is `dense.zarr` after an append of 0.csv that died just before its commit."""
    store = shutil.copytree(APPENDED / name, tmp_path / name)
    assert_holds(store, [0, 1, 2], tmp_path / "copy.zarr")
    with pytest.warns(streamhs.StreamhsWarning, match="as the batch from row 30"):
        streamhs.ingest(APPENDED / "2.csv", store, append=True, drop="text")
    assert_holds(store, [0, 1, 2, 2], tmp_path / "copy.zarr")
