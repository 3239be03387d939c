"""The commands, flags, exit statuses and outputs of release 0.1.0."""

import json
import signal
import subprocess
import sys
import time

import pyarrow.csv
import pyarrow.parquet
import pytest
import typer
import zarr
from release import pins
from release.pins import FORMAT_1, assert_keys, assert_starts_with

import streamhs

# An argument is in capitals. A flag is followed by its default, or by ! if it is required.
READING = (
    "--label=None --positive=None --drop=None --missing=error --dtype=auto --separator=None "
    "--decimal=None --header/--no-header=None --x-name=X --y-name=y --json=False"
)
# --memory=auto is the released 1GB wherever that fits; see tests/engine/test_many_cores.py.
PASSES = f"{READING} --memory=auto --threads=None --scheduler=None --workers=None"
COMMANDS = {
    "demo": "",
    "generate": "OUT --rows! --features! --noise=0.05 --adversary=far --threshold=0.0 --seed=0 "
    "--draw=0 --dtype=float32 --compression=none --memory=1GB --overwrite=False --json=False",
    "ingest": f"FILES... --output/-o! {READING} --memory=1GB --compression=none --overwrite=False",
    "info": f"DATA... {PASSES} --check=False",
    "fit": f"DATA... --output/-o! {PASSES} --solver=auto --epsilon=None --class-weight=None "
    "--max-passes=None --seed=0 --whiten/--no-whiten=True --schedule=practical --loss=logistic "
    "--optimizer=lbfgs --alpha=0.0 --norm-bound=None --checkpoint=None",
    "predict": f"MODEL DATA... --output/-o! {PASSES} --overwrite=False",
    "evaluate": f"MODEL DATA... {PASSES}",
    "audit": f"MODEL DATA... --output/-o! {PASSES} --top=None --overwrite=False",
    "certify": f"MODEL DATA... --epsilon! {PASSES} --delta=0.05",
    "report": f"MODEL DATA... --output/-o! {PASSES} --epsilon=None --top=20",
    "plan": "--features! --epsilon! --delta=0.05 --solver=auto --json=False",
}


@pytest.fixture
def parsers(command, monkeypatch):
    """Each command's parser, from the Typer app that the command line runs."""
    apps = []
    monkeypatch.setattr(typer.Typer, "__call__", lambda app, **_: sys.exit(apps.append(app)))
    command("")
    return typer.main.get_command(apps[0]).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_arguments_flags_and_defaults(name, parsers):
    arguments, flags = [], set()
    for parameter in parsers[name].params:
        if parameter.param_type_name == "argument":
            arguments.append(parameter.name.upper() + "..." * (parameter.nargs == -1))
        else:
            ending = "!" if parameter.required else f"={parameter.default}"
            flags.add("/".join(parameter.opts + parameter.secondary_opts) + ending)
    released = COMMANDS[name].split()
    assert arguments == [word for word in released if word.isupper()]
    assert set(released) - set(arguments) - flags == set()
    assert [flag for flag in flags - set(released) if flag.endswith("!")] == []


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("--help", 0),
        ("fit -h", 0),
        ("info absent.zarr", 1),
        ("plan --features 3 --epsilon 2", 1),
        ("plan --features 3", 2),
        ("plan --features three --epsilon 0.05", 2),
        ("no-such-command", 2),
    ],
)
def test_exit_statuses(line, status, command):
    ending, out, err = command(line)
    assert ending == status
    assert bool(out) == (status == 0)
    assert err.startswith("Error:") == (status == 1)


def test_version(command):
    assert command("--version")[:2] == (0, f"streamhs {streamhs.__version__}\n")


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_exit_status_after_a_signal(sent, status, tmp_path):
    line = "-m streamhs generate --rows 100000000 --features 2"
    with subprocess.Popen(
        [sys.executable, *line.split(), tmp_path / "s.zarr"],
        # A shell starts a background job with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(tmp_path.glob("*/X/c")):
            time.sleep(0.01)
        process.send_signal(sent)
    assert process.returncode == status


INFO = (
    "rows features dtype bytes zarr_format chunks shards codecs mapped format_version "
    "feature_names label_name labels dropped_rows planted checked"
)
CERTIFICATE = {"": pins.CERTIFICATE, "normality": pins.NORMALITY, "worst_band": pins.BAND}
JSON_KEYS = {
    "generate new.zarr --rows 10 --features 2": {"": "store rows features"},
    "ingest DATA -o new.zarr": {"": f"store {INFO}", "labels": "label rows"},
    "info DATA": {"": INFO, "labels": "label rows", "planted": pins.PLANTED},
    "fit DATA -o new.json": {
        "": "model solver rows features classes rounds passes stop_reason validation seconds",
        "validation": pins.VALIDATION,
    },
    "predict MODEL DATA -o new.csv": {"": "output rows"},
    "evaluate MODEL DATA": {"": pins.EVALUATION},
    "audit MODEL DATA -o new.csv": {"": f"output rows most_suspect {pins.AUDIT}"},
    "certify MODEL DATA --epsilon 0.05": CERTIFICATE,
    "report MODEL DATA -o new.html": {
        "": f"report {pins.FINDINGS} verdict",
        "evaluation": pins.EVALUATION,
        "audit": pins.AUDIT,
        "soft_margins": pins.SOFT_MARGINS,
        "verdict": pins.STATEMENT,
        **{f"certificate.{path}": keys for path, keys in CERTIFICATE.items()},
    },
    "plan --features 3 --epsilon 0.05": {"": pins.PLAN},
}


@pytest.mark.parametrize("line", JSON_KEYS, ids=lambda line: line.split()[0])
def test_json_keys(line, command, planted_model, planted_store):
    paths = {"MODEL": str(planted_model), "DATA": str(planted_store)}
    status, out, err = command(" ".join(paths.get(word, word) for word in line.split()) + " --json")
    assert status == 0, err
    assert_keys(json.loads(out), JSON_KEYS[line])


SUSPECTS = {
    "row": "int64",
    "given": "string",
    "predicted": "string",
    "margin": "double",
    "flip_probability": "double",
}
COLUMNS = {
    "predict": {"row": "int64", "prediction": "string", "score": "double", "probability": "double"},
    "audit": SUSPECTS,
    "audit --top 5": SUSPECTS,
}


@pytest.mark.parametrize("kind", ["csv", "parquet", "zarr"])
@pytest.mark.parametrize("line", COLUMNS)
def test_output_columns(line, kind, command, tmp_path):
    out, released = tmp_path / f"out.{kind}", COLUMNS[line]
    status, _, err = command(f"{line} {FORMAT_1}/model.json {FORMAT_1}/store.zarr -o {out}")
    assert status == 0, err
    if kind == "zarr":  # A group's arrays have no order.
        table = pyarrow.table({name: zarr.open_group(out)[name][:].tolist() for name in released})
    else:
        table = {"csv": pyarrow.csv.read_csv, "parquet": pyarrow.parquet.read_table}[kind](out)
    assert_starts_with(table.column_names, " ".join(released))
    assert {name: str(table[name].type) for name in released} == released
