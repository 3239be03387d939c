import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamhs
from streamhs.cli import demo
from streamhs.diagnostics.records import as_json, percentage


@pytest.fixture
def planted(halfspace, tmp_path):
    """Writes data.zarr, and its planted halfspace as model.json."""
    oracle = streamhs.generate(tmp_path / "data.zarr", 50_000, 4, 0.05, "far", memory="32MB")
    clf = halfspace(oracle.coef, memory="32MB")
    clf.save(tmp_path / "model.json")
    return clf


@pytest.mark.parametrize(
    ("line", "words", "fields"),
    [
        ("evaluate model.json data.zarr", "95% interval", {"rows": 50_000, "disagreement": 0}),
        ("audit model.json data.zarr -o out.csv --top 7", "told apart", {"listed": 7}),
        ("certify model.json data.zarr --epsilon 0.05", "Paper's bound", {"feasible": True}),
        ("certify model.json data.zarr --epsilon 0.002", "Not feasible", {"feasible": False}),
        ("report model.json data.zarr -o out.html", "Guarantee", {"report": "out.html"}),
        ("plan --features 10 --epsilon 0.05", "fitted", {"features": 10}),
    ],
)
def test_commands_print_for_people_and_for_programs(command, planted, line, words, fields):
    status, text, _ = command(line)
    assert status == 0 and words in text
    record = json.loads(command(f"{line} --json")[1])
    assert {name: record[name] for name in fields} == pytest.approx(fields)


def test_audit_writes_the_rows_that_python_gives(command, planted):
    command("audit model.json data.zarr -o out.csv --top 50")
    rows = streamhs.audit(planted, "data.zarr", top=50).rows
    np.testing.assert_array_equal(pd.read_csv("out.csv")["row"], rows)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("audit model.json data.zarr -o data.zarr --overwrite", "would change the input"),
        ("audit model.json data.zarr -o out.txt", "format is unknown"),
        ("audit model.json data.zarr -o out.csv --top 0", "top=0"),
        ("audit model.json absent.zarr -o out.csv", "does not exist"),
        ("report model.json data.zarr -o model.json", "would change the input"),
        ("report model.json data.zarr -o absent/out.html", "does not exist"),
        ("certify model.json data.zarr --epsilon 5", "epsilon=5.0"),
        ("plan --features 0 --epsilon 0.1", "features=0"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(command, planted, line, words):
    status, text, message = command(line)
    assert (status, text, message.count("\n")) == (1, "", 1) and words in message
    assert {path.name for path in Path().iterdir()} == {"data.zarr", "model.json"}


@pytest.mark.parametrize("name", ["evaluate", "audit", "soft_margins", "report"])
def test_a_value_that_is_not_finite_is_named(halfspace, name):
    X, y, _ = streamhs.Oracle(3).sample(100_000)
    X[99_999, 2] = np.nan
    with pytest.raises(streamhs.InputError, match=r"X\[99999, 2\] is NaN"):
        getattr(streamhs, name)(halfspace([1, 1, 0]), X, y)


def test_threads_and_a_cluster_give_the_same_findings(planted, tmp_path):
    distributed = pytest.importorskip("distributed")

    def findings(n_jobs):
        found = streamhs.report(planted.set_params(n_jobs=n_jobs), tmp_path / "data.zarr").findings
        return as_json(found), found.audit.rows.tolist()

    alone = findings(1)
    assert findings(2) == alone
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, processes=False, host="127.0.0.1", protocol="tcp", **loopback
        ) as c,
        distributed.Client(c),
    ):
        assert findings(None) == alone


def test_the_demo_replaces_its_own_report_and_no_other_file(command, monkeypatch):
    monkeypatch.setattr(demo, "ROWS", 5000)
    monkeypatch.setattr(demo, "FRESH_ROWS", 5000)
    Path("streamhs-demo.html").write_text("mine")
    status, text, _ = command("demo")
    assert status == 0 and "streamhs-demo-2.html" in text
    assert "Top suspects" in Path("streamhs-demo-2.html").read_text("utf-8")
    assert Path("streamhs-demo.html").read_text() == "mine"
    assert demo.report_path() == Path("streamhs-demo-2.html")


def test_the_commands_and_the_plan_load_nothing_heavy():
    code = "import sys, streamhs.cli, streamhs.diagnostics.theory.needs; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "numba", "dask", "matplotlib", "sklearn"} & set(loaded.stdout.split())


def test_percentages_keep_three_digits():
    shown = [percentage(share) for share in (0, 1, 0.5, 0.12345, 1.234e-7, 12.5)]
    assert shown == ["0%", "100%", "50%", "12.3%", "0.0000123%", "1250%"]


def test_kept_columns_stay_with_their_rows_in_every_output(command):
    table = pd.DataFrame({"id": [f"{k:04}" for k in range(300)], "a": np.linspace(-1, 1, 300)})
    table = table.assign(
        kind="=<b>", label=np.where((table["a"] > 0) ^ (table.index == 7), "p", "n")
    )
    table.assign(a=table["a"].where(table.index != 2)).to_csv("rows.csv", index=False)
    command("ingest rows.csv -o rows.zarr --keep id --keep kind --missing drop")
    command("fit rows.zarr -o model.json --solver convex")
    for line in ("predict", "audit --top 3"):
        assert command(f"{line} model.json rows.zarr -o out.csv")[0] == 0
        out = pd.read_csv("out.csv", dtype={"id": str})
        assert out["id"].tolist() == [f"{k:04}" for k in out["row"]]
        assert set(out.iloc[:, -1]) == {"'=<b>"}
    assert (out["id"][0], out["kind"][0], out.columns[-1]) == ("0007", "isolated", "kind_kept")
    report = streamhs.report(streamhs.load("model.json"), "rows.zarr")
    assert report.findings.audit.to_arrow()["id"][0].as_py() == "0007"
    assert "<bdi>0007</bdi>" in (page := report.html()) and "=&lt;b&gt;" in page
