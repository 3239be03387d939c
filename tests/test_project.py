"""The project keeps its own rules: its examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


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
