import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import streamhs

NOTES = ["=1+1", 'said, "no", ', " two\nlines", "NA", "", "größe"]


@pytest.fixture
def frame(command, table):
    """It is in t.csv too, and its row 3 has a gap."""
    X, y = table
    frame = pd.DataFrame(X, columns=list("abcde")).assign(label=y, note=NOTES * 100)
    frame["id"] = [f"{row:03}" for row in range(600)]
    frame.loc[3, "a"] = None
    frame.to_csv("t.csv", index=False)
    return frame


def rows_in(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_kept_columns_reach_predict_and_audit_with_their_rows(command, frame):
    reading = "--keep id --keep note --missing drop"
    assert command(f"ingest t.csv -o a.zarr {reading}")[0] == 0
    assert command("ingest a.zarr -o b.zarr")[0] == 0
    assert command("fit b.zarr -o m.json --solver convex")[0] == 0
    assert streamhs.load("m.json").feature_names_in_.tolist() == list("abcde")
    for task in ("predict m.json b.zarr", f"predict m.json t.csv {reading}", "audit m.json b.zarr"):
        assert command(f"{task} -o out.csv")[0] == 0
        rows = rows_in("out.csv")
        assert list(rows[0])[-2:] == ["id", "note"]
        assert len(rows) == 599 or task.startswith("audit")
        for row in rows:
            note = NOTES[int(row["row"]) % 6].replace("=", "'=")
            assert (row["id"], row["note"]) == (row["row"].zfill(3), note)


def test_several_files_and_several_stores(command, frame):
    frame[4:300].to_csv("one.csv", index=False)
    frame[300:].iloc[:, ::-1].to_parquet("two.parquet")
    command("fit one.csv --keep id -o m.json --solver convex")
    command("ingest one.csv -o one.zarr --keep -1")
    command("ingest two.parquet -o two.zarr --keep id --keep note")
    for data in ("one.csv two.parquet --keep -1", "one.zarr two.zarr"):
        assert command(f"predict m.json {data} -o p.parquet")[0] == 0
        assert pd.read_parquet("p.parquet")["id"].tolist() == frame["id"][4:].tolist()
    assert "no kept column 'a'" in command("predict m.json one.zarr --keep a -o p.csv")[2]


def test_any_name_may_be_kept(command, frame):
    frame = frame.dropna().rename(columns={"id": "score", "note": '../a,"b"'})
    frame.to_csv("t.csv", index=False)
    keep = '--keep score --keep ../a,"b"'
    command(f"fit t.csv {keep} -o m.json --solver convex")
    assert command(f"predict m.json t.csv {keep} --keep b -o p.csv")[0] == 0
    assert list(rows_in("p.csv")[0])[-3:] == ["score_kept", '../a,"b"', "b"]
    assert command(f"predict m.json t.csv {keep} -o p.zarr")[0] == 0
    assert zarr.open_group("p.zarr")["___a__b_"][:2].tolist() == NOTES[:2]


def test_a_frames_kept_column_reaches_the_audit(frame):
    data = streamhs.source(frame, label="label", keep="id", missing="drop")
    found = streamhs.audit(streamhs.HalfspaceClassifier("convex").fit(data), data, top=5)
    np.testing.assert_array_equal(found.to_arrow()["id"], frame["id"][found.rows])


def test_a_text_may_be_both_encoded_and_kept(command):
    notes = [f"{word} film no. {row}" for row, word in enumerate(["good", "bad"] * 20)]
    pd.DataFrame({"note": notes, "label": [1, 0] * 20}).to_csv("t.csv", index=False)
    assert command("ingest t.csv -o t.zarr --encode note=text --keep note")[0] == 0
    command("fit t.zarr -o m.json --solver convex --alpha 0.01")
    command("predict m.json t.zarr -o p.csv")
    out = pd.read_csv("p.csv")
    assert (out["note"].tolist(), out["prediction"].tolist()) == (notes, [1, 0] * 20)
