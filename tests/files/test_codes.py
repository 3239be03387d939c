"""Codes keep their identity, as labels, as categories and as ids."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamhs
from streamhs import HalfspaceClassifier, InputError, StreamhsWarning, source
from streamhs.data.odd_labels import warn_of_odd_labels
from streamhs.files.columns.arrow_types import as_text
from streamhs.model.classes import code_text

CODES = ["07", "4.1", "4.10"]


def labelled(labels, separator=","):
    rows = "".join(f"{n % len(labels)},{label}\n" for n, label in enumerate(labels * 8))
    return f"a,label\n{rows}".replace(",", separator)


def classifier(**options):
    return HalfspaceClassifier("convex", alpha=1e-4, **options)


def test_labels_that_lose_digits_are_named(read):
    with pytest.warns(
        StreamhsWarning, match="'4.1' and '4.10' .*'07' becomes 7.*--label-type text"
    ):
        read(labelled(CODES))
    with pytest.raises(InputError, match=r"continuous.*--label-type text"):
        read(labelled(["4.1", "4.2", "4.3"]))


@pytest.mark.filterwarnings("error")
def test_plain_numbers_get_no_such_warning(read):
    assert read(labelled(["0", "1.0", "+1", "0.0"])).labels[:4] == [0, 1, 1, 0]


@pytest.mark.filterwarnings("error")
def test_typed_labels_last_through_a_store_a_model_and_a_sheet(write, tmp_path):
    file, store = write(labelled(CODES)), tmp_path / "rows.zarr"
    streamhs.ingest(file, store, label_type="text")
    streamhs.ingest(write(labelled(CODES[:1])), store, append=True)
    clf = classifier().fit(store)
    assert clf.classes_.tolist() == CODES
    assert streamhs.evaluate(clf, file).error == 0
    sheet = write("row,given,corrected\n1,4.1,4.10\n")
    result = streamhs.evaluate(clf, source(file, corrections=sheet))
    assert [found.rows for found in result.per_class] == [8, 7, 9]
    with pytest.raises(InputError, match=r"'4\.100', but the model knows only"):
        streamhs.evaluate(clf, write(labelled(["4.100", "07"])))


@pytest.mark.parametrize(("labels", "version"), [(["a", "1"], 1), (["07", "7"], 3)])
def test_only_labels_that_older_releases_would_misread_need_format_3(read, labels, version):
    assert read(labelled(labels), label_type="text").attributes["format_version"] == version


def test_typed_labels_cannot_join_a_store_of_numbers(write, tmp_path):
    streamhs.ingest(write(labelled(["7", "8"])), store := tmp_path / "rows.zarr")
    with pytest.raises(InputError, match="written without --label-type"):
        streamhs.ingest(write(labelled(["07"])), store, append=True, label_type="text")


def test_one_code_against_the_rest(write):
    file = write(labelled(CODES))
    clf = classifier(positive="4.10").fit(source(file, label_type="text"))
    assert [found.rows for found in streamhs.evaluate(clf, file).per_class] == [16, 8]


def test_typed_labels_in_other_inputs(write, read):
    X = np.arange(24.0)[:, None] % 3
    assert classifier().fit(source(X, label_type="text"), CODES * 8).classes_.tolist() == CODES
    assert read("07 1:1\n7 1:2\n", label_type="text").labels == ["07", "7"]
    assert read("a;label\n1,5;4,1\n2,5;4,10\n", label_type="text").labels == ["4,1", "4,10"]
    apart = read("a\n1\n2\n3\n", label_file=write("\n".join(CODES)), label_type="text")
    assert apart.labels == CODES


@pytest.mark.parametrize(
    ("text", "digits"),
    [("12.0", "12"), ("1.2e+10", "12000000000"), ("1.2345678E7", "12345678"), ("007.0", "007")]
    + [(code, code) for code in ("007", "4.10", "2E4", "1.25e+01")],
)
def test_a_whole_float_is_its_digits(text, digits):
    assert code_text(text) == digits


def test_floats_as_text():
    cells = pa.array([4006381333931.0, None, 0.5, -3.0, 1e300])
    assert as_text(cells).tolist() == ["4006381333931", None, "0.5", "-3", "1e+300"]


def test_a_code_is_one_category_as_an_integer_a_float_and_text():
    X, y = pd.DataFrame({"ean": 4006381333931 + np.arange(40) % 4}), np.arange(40) % 2
    clf = classifier(encode={"ean": "category"}).fit(X, y)
    for later in (X.astype(float), X.astype(str), X.astype(float).astype(str)):
        assert clf.score(later, y) == 1


@pytest.mark.parametrize("mark", ["|", "#", ", "])
def test_joined_labels_get_a_warning(mark):
    counts = dict.fromkeys(["a", "b", "c", f"a{mark}b"], 50)
    with pytest.warns(StreamhsWarning, match="seem to have several labels"):
        warn_of_odd_labels(counts, "y")


@pytest.mark.filterwarnings("error")
def test_marks_within_names_do_not():
    warn_of_odd_labels(dict.fromkeys(["C", "C#", "Paris, TX", "Paris", "sport|golf"], 50), "y")
