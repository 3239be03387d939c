import json
import logging
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest

import streamhs
from streamhs import HalfspaceClassifier, InputError, source
from streamhs.files.sheet import has_answers

X = np.arange(8.0)[:, None]
PETS = np.array(["cat"] * 4 + ["dög"] * 4)


@pytest.fixture
def sheet(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        return tmp_path / "sheet.csv"

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("row,corrected\n1,dög\n6,cat\n", "utf-8"),
        ('Corrected ;note;ROW\r\ncat;"a;\r\nb";6\r\n;;2\r\n;;\r\n DÖG ;x,y;1,0\r\n', "utf-8-sig"),
        ("sep=;\nrow;corrected\n1;dög\n1;dög\n\n3\n6.0;cat\n4;dög", "utf-16"),
        ("Table 1\rrow\tcorrected\tcorrected\r1\t\tdög\r6\t'cat\t\r", "utf-8"),
        ('Review, March,\n,,\n"row","corrected"\n1,dög\n6,cat\n', "utf-8"),
        ("row|corrected\n1|dög\n6|cat\n", "cp1252"),
    ],
)
def test_a_file_is_taken_as_spreadsheets_save_it(rows_of, sheet, caplog, text, encoding):
    with caplog.at_level(logging.INFO, "streamhs"):
        _, labels = rows_of(source(X, corrections=sheet(text, encoding)), PETS)
    assert labels.tolist() == ["cat", "dög", "cat", "cat", "dög", "dög", "cat", "dög"]
    assert "changed 2 labels" in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('row,corrected,note\n1,cat,"a\nb"\n8,cat,\n', "line 4: row 8 is out of range"),
        ("row,corrected\n-1,cat\n", "line 2: row -1 is out of range"),
        ('row,corrected\n"1,000",cat\n', "line 2: row 1000 is out of range"),
        ("row,corrected\n1,cat\n2,cat\n1,dög\n", "line 4: row 1 .* 'cat' at .* line 2"),
        ("row,corrected\n1,cta\n", "line 2: 'cta' is not one of the labels"),
        ("row,corrected\n1.5,cat\n", "line 2: row is '1.5'"),
        ("row,corrected\n,cat\n", "line 2: row is ''"),
        ('row,corrected,note\n1,cat,"a\n2,cat,\n', "line 2: a quote is not closed"),
        ("row,given\n1,cat\n", "no column 'corrected'"),
        ("", "is empty"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_a_mistake_names_its_line(rows_of, sheet, text, words):
    with pytest.raises(InputError, match=words):
        rows_of(source(X, corrections=sheet(text)), PETS)


@pytest.mark.parametrize(
    ("text", "is_answered"),
    [
        ("row,corrected\n1, \n", False),
        ("a,b\n1,2\n", False),
        ('row,corrected\n1,a\n2,"b\n3,\n', True),
    ],
)
def test_even_a_broken_sheet_is_known_to_hold_answers(sheet, text, is_answered):
    assert has_answers(sheet(text), 32 * 10**6) == is_answered


def test_a_sheet_may_be_json_lines(rows_of, sheet):
    lines = sheet('{"row": 1, "corrected": "dög"}\n{"row": 2, "corrected": null}\n')
    assert rows_of(source(X, corrections=lines), PETS)[1][:3].tolist() == ["cat", "dög", "cat"]


@pytest.mark.parametrize("kind", ["int8", "bool", "float32", "dask"])
def test_numbers_are_corrected_from_parquet(rows_of, tmp_path, kind):
    pd.DataFrame({"row": [7, 0, 2], "corrected": [0, 1, np.nan]}).to_parquet(tmp_path / "s.parquet")
    y = np.arange(8) // 4
    y = dask.array.from_array(y, 3) if kind == "dask" else y.astype(kind)
    _, labels = rows_of(source(X, corrections=tmp_path / "s.parquet"), y)
    assert labels.tolist() == [1, 0, 0, 0, 1, 1, 1, 0]


@pytest.mark.filterwarnings("error")
def test_classes_are_found_after_the_corrections(sheet):
    y = np.where(np.arange(8) == 2, "cta", PETS)
    clf = HalfspaceClassifier("convex", alpha=0.01)
    clf.fit(source(X, corrections=sheet("row,corrected\n2,cat")), y)
    assert clf.classes_.tolist() == ["cat", "dög"]
    # The data lacks the second class until a correction names it.
    result = streamhs.evaluate(
        clf, source(X, corrections=sheet("row,corrected\n7,dög")), PETS[[0] * 8]
    )
    assert [found.rows for found in result.per_class] == [7, 1]


@pytest.mark.parametrize("is_file", [False, True])
def test_one_against_the_rest_takes_its_own_names_and_the_datas(sheet, tmp_path, caplog, is_file):
    y = np.array(["cat"] * 4 + ["dog", "eel"] * 2)
    pd.DataFrame({"a": X[:, 0], "label": y}).to_csv(tmp_path / "rows.csv", index=False)
    data, y = (tmp_path / "rows.csv", None) if is_file else (X, y)
    reviewed = source(data, corrections=sheet("row,corrected\n0,not cat\n1,eel\n4,cat\n5,not cat"))
    with caplog.at_level(logging.INFO, "streamhs"):
        clf = HalfspaceClassifier("convex", positive="cat", alpha=0.01).fit(reviewed, y)
    assert "changed 3 labels" in caplog.text
    assert [found.rows for found in streamhs.evaluate(clf, reviewed, y).per_class] == [5, 3]


def test_the_whole_loop_on_a_store_with_dropped_rows(command):
    random = np.random.default_rng(0)
    truth = random.integers(3, size=600)
    table = pd.DataFrame(10 * np.eye(3)[truth] + random.random((600, 3)), columns=list("abc"))
    names, is_wrong = np.array(["=ant", "bee", "cat"]), np.arange(600) % 20 == 7
    table.loc[::10, "a"] = np.nan
    table.assign(label=names[(truth + is_wrong) % 3]).to_csv("rows.csv", index=False)
    command("ingest rows.csv -o rows.zarr --missing drop")
    command("fit rows.zarr -o model.json --solver convex")
    command("audit model.json rows.zarr -o sheet.csv --top 30")
    sheet = pd.read_csv("sheet.csv")
    sheet.assign(corrected=sheet["suggested"]).to_csv("sheet.csv", index=False, sep=";")
    reviewed = Path("sheet.csv").read_bytes()

    fit = "fit rows.zarr -o better.json --solver convex --alpha 0.01 --checkpoint fit.db"
    assert "changed 30 labels" in command(f"{fit} --corrections sheet.csv")[2]
    assert command(fit)[0] == 1  # The checkpoint is for other labels.
    command("ingest rows.csv -o fixed.zarr --missing drop --corrections sheet.csv")
    for data in ("rows.zarr --corrections sheet.csv", "fixed.zarr"):
        assert json.loads(command(f"evaluate better.json {data} --json")[1])["error"] == 0
    assert json.loads(command("evaluate better.json rows.zarr --json")[1])["error"] == 30 / 540

    audit = "audit better.json rows.zarr -o sheet.csv"
    assert "would be lost" in command(audit)[2]
    assert "would change the input" in command(f"{audit} --corrections sheet.csv --overwrite")[2]
    assert Path("sheet.csv").read_bytes() == reviewed
    Path("sheet.csv").write_text("row,corrected\n10,bee\n")
    assert "line 2: row 10 was dropped" in command(f"{fit} --corrections sheet.csv")[2]
