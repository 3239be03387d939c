"""The project keeps its own rules: layers and documented examples."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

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
