import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from served_models import served

from streamhs.inputs.request import Request
from streamhs.workflows import serve


@pytest.mark.parametrize("kind", ["table", "hashed", "curved table"])
def test_a_small_file_gets_what_the_engine_gives(kind, command, monkeypatch):
    clf, X = served(kind)
    clf.save("model.json")
    X.assign(id=X.index)[:50].to_csv("rows.csv", index=False)
    line = "predict model.json rows.csv --keep id --explain 2 -o"
    light = command(f"{line} light.csv")
    monkeypatch.setattr(serve, "SMALL_FILE_BYTES", 0)
    assert command(f"{line} engine.csv")[::2] == light[::2]
    pd.testing.assert_frame_equal(pd.read_csv("light.csv"), pd.read_csv("engine.csv"), atol=1e-6)


@pytest.mark.parametrize("kind", ["table", "vector", "hashed", "curved table"])
def test_a_few_dicts_get_what_a_frame_gets(kind):
    clf, X = served(kind)
    rows = X[:20].to_dict("records")
    assert serve.scores_of_dicts(clf._model, Request(rows)) is not None
    np.testing.assert_allclose(clf.predict_proba(rows), clf.predict_proba(X[:20]), atol=1e-7)


def test_one_row_imports_nothing_that_is_slow(tmp_path):
    clf, X = served("text")
    clf.save(tmp_path / "model.json")
    X[:1].to_csv(tmp_path / "row.csv", index=False)
    python = [sys.executable, "-X", "importtime", "-m", "streamhs"]
    line = "predict model.json row.csv -o out.csv --explain 1"
    log = subprocess.run(python + line.split(), cwd=tmp_path, capture_output=True, text=True).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {
        "numba",
        "zarr",
        "dask",
        "scipy",
        "sklearn",
        "pandas.core",
        "rich.console",
        "pydantic",
    }
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == clf.predict(X[:1]).tolist()
