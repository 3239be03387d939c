import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from matplotlib.figure import Figure
from scipy.special import ndtr

import streamhs
from streamhs import HalfspaceClassifier, Oracle

NAMES = ["<script>x</script>", r"$\frac{$ & $a$", "温度\x07", "w" * 200]
LABELS = ["<img src=x onerror=y>", r"_$\nope$"]
FIGURES = {"errors", "margins", "rounds", "soft_margins", "certificate", "weights"}
BROWSER_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)
# A frame has just the width it is given, which a headless window does not.
FRAME = """<iframe srcdoc="{page}" width="{width}" height="800" onload="
  const page = this.contentDocument, root = page.documentElement;
  document.title = JSON.stringify({{
    overflow: root.scrollWidth - root.clientWidth,
    drawn: [...page.images].filter(image => image.naturalWidth && image.width >= 280).length,
    scripts: page.scripts.length,
    last_answer: page.querySelector('.next li').getBoundingClientRect().top,
    height: root.scrollHeight,
    heading: page.querySelector('h2').textContent,
  }})"></iframe>"""


@pytest.fixture(scope="module")
def report():
    X, y, _ = Oracle(4, 0.05, "far", 1).sample(20_000)
    X, y = pd.DataFrame(X, columns=NAMES), np.where(y > 0, *LABELS)
    return streamhs.report(HalfspaceClassifier().fit(X, y), X, y, epsilon=0.05)


@pytest.fixture(scope="module")
def page(report):
    return report.html()


def test_the_verdict_matches_the_findings(report, page):
    error, labels, guarantee = report.verdict
    assert error.tone == guarantee.tone == "good"
    assert "better than logistic regression" in error.text and "training rows" in error.text
    assert "cannot be told apart" in labels.text
    assert page.index(escape(error.text)) < page.index("<img")
    assert report.findings.margins.counts.sum() == 20_000


def test_a_poor_model_is_told_so(halfspace):
    oracle = Oracle(4, 0.01, "random")
    report = streamhs.report(halfspace(oracle.coef + 0.3), *oracle.sample(50_000)[:2])
    error, _, guarantee = report.verdict
    assert "worse than logistic" in error.text and "fails" in guarantee.text


def test_the_page_fetches_nothing_and_escapes_names_in_plots_too(page):
    assert "<script" not in page and LABELS[0] not in page and html.escape(LABELS[0]) in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    prefix = "data:image/svg+xml;base64,"
    assert len(sources) == len(FIGURES) and all(source.startswith(prefix) for source in sources)
    plots = [ElementTree.fromstring(base64.b64decode(s.removeprefix(prefix))) for s in sources]
    words = {text for plot in plots for text in plot.itertext()}
    assert {*NAMES[:2], "温度\\x07", *(f"Labelled {label}" for label in LABELS)} <= words


def test_figures_are_matplotlib_figures(halfspace):
    X, y, _ = Oracle(2).sample(500)
    figures = streamhs.figures(halfspace([1, 2]), X, y)
    assert set(figures) == FIGURES - {"rounds"}
    assert all(isinstance(figure, Figure) for figure in figures.values())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("zero weights", "no direction to test"),
        ("one class", "no logistic baseline"),
        ("one row", "Not applicable"),
        ("wide", "Not applicable"),
        ("convex on uniform rows", "used no bands"),
    ],
)
def test_odd_models_and_data_get_a_page_that_says_so(halfspace, case, words):
    d = 1100 if case == "wide" else 3
    X, y, _ = Oracle(d).sample({"one row": 1, "wide": 60}.get(case, 3000))
    clf = halfspace(np.full(d, float(case != "zero weights")))
    if case == "convex on uniform rows":
        X = ndtr(X)
        clf = HalfspaceClassifier("convex").fit(X, y)
    page = streamhs.report(clf, X, np.abs(y) if case == "one class" else y).html()
    assert words in page
    assert ("guarantee does not apply" in page) == (case == "convex on uniform rows")


@pytest.fixture(scope="module")
def many_class_page(many_scores):
    """Of 1,000 classes with long names, and a kept column of long texts."""
    oracle = Oracle(4, 0.1, "random", classes=1000)
    X, y, _ = oracle.sample(3000)
    names = np.array(
        [f"balance_not_updated_after_cheque_or_cash_deposit_{k:03}" for k in range(1000)]
    )
    frame = pd.DataFrame(X).add_prefix("x").assign(text="word " * 200)
    clf = many_scores(oracle.coef, names.tolist())
    return streamhs.report(clf, streamhs.source(frame, keep="text"), names[y]).html()


@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.parametrize(("name", "plots"), [("page", len(FIGURES)), ("many_class_page", 3)])
def test_a_browser_draws_the_page_within_its_width(request, name, plots, tmp_path, width):
    page = request.getfixturevalue(name)
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    frame = tmp_path / "frame.html"
    frame.write_text(FRAME.format(page=html.escape(page), width=width), "utf-8-sig")
    flags = [*BROWSER_FLAGS, f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    line = [browser, *flags, "--dump-dom", frame.as_uri()]
    dom = subprocess.run(
        line, capture_output=True, encoding="utf-8", timeout=120, check=True
    ).stdout
    seen = json.loads(re.search("<title>(.*?)</title>", dom)[1])
    assert seen.pop("last_answer") < 800 and seen.pop("height") < 25 * 800
    assert seen == {"overflow": 0, "drawn": plots, "scripts": 0, "heading": "Verdict"}


@pytest.mark.parametrize("epsilon", [None, 0.05])
def test_a_useless_model_gets_no_good_word(halfspace, epsilon):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((50_000, 4)), np.where(random.random(50_000) < 0.3, 1, -1)
    report = streamhs.report(halfspace([1, 0, 0, 0]), X, y, epsilon=epsilon)
    assert report.findings.certificate.feasible
    assert "good" not in {statement.tone for statement in report.verdict}
    assert "worse than always" in report.verdict[0].text
    assert any("far more than ε" in n for n in report.findings.certificate.notes) == bool(epsilon)
