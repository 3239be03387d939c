import numpy as np
import pytest
import zarr

import streamhs
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError, StreamhsWarning


def labelled(*labels):
    return "a,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels))


@pytest.mark.parametrize(
    ("header", "label", "taken", "features"),
    [
        ("p,q,r", None, "r", ["p", "q"]),
        ("p,Target,r", None, "Target", ["p", "r"]),
        ("y,class,r", None, "class", ["y", "r"]),
        ("p,q,label", "P", "p", ["q", "label"]),
        ("p,q,r", 0, "p", ["q", "r"]),
        ("p,q,r", "-2", "q", ["p", "r"]),
        ("p,q,0", "0", "0", ["p", "q"]),
    ],
)
def test_choice_of_the_label_column(read, caplog, header, label, taken, features):
    table = read(f"{header}\n1,1,1\n0,0,0\n", label=label)
    assert (table.schema.label_name, table.schema.feature_names) == (taken, features)
    assert f"the label is column {taken!r}" in caplog.text


def test_drop_takes_names_and_positions(read):
    table = read("id,a,b,kind,z\n1,2,3,0,4\n5,6,7,1,8\n", drop=("ID", "2", "z"))
    assert (table.X.tolist(), table.labels) == ([[2], [6]], [0, 1])


@pytest.mark.parametrize("options", [{"label": "kind"}, {"label": 2}, {"drop": ("kind",)}])
def test_an_unknown_column_is_refused_with_the_known_ones(read, options):
    with pytest.raises(InputError, match=r"matches no column.*'a', 'label'"):
        read(labelled(0, 1), **options)


@pytest.mark.parametrize(
    ("cells", "labels", "y"),
    [
        (["Spam ", "ham", "SPAM", " spam"], ["Spam", "ham"], [0, 1, 0, 0]),
        (["+1", "-1", "1.0"], None, [1, -1, 1]),
        (["500", "20.0"], [20, 500], [1, 0]),
        (["1.5", "1"], [1, 1.5], [1, 0]),
        (["TRUE", "false"], [False, True], [1, 0]),
        (["other", "1"], ["1", "other"], [1, 0]),
        (["none", "-"], ["-", "none"], [1, 0]),
        (["caf\u00e9", "cafe\u0301", "tea"], ["caf\u00e9", "tea"], [0, 0, 1]),
    ],
)
def test_coding(read, cells, labels, y):
    table = read(labelled(*cells))
    assert repr(table.attributes["labels"]) == repr(labels)
    assert (table.y.tolist(), table.y.dtype) == (y, "int8")


@pytest.mark.parametrize(
    ("cells", "asked", "positive", "labels", "y"),
    [
        (["b", "Aa", "c"], "AA", "Aa", ["not Aa", "Aa"], [0, 1, 0]),
        (["1", "2"], "1.0", 1, [2, 1], [1, 0]),
        (["1", "2", "3"], 3, 3, ["not 3", "3"], [0, 0, 1]),
        (range(12_000), 11_999, 11_999, ["not 11999", "11999"], [0] * 11_999 + [1]),
    ],
)
def test_one_against_the_rest(read, cells, asked, positive, labels, y):
    table = read(labelled(*cells), positive=asked)
    assert (table.schema.positive, table.attributes["labels"]) == (positive, labels)
    assert table.y.tolist() == y


@pytest.mark.parametrize(
    ("cells", "positive", "message"),
    [
        ([0.5, 1, 1, 2, 2, 2], None, r"3 labels: 2 \(3, first in row 3\), 1 \(2, .*continuous"),
        (range(40_000), None, "more than 30,000 labels"),
        ([n / 7 for n in range(50_000)], None, r"up to row [\d,]+ has .*continuous.*--label"),
        (["1", "1.0", "+1"], None, "only 1 class"),
        ("aa", "a", "only 1 class"),
        ("ab", "c", r"'c' is not in .*'a' \(1, "),
    ],
)
def test_labels_that_make_no_classes(read, cells, positive, message):
    with pytest.raises(InputError, match=message):
        read(labelled(*cells), positive=positive)


def test_a_test_file_may_have_one_class(read):
    assert read(labelled("a"), like=Schema(1)).labels == ["a"]
    table = read(labelled("a", "b"), like=Schema(1, positive="c"))
    assert (table.y.tolist(), table.attributes["labels"]) == ([0, 0], ["not c", "c"])


def classes_from_each_kind_of_input(write, tmp_path, labels):
    X, y = np.arange(len(labels), dtype="f4")[:, None], np.array(labels, "T")
    store = zarr.create_group(tmp_path / "foreign.zarr")
    store["X"], store["y"] = X, y
    inputs = [(X, y.astype(object)), (tmp_path / "foreign.zarr",), (write(labelled(*labels)),)]
    model = streamhs.HalfspaceClassifier("convex", max_passes=1)
    return [model.fit(*data).classes_.tolist() for data in inputs]


def test_arrays_stores_and_files_merge_spellings_alike(write, tmp_path):
    labels = ["Caf\u00e9", "cafe\u0301", "tea", "tea "]
    assert classes_from_each_kind_of_input(write, tmp_path, labels) == [["Caf\u00e9", "tea"]] * 3


def test_two_spellings_alone_are_two_classes_everywhere(write, tmp_path):
    with pytest.warns(StreamhsWarning, match="only the labels .*taken for two classes"):
        assert classes_from_each_kind_of_input(write, tmp_path, list("aAaA")) == [["A", "a"]] * 3
