"""Each guide's commands run on files such as it describes, and do what it says."""

import json
import re
from pathlib import Path

import anndata
import distributed
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from served_models import customers

import streamhs

GUIDES = Path(__file__).parents[1] / "docs" / "guides"


@pytest.fixture
def follow(command):
    """Yields each command of a guide once it has run, with its output."""

    def run(guide, scheduler=""):
        for line in re.findall(r"^\$ streamhs (.*)", (GUIDES / guide).read_text(), re.MULTILINE):
            status, out, err = command(line.replace("tcp://scheduler:8786", scheduler))
            assert status == 0, err
            yield line, out

    return run


def test_embeddings(follow):
    X, noisy, _ = streamhs.Oracle(16, 0.3, "neighbour", classes=4).sample(3000)
    true = streamhs.Oracle(16, 0, classes=4).sample(3000).y
    table = pd.DataFrame({"id": [f"{k:05}" for k in range(3000)], "embedding": list(X)})
    table.assign(label=noisy)[:1500].to_parquet("crowd.parquet")
    table.assign(label=true)[1500:].to_parquet("checked.parquet")
    for line, _ in follow("embeddings.md"):
        if line.startswith("audit"):
            sheet = pd.read_csv("suspects.csv", dtype={"id": str})
            assert sheet["id"].tolist() == table["id"][sheet["row"]].tolist()
            sheet.assign(corrected=true[sheet["row"]]).to_csv("suspects.csv", index=False)
    before, after = (
        streamhs.load(name).score("checked.parquet") for name in ("model.json", "better.json")
    )
    assert after > before


def test_votes(follow):
    random, ids = np.random.default_rng(0), np.char.add("item ", np.arange(1500).astype(str))
    true = random.integers(3, size=1500)
    X = 3 * np.eye(3, 8)[true] + random.standard_normal((1500, 8))
    pd.DataFrame({"id": ids, "embedding": list(X)}).to_parquet("items.parquet")
    believed = np.where((true == 0) & (random.random(1500) < 0.6), 1, true)
    rows, who = np.repeat(range(1500), 3), random.integers(5, size=4500)
    labels = np.where(who == 0, random.integers(3, size=4500), believed[rows])
    pd.DataFrame({"id": ids[rows], "annotator": who, "label": labels}).to_csv("votes.csv")
    answered = set()
    for line, out in follow("votes.md"):
        assert ("from spot checks" in out) or not (line.startswith("fit") and "--reviewed" in line)
        if line.startswith("audit"):
            sheet = pd.read_csv(path := re.search(r"-o (\S+)", line)[1])
            assert answered.isdisjoint(sheet["id"])
            answered |= set(sheet["id"])
            sheet.assign(corrected=true[sheet["row"]]).to_csv(path, index=False)
    first, best = (streamhs.load(name) for name in ("model.json", "best.json"))
    assert [a["annotator"] for a in first.annotators_ if a["is_no_better_than_chance"]] == [0]
    assert 1 - best.score(X, true) < 0.5 * (1 - first.score(X, true))
    assert best.validation_["true_error"] == pytest.approx(1 - best.score(X, true), abs=0.03)


def test_tables(follow):
    random, n = np.random.default_rng(0), 2000
    plan, postcode = random.choice(["monthly", "yearly"], n), random.choice([1010, 2020, 3030], n)
    churned = random.random(n) < 0.02 + 0.4 * ((plan == "monthly") & (postcode == 2020))
    age = np.where(random.random(n) < 0.05, np.nan, random.integers(18, 80, n))
    columns = {"customer": range(n), "age": age, "plan": plan, "postcode": postcode}
    table = pd.DataFrame(columns).assign(churned=np.where(churned, "yes", "no"))
    table[:1500].to_csv("customers.csv", index=False)
    table[1500:].to_csv("later.csv", index=False)
    list(follow("tables.md"))
    flagged = pd.read_csv("at-risk.csv").query("prediction == 'yes'")["customer"]
    assert churned[flagged].mean() > 0.25
    assert "plan=monthly" in Path("report.html").read_text()


def test_sparse(follow):
    random, n, teams = np.random.default_rng(0), 300, np.array(["billing", "login", "shipping"])
    codes, cues = random.integers(0, 3, n), np.array(["invoice", "password", "parcel"])
    texts = [f"please help with my {cue} number {random.integers(2000)}" for cue in cues[codes]]
    pd.DataFrame({"text": texts, "team": teams[codes]}).to_csv("tickets.csv", index=False)
    pd.DataFrame({"text": ["I lost my password", "where is the parcel"]}).to_csv(
        "new.csv", index=False
    )
    X = scipy.sparse.random(n, 2000, 0.005, "lil", np.float32, random_state=0)
    X[np.arange(n), codes] = 2
    scipy.sparse.save_npz("X.npz", X.tocsr())
    np.save("y.npy", codes)
    types = pd.Categorical(teams[np.append((codes[0] + 1) % 3, codes[1:])])
    cells = pd.DataFrame({"cell_type": types}, index=pd.Index(map(str, range(n)), object))
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(X.tocsr(), cells).write_zarr("atlas.zarr")
    list(follow("sparse.md"))
    assert pd.read_csv("routed.csv")["prediction"].tolist() == ["login", "shipping"]
    assert streamhs.load("model.json").score(X, codes) > 0.95
    assert pd.read_csv("doubtful.csv")["row"][0] == 0


def test_daily(follow):
    random, cues = np.random.default_rng(0), {"billing": "invoice", "login": "password"}
    for day, rows in {"monday": 600, "tuesday": 300, "wednesday": 300}.items():
        cues |= {"shipping": "parcel"} if day == "wednesday" else {}
        teams = random.choice(list(cues), rows)
        texts = [f"please help with my {cues[team]} {random.integers(50)}" for team in teams]
        columns = {"age": random.integers(18, 80, rows), "text": texts, "label": teams}
        pd.DataFrame(columns).to_csv(f"{day}.csv", index=False)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        outputs = list(follow("daily.md", cluster.scheduler_address))
    checks = [json.loads(out)["drifted"] for line, out in outputs if line.startswith("drift")]
    assert checks == [[], ["text"]]
    *_, (_, refit), (_, timing) = outputs
    assert "1200 rows" in refit and "3 classes" in refit
    assert "Held back by" in timing
    assert streamhs.load("model.json").score("wednesday.csv") > 0.95


def test_service(follow, monkeypatch, tmp_path):
    table, churned, _ = customers(900)
    table = table[["age", "plan", "income"]]
    table.assign(churned=churned)[:600].to_csv("customers.csv", index=False)
    table.assign(income=table["income"] / 12)[600:].to_csv("requests.csv", index=False)
    *_, (_, check) = follow("service.md")
    assert json.loads(check)["drifted"] == ["income"]
    assert set(pd.read_csv("answers.csv")["reason_1"]) <= set(table)
    monkeypatch.syspath_prepend(tmp_path)
    code = re.search(r"```python\n(.*?)```", (GUIDES / "service.md").read_text(), re.DOTALL)[1]
    exec(code, found := {})
    row = {"age": 41, "plan": "monthly", "income": None}
    np.testing.assert_allclose(found["probabilities"], found["scorer"].predict_proba([row]))
