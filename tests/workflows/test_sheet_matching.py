"""Answers land on the rows that they were given for, or the sheet is refused."""

import itertools

import numpy as np
import pandas as pd
import pytest
import zarr

import streamhs
from streamhs import InputError, source
from streamhs.data.dataset import Dataset
from streamhs.data.reader import ArrayReader
from streamhs.data.row_finding import positions_of_ids
from streamhs.model.schema import Schema
from streamhs.workflows.sheets.matching import could_be_copy

TABLE = pd.DataFrame(
    {
        "sku": [f"00{n}" for n in range(40)],
        "note": [f"note {n}" for n in range(40)],
        "x": np.arange(40.0),
        "label": ["a"] * 20 + ["b"] * 20,
    }
)


@pytest.fixture
def labels(rows_of, tmp_path):
    """The labels of a table after some sheets, as one string in the order of `x`."""
    numbers = itertools.count()

    def corrected(table, *sheets, **options):
        paths = [tmp_path / f"sheet{next(numbers)}.csv" for _ in sheets]
        for path, text in zip(paths, sheets, strict=True):
            path.write_text(text)
        table.to_csv(tmp_path / "rows.csv", index=False)
        options = options or {"drop": "sku"}
        X, y = rows_of(source(tmp_path / "rows.csv", corrections=paths, **options))
        return "".join(y[X[:, -1].argsort()])

    return corrected


def relabelled(**rows):
    changes = {row: label for label, own in rows.items() for row in own}
    return TABLE.assign(label=[changes.get(n, old) for n, old in enumerate(TABLE["label"])])


def sheet_of(rows, answers):
    lines = (f"{row},{TABLE['label'][row]},{answers.get(row, '')}\n" for row in rows)
    return "row,given,corrected\n" + "".join(lines)


def test_every_sheet_counts_and_a_later_one_overrules(labels):
    first, second = "row,given,corrected\n0,a,b\n1,a,b\n", "row,given,corrected\n1,b,a\n2,a,b\n"
    assert labels(TABLE, first, second)[:4] == "baba"
    assert labels(relabelled(b=[0, 2]), first, second)[:4] == "baba"
    with pytest.raises(InputError, match=r"line 2: 'given' is 'b', but row 1 .* earlier sheets"):
        labels(TABLE, second)


@pytest.mark.parametrize(
    "sheet",
    [
        sheet_of([0, 1], {0: "b", 1: "a"}),
        sheet_of([0, 10, 11], {0: "b", 10: "b"}),
        sheet_of([10, 0, 1], {10: "b"}),
    ],
    ids=["a confirmation", "flips alone", "rows without answers"],
)
def test_a_sheet_for_rows_in_another_order_is_refused(labels, sheet):
    moved = TABLE.iloc[[*range(35, 40), *range(35)]]
    with pytest.raises(InputError, match=r"'given' is 'a', but row \d of .* has 'b'.*--id"):
        labels(moved, sheet)


def test_typed_labels_contradict_by_their_spelling(labels):
    table = TABLE.assign(label=["4.1"] * 20 + ["4.10"] * 20)
    sheet = "row,given,corrected\n0,4.10,4.10\n"
    with pytest.raises(InputError, match=r"'given' is '4.10', but row 0 .* has '4.1'"):
        labels(table, sheet, label_type="text", drop="sku")


def test_a_given_label_may_be_another_spelling_or_the_rest(labels):
    assert labels(relabelled(A=[0]), "row,given,corrected\n1,A,b\n")[:3] == "AbA"
    assert labels(relabelled(c=[0]), "row,given,corrected\n0,not b,b\n")[:3] == "baa"


def test_answers_that_are_already_applied_do_no_harm(labels):
    assert labels(relabelled(b=[0, 1]), sheet_of([0, 1], {0: "b", 1: "b"}))[:3] == "bba"
    half_applied = sheet_of(range(12), {0: "b", 1: "b"})
    assert labels(relabelled(b=[0]), half_applied)[:3] == "bba"
    second_reviewer = sheet_of(range(12), dict.fromkeys(range(2, 12), "b"))
    assert labels(relabelled(b=[0]), second_reviewer)[:3] == "bab"


def test_a_kept_column_shows_moved_rows_whose_labels_fit(labels):
    sheet, options = "row,given,corrected,note\n1,a,b,note 1\n", {"keep": "note", "drop": "sku"}
    assert labels(TABLE, sheet, **options)[:3] == "aba"
    with pytest.raises(InputError, match=r"'note' is 'note 1', but row 1 .* has 'note 2'"):
        labels(TABLE[1:], sheet, **options)


def test_a_kept_column_is_not_taken_for_the_audits_own(labels):
    table = TABLE.drop(columns="sku").rename(columns={"note": "kind"})
    assert labels(table, "row,kind,corrected\n1,isolated,b\n", keep="kind")[:3] == "aba"
    with pytest.raises(InputError, match="'kind_kept' is 'note 7'"):
        labels(table, "row,kind,corrected,kind_kept\n1,isolated,b,note 7\n", keep="kind")


def test_ids_find_rows_in_any_order(labels):
    assert labels(TABLE[::-1], "row,given,corrected,sku\n1,a,b,001\n", id="sku")[:3] == "aba"
    assert labels(TABLE[::-1], "SKU;corrected\n002;b\n", id="sku")[:3] == "aab"
    assert labels(TABLE, "row,corrected\n0,b\n", id="sku")[:3] == "baa"


@pytest.mark.parametrize("cell", ["4006381333932", "4006381333932.0", "4.006381333932e+12"])
@pytest.mark.parametrize("kind", [int, float])
def test_an_id_is_the_same_as_an_integer_and_a_float(labels, cell, kind):
    table = TABLE.assign(sku=(4006381333931 + np.arange(40)).astype(kind))
    assert labels(table, f"sku,corrected\n{cell},b\n", id="sku")[:3] == "aba"


@pytest.mark.parametrize(
    ("ids", "sheet", "message"),
    [
        (None, "001,b\n7,b\nx,a\n", "line 3: .* no row with the id '7', 'x'.* as text"),
        (None, "001,b\n001,a\n", "line 3: id '001' is corrected to 'a', but to 'b' at .*line 2"),
        (None, ",b\n", "line 2: .* no row with the id ''"),
        ([*range(38), 3, 5], "1,b\n", "'sku' repeats '3', '5'"),
        (range(4006380000000, 4006380000040), "4.00638E+12,b\n", r"the id '4.00638E\+12'"),
    ],
)
def test_repeated_and_unknown_ids_are_named(labels, ids, sheet, message):
    with pytest.raises(InputError, match=message):
        labels(TABLE.assign(sku=ids) if ids else TABLE, f"sku,corrected\n{sheet}", id="sku")


def test_a_repeat_is_found_among_more_ids_than_fit_in_memory():
    ids = np.array([*map(str, range(999)), "500"], "T")
    schema, rows = Schema(1, roles={"id": "sku"}), ArrayReader(np.zeros((1000, 1)))
    with pytest.raises(InputError, match="repeats '500'"):
        positions_of_ids(Dataset(rows, None, schema, kept={"sku": ArrayReader(ids)}), ["1"], 5000)


def test_a_store_remembers_its_id_column(rows_of, tmp_path):
    store, sheet = tmp_path / "rows.zarr", tmp_path / "sheet.csv"
    sheet.write_text("sku,corrected\n0039,a\n")
    streamhs.ingest(TABLE[:30], store, id="sku", label="label")
    streamhs.ingest(TABLE[30:], store, append=True)
    assert zarr.open_group(store, mode="r")["kept_0"][:].tolist() == TABLE["sku"].tolist()
    assert rows_of(source(store, corrections=sheet))[1][-2:].tolist() == ["b", "a"]


@pytest.mark.parametrize(
    ("cell", "value", "is_copy"),
    [
        ("7", "007", True),
        ("4.00638E+12", "4006381333931", True),
        ("1234567890123450000", "1234567890123456789", True),
        ("0,33", "0.3333", True),
        ("TRUE", "true", True),
        ("'=1+1", "=1+1", True),
        ("1/5/24 13:30", "2024-01-05 13:30:59", True),
        ("45299", "2024-01-08", True),
        ("two\r\nlines", "two\nlines ", True),
        ("grÃ¶ÃŸe 5", "größe 5", True),
        ("?ód?", "Łódź", True),
        ("8", "7", False),
        ("4006381333932", "4006381333931", False),
        ("1234567890123456788", "1234567890123456789", False),
        ("1/6/24", "2024-01-05", False),
        ("2024-05-01", "2024-01-05", False),
        ("10.0.1.2", "10.0.2.1", False),
        ("C++", "C", False),
        ("хорошо", "плохо", False),
    ],
)
def test_what_a_spreadsheet_does_to_a_cell_is_no_contradiction(cell, value, is_copy):
    assert could_be_copy(cell, value) == is_copy
