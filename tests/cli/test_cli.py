import csv
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest
import typer
import zarr
from typer.core import TyperCommand

import streamhs
from streamhs import cli


def result(command, line):
    status, out, err = command(f"{line} --json")
    assert status == 0, err
    return json.loads(out)


def test_from_generate_to_evaluate(command):
    shape = "--rows 50000 --features 8 --noise 0.05 --adversary pull --threshold -1"
    result(command, f"generate train.zarr {shape}")
    result(command, f"generate test.zarr {shape} --draw 1")
    facts = result(command, "info train.zarr --check")
    assert (facts["rows"], facts["features"], facts["planted"]["intercept"]) == (50000, 8, -1)

    fit = result(command, "fit train.zarr -o model.json")
    assert fit["passes"] == 1
    assert fit["stop_reason"].startswith("converged")
    scores = result(command, "evaluate model.json test.zarr")
    assert scores["rows"] == 50000
    assert scores["error"] == pytest.approx(0.05, abs=0.004)
    assert scores["disagreement"] < 0.002

    printed = command("fit train.zarr -o model.json")[1]
    for line in ("Held-out error", "95% interval", "logistic regression", "majority class"):
        assert line in printed


@pytest.mark.parametrize("suffix", ["csv", "parquet", "zarr"])
def test_predict_writes_what_python_computes(command, tmp_path, suffix):
    X, y, _ = streamhs.Oracle(3).sample(500)
    labels = np.where(y > 0, "=SUM(A1)", "[red]no")
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        rows = ([*row, label] for row, label in zip(X.tolist(), labels, strict=True))
        csv.writer(file).writerows([["a", "b", "c", "label"], *rows])
    assert "[red]no" in command("fit rows.csv -o model.json")[1]
    result(command, f"predict model.json rows.csv -o out.{suffix}")

    path, classifier = tmp_path / f"out.{suffix}", streamhs.load(tmp_path / "model.json")
    expected = classifier.predict(X).tolist()
    if suffix == "csv":
        table = {
            name: rest
            for name, *rest in zip(*csv.reader(path.read_text().split("\n")[:-1]), strict=True)
        }
        expected = [label.replace("=", "'=") for label in expected]
    elif suffix == "parquet":
        table = pyarrow.parquet.read_table(path).to_pydict()
    else:
        table = {
            name: array[:].tolist() for name, array in zarr.open_group(path, mode="r").arrays()
        }
    assert list(map(int, table["row"])) == list(range(500))
    assert table["prediction"] == expected
    np.testing.assert_array_equal(np.array(table["score"], float), classifier.decision_function(X))
    np.testing.assert_array_equal(
        np.array(table["probability"], float), classifier.predict_proba(X)[:, 1]
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.zarr -o out.json", "absent.zarr does not exist"),
        ("fit absent.csv -o out.json", "absent.csv"),
        ("fit good.zarr -o nowhere/out.json", "does not exist"),
        ("fit good.zarr -o good.zarr/zarr.json", "would change the input"),
        ("fit good.zarr -o out.json --solver magic", "one of auto, opgd, convex"),
        ("fit good.zarr -o out.json --memory plenty", "not a size"),
        ("fit good.zarr -o out.json --class-weight 5", "--class-weight"),
        ("fit good.zarr -o out.json --threads 0", "--threads 0"),
        ("fit short.zarr -o out.json", "100 rows but y has 99"),
        ("fit single.zarr -o out.json", "only 1 class"),
        ("fit fraction.zarr -o out.json", "0.5 (1, first in row 99)"),
        ("fit nan.zarr -o out.json", "nan.zarr: X[99, 2] is NaN"),
        ("predict model.json nan.zarr -o out.csv", "X[99, 2] is NaN"),
        ("predict model.json narrow.zarr -o out.csv", "has 2 features"),
        ("predict model.json good.zarr -o out.xlsx", ".csv, .parquet or .zarr"),
        ("predict good.zarr/zarr.json good.zarr -o out.csv", "is not a streamhs model"),
        ("info model.json", "model.json is a model, and data is needed here"),
        ("evaluate absent.json good.zarr", "no such model file"),
        ("generate good.zarr --rows 5 --features 2", "--overwrite"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(command, tmp_path, line, message):
    X, y, _ = streamhs.Oracle(3).sample(100)
    streamhs.HalfspaceClassifier().fit(X, y).save(tmp_path / "model.json")
    spoiled = X.copy()
    spoiled[99, 2] = np.nan
    stores = {"good": (X, y), "short": (X, y[1:]), "single": (X, abs(y)), "nan": (spoiled, y)}
    stores |= {"fraction": (X, np.append(y[:-1], 0.5)), "narrow": (X[:, :2], y)}
    for name, (features, labels) in stores.items():
        zarr.save_group(tmp_path / f"{name}.zarr", X=features, y=labels)
    before = sorted(tmp_path.rglob("*"))

    status, out, err = command(line)
    assert (status, out) == (1, "")
    assert err.startswith("Error: ")
    assert err.count("\n") == 1
    assert message in err
    assert sorted(tmp_path.rglob("*")) == before


def test_info_names_the_kept_columns_and_their_roles(command, tmp_path):
    (tmp_path / "t.csv").write_text("day,note,x,y\n1,a,0.5,0\n2,b,0.7,1\n")
    command("ingest t.csv --time day --keep note -o t.zarr")
    lines = [" ".join(line.split()) for line in command("info t.zarr")[1].splitlines()]
    assert {"Kept columns note, day", "Time column day"} <= set(lines)


@pytest.mark.parametrize(
    "line",
    [
        "fit a.csv -o m.json",
        "fit a.csv --seed=3 b.csv -om.json --no-whiten --alpha 1e-3 --label -1 --json",
        "fit -o m.json --drop x --drop 2 --missing error --no-header --epsilon 0.1 -- -a.csv",
        "predict m.json a.csv -o p.csv --top 2 --x-name X --overwrite",
        "generate s.zarr --rows 5 --features 2",
    ],
)
def test_a_well_formed_line_is_read_as_typer_would_read_it(line):
    name, *words = line.split()
    parser = typer.main.get_command(cli.app_for([name])).commands[name]
    ours, typers = (parser.context_class(parser) for _ in range(2))
    values = parser._plain_values(ours, words)
    TyperCommand.parse_args(parser, typers, words)

    def plain(params):
        return {k: list(v) or None if isinstance(v, list | tuple) else v for k, v in params.items()}

    assert repr(sorted(plain(values).items())) == repr(sorted(plain(typers.params).items()))


def test_control_characters_do_not_reach_the_terminal(command, tmp_path):
    X, y, _ = streamhs.Oracle(2).sample(100)
    zarr.save_group(tmp_path / "s.zarr", X=X, y=np.where(y > 0, "\x1b[2J", "b").astype("T"))
    assert r"\x1b[2J" in command("info s.zarr")[1]


def imported_by(code):
    probe = f"import sys\ntry:\n {code}\nfinally:\n print(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stderr.split()
    )


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    modules = imported_by(f"from streamhs.cli import main; sys.argv[1:] = {arguments}; main()")
    assert "typer" in modules
    assert not modules & {"numba", "dask", "sklearn", "zarr", "numpy"}


def test_fitting_does_not_wait_for_scikit_learn():
    modules = imported_by("import streamhs.workflows.train")
    assert "numba" in modules
    assert "sklearn" not in modules


def test_a_terminal_shows_the_round_the_speed_and_the_time_left(tmp_path):
    streamhs.generate(tmp_path / "s.zarr", 50_000, 4)
    screen, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "streamhs",
        "fit",
        "s.zarr",
        "-o",
        "m.json",
        "--solver",
        "opgd",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, env=environment):
        os.close(terminal)
        shown = b""
        with (
            os.fdopen(screen, "rb", buffering=0) as stream,
            pytest.raises(OSError, match="Input/output"),
        ):
            while True:
                shown += stream.read(4096)
    assert b"round 3" in shown
    assert b"%" in shown
    assert b"-:--:--" in shown


@pytest.mark.parametrize(
    "line",
    [
        "fit parts/*.csv -o parts/b.csv",
        "predict model.json parts/?.csv -o parts/b.csv",
        "ingest store.zarr/b.csv -o store.zarr --overwrite",
    ],
)
def test_an_input_behind_a_pattern_or_inside_the_target_is_kept(command, tmp_path, line):
    streamhs.generate("store.zarr", 100, 2)
    (tmp_path / "parts").mkdir()
    files = [tmp_path / name for name in ("parts/a.csv", "parts/b.csv", "store.zarr/b.csv")]
    for file in files:
        file.write_text("a,label\n1,0\n2,1\n")
    status, _, err = command(line)
    assert (status, "would change the input" in err) == (1, True)
    assert {file.read_text() for file in files} == {"a,label\n1,0\n2,1\n"}
