"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import streamhs
from streamhs.cli import app_for

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))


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


@pytest.fixture(params=["generated", "crowd-labelled"])
def news(request):
    """Rows with `text`, `embedding`, `split`, and labels: `noisy` and `gold`."""
    if request.param == "crowd-labelled":
        folder = request.getfixturevalue("shared_data") / "labelled" / "noisyag_news"
        table = pd.read_csv(folder / "table.csv.gz", keep_default_na=False)
        return table.assign(embedding=list(np.load(folder / "embeddings.npy")))
    X, noisy, _ = streamhs.Oracle(16, 0.3, "neighbour", classes=4).sample(4000)
    gold = streamhs.Oracle(16, 0, classes=4).sample(4000).y
    columns = {"embedding": list(X), "noisy": noisy, "gold": gold}
    return pd.DataFrame(columns).assign(text="news", split=np.repeat(["train", "test"], 2000))


def test_the_readmes_review_lowers_the_error(news, command):
    train, test = (news[news["split"] == part].reset_index() for part in ("train", "test"))
    train[["text", "embedding"]].assign(label=train["noisy"]).to_parquet("news.parquet")
    (script,) = (block for block in examples(PAGES[0], "sh") if "--reviewed" in block)
    for line in script.splitlines():
        if line.startswith("#"):
            sheet = pd.read_csv("suspects.csv")
            assert sheet["text"].tolist() == train["text"][sheet["row"]].tolist()
            sheet["corrected"] = train["gold"].to_numpy()[sheet["row"]]
            sheet.to_csv("suspects.csv", index=False)
        else:
            status, _, err = command(line.removeprefix("streamhs "))
            assert status == 0, err
    before, after = (
        streamhs.evaluate(streamhs.load(name), test[["embedding"]], test["gold"]).error
        for name in ("model.json", "better.json")
    )
    assert after < 0.95 * before


def test_every_public_name_and_flag_is_in_the_manual():
    names = {name for name in streamhs.__all__ if not name.startswith("_")}
    names |= set(streamhs.HalfspaceClassifier().get_params())
    for name, parser in typer.main.get_command(app_for([])).commands.items():
        names |= {name, *(flag for p in parser.params for flag in p.opts if flag.startswith("-"))}
    manual = "".join(page.read_text() for page in PAGES)
    assert names - set(re.findall(r"[\w-]+", manual)) == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_table_of_results_is_empty(page):
    assert re.findall(r"<!-- table: (\w+) -->\s*<!-- end -->", page.read_text()) == []
