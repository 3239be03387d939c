"""The commands, flags, exit statuses and outputs of releases 0.1.0 to 0.3.0."""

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
from release.pins import FORMAT_1, FORMAT_2, assert_keys, assert_starts_with

import streamhs

# An argument is in capitals. A flag is followed by its default, or by ! if it is required.
READING = (
    "--label=None --positive=None --drop=None --missing=error --dtype=auto --separator=None "
    "--decimal=None --header/--no-header=None --x-name=X --y-name=y --json=False "
    "--weight=None --encoding=None --labels=None --encode=None --keep=None --corrections=None "
    "--id=None --label-type=auto --quote=None --group=None --time=None --reviewed=None --votes=None"
)
# --memory=auto is the released 1GB wherever that fits; see tests/engine/test_many_cores.py.
PASSES = f"{READING} --memory=auto --threads=None --scheduler=None --workers=None"
COMMANDS = {
    "demo": "",
    "generate": "OUT --rows! --features! --noise=0.05 --adversary=far --threshold=0.0 --seed=0 "
    "--draw=0 --dtype=float32 --compression=none --memory=1GB --overwrite=False --json=False "
    "--classes=2",
    "ingest": f"FILES... --output/-o! {READING} --memory=1GB --compression=none --overwrite=False "
    "--layout=auto --append=False --scheduler=None --workers=None",
    "info": f"DATA... {PASSES} --check=False",
    "fit": f"DATA... --output/-o! {PASSES} --solver=auto --epsilon=None --class-weight=None "
    "--max-passes=None --seed=0 --whiten/--no-whiten=True --schedule=practical --loss=logistic "
    "--optimizer=lbfgs --alpha=0.0 --norm-bound=None --checkpoint=None --warm-start=None "
    "--boundary=None --lanes=None",
    "predict": f"MODEL DATA... --output/-o! {PASSES} --overwrite=False --top=1 --threshold=None "
    "--explain=None",
    "evaluate": f"MODEL DATA... {PASSES} --threshold=None",
    "audit": f"MODEL DATA... --output/-o! {PASSES} --top=None --overwrite=False --rank=evidence "
    "--spot-checks=0",
    "certify": f"MODEL DATA... --epsilon! {PASSES} --delta=0.05",
    "report": f"MODEL DATA... --output/-o! {PASSES} --epsilon=None --top=20",
    "bench": f"DATA... {PASSES}",
    "plan": "--features! --epsilon! --delta=0.05 --solver=auto --json=False",
    "export": "MODEL --output/-o! --json=False",
    "drift": f"MODEL DATA... {PASSES}",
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


TICKETS = f"{FORMAT_2}/encoded.json {FORMAT_2}/sparse.zarr"
INFO = (
    "rows features dtype bytes zarr_format chunks shards codecs mapped format_version "
    "feature_names label_name labels dropped_rows planted checked layout stored_values"
)
CERTIFICATE = {"": pins.CERTIFICATE, "normality": pins.NORMALITY, "worst_band": pins.BAND}
EVALUATION = {"": pins.EVALUATION, **pins.EVALUATION_TABLES}
AUDIT = {
    "": f"output rows most_suspect {pins.AUDIT_JSON}",
    "listed_kinds": pins.KINDS,
    "contradicted_kinds": pins.KINDS,
}
# MODEL and DATA have two classes. TICKETS is a model of three, and its sparse store.
JSON_KEYS = {
    "generate new.zarr --rows 10 --features 2": {"": "store rows features"},
    "ingest DATA -o new.zarr": {"": f"store {INFO}", "labels": "label rows"},
    "ingest DATA -o new.zarr --append": {"": "store rows features appended_rows"},
    "bench DATA": {
        "": "rows bytes threads read_limit round round_share round_in_memory fit_seconds "
        "fit_passes fit_is_measured bottleneck reason remedy"
    },
    "info DATA": {"": INFO, "labels": "label rows", "planted": pins.PLANTED},
    "fit DATA -o new.json": {
        "": "model solver rows features classes rounds passes stop_reason validation seconds",
        "validation": pins.VALIDATION,
    },
    "predict MODEL DATA -o new.csv": {"": "output rows"},
    "evaluate MODEL DATA": EVALUATION | {"by_threshold": pins.BY_THRESHOLD},
    "evaluate TICKETS": EVALUATION,
    "audit MODEL DATA -o new.csv": AUDIT,
    "audit TICKETS -o new.csv": AUDIT,
    "certify MODEL DATA --epsilon 0.05": CERTIFICATE,
    "report MODEL DATA -o new.html": {
        "": f"report {pins.FINDINGS} verdict next_steps",
        "evaluation": pins.EVALUATION,
        "audit": pins.AUDIT_JSON,
        "soft_margins": pins.SOFT_MARGINS,
        "verdict": pins.STATEMENT,
        **{f"certificate.{path}": keys for path, keys in CERTIFICATE.items()},
    },
    "report TICKETS -o new.html": {
        "": f"report {pins.FINDINGS} verdict next_steps",
        "evaluation": pins.EVALUATION,
        "audit": pins.AUDIT_JSON,
    },
    "plan --features 3 --epsilon 0.05": {"": pins.PLAN},
    "export MODEL -o new.py": {"": "output weights examples"},
    "drift MODEL DATA": {"": pins.DRIFT, "predicted": pins.CLASS_SHARE},
}


@pytest.mark.parametrize("line", JSON_KEYS)
def test_json_keys(line, command, planted_model, planted_store):
    paths = {"MODEL": str(planted_model), "DATA": str(planted_store), "TICKETS": TICKETS}
    status, out, err = command(" ".join(paths.get(word, word) for word in line.split()) + " --json")
    assert status == 0, err
    assert_keys(json.loads(out), JSON_KEYS[line])


SUSPECTS = {
    "row": "int64",
    "given": "string",
    "predicted": "string",
    "margin": "double",
    "flip_probability": "double",
    "kind": "string",
    "neighbour_support": "double",
    "suggested": "string",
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


@pytest.mark.parametrize(
    ("line", "released"),
    [
        ("predict", "row prediction score probability id"),
        (
            "predict --top 2",
            "row prediction score probability prediction_2 score_2 probability_2 id",
        ),
        ("audit", f"{' '.join(SUSPECTS)} corrected id"),
        ("audit --top 5 --spot-checks 5", f"{' '.join(SUSPECTS)} corrected id spot_check"),
        ("predict --explain 1", "row prediction score probability reason_1 effect_1 id"),
    ],
)
def test_columns_for_many_classes_and_a_kept_column(line, released, command, tmp_path):
    status, _, err = command(f"{line} {TICKETS} -o out.csv")
    assert status == 0, err
    assert_starts_with(pyarrow.csv.read_csv(tmp_path / "out.csv").column_names, released)


def test_a_generated_store_of_many_classes(command):
    assert command("generate s.zarr --rows 50 --features 2 --classes 3")[0] == 0
    planted = "noise adversary seed classes overlap correlation draw"
    assert_keys(json.loads(command("info s.zarr --json")[1]), {"": INFO, "planted": planted})
