import ast
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import crc32c
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from served_models import KINDS, learner, served

import streamhs
from streamhs.model.light import weights_file
from streamhs.workflows.export import stand_ins


def imported(path):
    spec = importlib.util.spec_from_file_location("scorer", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def exported(clf, folder):
    streamhs.export(clf, folder / "scorer.py")
    return imported(folder / "scorer.py")


@pytest.fixture(scope="module")
def hashed(tmp_path_factory):
    clf, rows = served("hashed")
    return clf, rows[:1].to_dict("records")[0], exported(clf, tmp_path_factory.mktemp("hashed"))


@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_what_the_classifier_gives(kind, tmp_path):
    clf, X = served(kind)
    scorer, forms = exported(clf, tmp_path), [X]
    if isinstance(X, pd.DataFrame):
        forms += [X.iloc[:, ::-1].assign(other="x").to_dict("records")]
    if isinstance(X, np.ndarray) or kind == "table":
        forms += [np.asarray(X).tolist()]
    assert scorer.classes.tolist() == clf.classes_.tolist()
    for rows in forms:
        np.testing.assert_allclose(scorer.predict_proba(rows), clf.predict_proba(X), atol=1e-5)
        np.testing.assert_allclose(
            scorer.decision_function(rows), clf.decision_function(X), 0, 1e-4
        )
        assert scorer.predict(rows).tolist() == clf.predict(X).tolist()
    assert scorer.predict_proba([]).shape == (0, len(clf.classes_))

    examples = json.loads((tmp_path / "scorer.py.examples.json").read_text())
    np.testing.assert_allclose(scorer.predict_proba(examples["rows"]), examples["probabilities"])
    if kind != "wide":
        rows = (pd.DataFrame if isinstance(X, pd.DataFrame) else np.array)(examples["rows"])
        np.testing.assert_allclose(clf.decision_function(rows), examples["scores"], 0, 1e-4)
    if kind in ("table", "text"):
        assert not {row["income"] for row in examples["rows"]} & {*X["income"]}


@given(
    st.lists(st.tuples(st.text(), st.text() | st.floats() | st.integers()), min_size=1, max_size=20)
)
def test_odd_unicode_is_read_alike(hashed, cells):
    clf, row, scorer = hashed
    rows = [row | {"note": f"café{note} the", "city": city} for note, city in cells]
    np.testing.assert_allclose(
        scorer.predict_proba(rows), clf.predict_proba(pd.DataFrame(rows)), 0, 1e-5
    )


def test_values_may_be_text_as_a_csv_reader_gives_them(hashed):
    _, row, scorer = hashed
    as_text = {name.upper(): f" {value} " for name, value in (row | {"city": 12.0}).items()}
    assert (scorer.predict_proba([as_text]) == scorer.predict_proba([row | {"city": 12}])).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": None}, "Row 600, 'age': the value is missing"),
        ({"age": "n/a"}, "Row 600, 'age': the value is missing"),
        ({"income": np.inf}, "Row 600, 'income': the value is infinite"),
        ({"income": "much"}, "Row 600, 'income': 'much' is not a number"),
    ],
)
def test_a_bad_value_is_named(hashed, change, message):
    _, row, scorer = hashed
    with pytest.raises(ValueError, match=message):
        scorer.predict([row] * 600 + [row | change])


def test_rows_of_a_wrong_form_are_refused(hashed):
    _, row, scorer = hashed
    for rows, message in [
        (row, "Put a single row in a list"),
        ([{"agee": 3}], "lack 6 of the model's columns: 'age', "),
        ([[1, 2]], "have 2 values, and the model takes 6"),
        ([row, [1]], "Some rows are dicts"),
    ]:
        with pytest.raises(ValueError, match=message):
            scorer.predict(rows)


def test_it_runs_with_numpy_alone_and_holds_no_users_text(tmp_path):
    attack = '"""\nraise SystemExit(3)\n"""'
    X = pd.DataFrame({attack: ["good day", "bad day"] * 20})
    clf = learner(encode={attack: "text"}).fit(X, [attack, "b"] * 20)
    streamhs.export(clf, tmp_path / "scorer.py")
    streamhs.export(served("array")[0], tmp_path / "other.py")
    source = (tmp_path / "scorer.py").read_text("utf-8")
    assert source == (tmp_path / "other.py").read_text("utf-8")
    nodes = list(ast.walk(ast.parse(source)))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [node.names[0].name for node in nodes if isinstance(node, ast.Import)]
    assert {name.split(".")[0] for name in modules} - sys.stdlib_module_names == {"numpy"}

    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / part.name).symlink_to(part)
    script = "import scorer; print(scorer.predict(['A BAD day!'])[0])"
    run = [sys.executable, "-S", "-E", "-c", script]
    assert subprocess.run(run, cwd=tmp_path, capture_output=True, text=True).stdout == "b\n"


def test_no_name_in_it_is_undefined(tmp_path):
    streamhs.export(served("array")[0], tmp_path / "scorer.py")
    run = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select=F",
        tmp_path / "scorer.py",
    ]
    assert subprocess.run(run, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("damage", [lambda b: b[:-64], lambda b: b[:-9] + b"1" * 9, lambda b: b""])
def test_damaged_weights_are_refused(tmp_path, damage):
    streamhs.export(served("array")[0], tmp_path / "scorer.py")
    weights = tmp_path / "scorer.weights"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(OSError, match=r"scorer\.weights is damaged"):
        imported(tmp_path / "scorer.py")


def test_large_weights_are_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(weights_file, "_READ_BYTES", 100)
    clf, X = served("text")
    streamhs.export(clf, tmp_path / "scorer.py")
    scorer = weights_file.read_weights(tmp_path / "scorer.weights")
    assert not scorer.coef.flags.writeable
    assert scorer.predict(X).tolist() == clf.predict(X).tolist()


@given(st.binary(), st.integers(0, 2**32 - 1))
def test_the_stand_in_is_crc32c(data, start):
    assert stand_ins.crc32c(data, start) == crc32c.crc32c(data, start)


def test_the_command_names_its_files_and_spares_the_model(command):
    served("table")[0].save("model.weights")
    assert "would change the input" in command("export model.weights -o model.py")[2]
    assert "End it in .onnx or .py" in command("export model.weights -o model.txt")[2]
    written = json.loads(command("export model.weights -o scorer.py --json")[1])
    assert sorted(path.name for path in Path().iterdir()) == sorted(
        ["model.weights", *written.values()]
    )
