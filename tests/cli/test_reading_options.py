import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import streamhs


@pytest.fixture
def frame(table):
    X, y = table
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    return pd.DataFrame(X, columns=list("abcde")).assign(label=y, w=weights)


def test_a_weight_column_serves_every_step(command, frame):
    frame.to_csv("t.csv", index=False)
    assert command("ingest t.csv -o a.zarr --weight w")[0] == 0
    assert command("ingest a.zarr -o b.zarr --missing error")[0] == 0
    assert zarr.open_group("b.zarr").attrs["format_version"] == 2
    X, y, weights = frame[list("abcde")], frame["label"], frame["w"]
    expected = streamhs.HalfspaceClassifier("convex").fit(X, y, weights)
    for data in ("t.csv --weight w", "b.zarr"):
        assert command(f"fit {data} -o m.json --solver convex")[0] == 0
        np.testing.assert_allclose(streamhs.load("m.json").coef_, expected.coef_, atol=1e-3)
    evaluation = json.loads(command("evaluate m.json t.csv --weight w --json")[1])
    assert evaluation["error"] == pytest.approx(1 - expected.score(X, y, weights))
    assert command("predict m.json t.csv -o p.csv")[0] == 0
    assert pd.read_csv("p.csv")["prediction"].tolist() == expected.predict(X).tolist()


def test_a_model_remembers_that_gaps_were_filled_with_means(command, frame):
    frame.to_csv("t.csv", index=False)
    Path("gaps.csv").write_text("a,b,c,d,e\n,1,1,1,1\n" + f"{frame['a'].mean()},1,1,1,1\n")
    command("fit t.csv --drop w -o m.json --solver convex --missing mean")
    assert command("predict m.json gaps.csv -o p.csv")[0] == 0
    filled, typed = pd.read_csv("p.csv")["score"]
    assert filled == pytest.approx(typed, abs=1e-5)
    assert "is missing" in command("predict m.json gaps.csv -o q.csv --missing error")[2]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--label a --label b", 2, "a and b were both given"),
        ("--header --no-header", 2, "--header and --no-header"),
        ("--encode a=text --encode a=category", 1, "both text and category for 'a'"),
        ("--class-weight 0=1,0=2", 1, "two costs for '0'"),
        ("--label label --label=label --drop w --drop a --solver convex", 0, ""),
    ],
)
def test_a_repeated_option_never_loses_a_value(command, frame, options, status, words):
    frame.to_csv("t.csv", index=False)
    code, _, said = command(f"fit t.csv -o m.json {options}")
    assert code == status
    assert words in said
