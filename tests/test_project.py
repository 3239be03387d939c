"""The project keeps its own rules: layers, documented examples and stored formats."""

import ast
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import streamhs

ROOT = Path(__file__).parents[1]
VERSION_1 = Path(__file__).parent / "format_1"

LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"api"},
    {"estimator", "inputs"},
    {"training", "prediction", "ingestion", "description"},
    {"diagnostics"},
    {"solvers"},
    {"engine"},
    {"data"},
    {"kernels"},
    {"model", "settings", "terminal"},
    {"calibration", "gaussian", "schema", "paths", "sizes"},
    {"events"},
    {"errors", "_version"},
]


def test_imports_run_downward():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    upward = []
    for file in (ROOT / "streamhs").rglob("*.py"):
        own = file.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "streamhs":
                for other in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    if other != own and depth[other] <= depth[own]:
                        upward.append(f"{file.name} imports {other}")
    assert not upward


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page, "python")), {})


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "console")], ids=lambda p: p.name)
def test_console_examples_run(page, command):
    """Blocks marked `console` run. Those marked `sh` need make, a cluster or the user's files."""
    for line in "".join(examples(page, "console")).splitlines():
        status, _, err = command(line.removeprefix("$ streamhs "))
        assert status == 0, err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_store_and_a_model_of_format_1_open():
    classifier = streamhs.load(VERSION_1 / "model.json")
    assert classifier.classes_.tolist() == ["ham", "spam"]
    assert classifier.feature_names_in_.tolist() == ["a", "b", "c"]
    expected = np.loadtxt(VERSION_1 / "expected.csv", delimiter=",", skiprows=1, usecols=(0, 2, 3))
    store = VERSION_1 / "store.zarr"
    np.testing.assert_allclose(classifier.decision_function(store), expected[:, 1], atol=1e-12)
    np.testing.assert_allclose(classifier.predict_proba(store)[:, 1], expected[:, 2], atol=1e-12)
    assert sorted(streamhs.audit(classifier, store, top=1000).rows) == expected[:, 0].tolist()


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    checkpoint = shutil.copy(VERSION_1 / "checkpoint.db", tmp_path)
    resumed = streamhs.HalfspaceClassifier(checkpoint=checkpoint).fit(VERSION_1 / "store.zarr")
    assert resumed.n_passes_ == 0
    fresh = streamhs.HalfspaceClassifier().fit(VERSION_1 / "store.zarr")
    np.testing.assert_array_equal(resumed.coef_, fresh.coef_)
