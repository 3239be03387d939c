import numpy as np
import pandas as pd
import pytest

import streamhs
from streamhs import HalfspaceClassifier, InputError, StreamhsWarning
from streamhs.data.odd_labels import warn_of_odd_labels

pytestmark = pytest.mark.filterwarnings("error::streamhs.StreamhsWarning")


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"cat": 90, "Cat ": 2, "dog": 90, "eel": 90}, r"'Cat ' \(2 rows\) and 'cat' \(90 rows\)"),
        ({"new york": 9, "newyork": 9, "rome": 9}, "'new york' .* and 'newyork'"),
        ({"no": 9, "yes": 9, "yes.": 9}, r"'yes' .* and 'yes\.'"),
        ({"cat": 90, "dog": 90, "N/A": 40}, r"placeholder .* 'N/A' \(40 rows\)"),
        ({-1: 50, 0: 50, 1: 50, 2: 50}, "placeholder .* -1"),
        ({0: 50, 1: 50, 999: 50}, "placeholder .* 999"),
        ({"cat": 500, "dog": 400, "dgo": 3, "label": 1}, "stray .* 'label' .* 'dgo'"),
        ({f"user{k}": 1 + k % 2 for k in range(100)}, "100 different labels in 150 rows"),
    ],
)
def test_a_mistake_gets_one_warning_that_names_it(counts, words):
    with pytest.warns(StreamhsWarning, match=words) as caught:
        warn_of_odd_labels(counts, "y")
    assert len(caught) == 1


@pytest.mark.parametrize(
    "counts",
    [
        {-1: 50, 0: 50, 1: 50},
        dict.fromkeys(range(1000), 3),
        {k: 1 + 5000 // (k + 1) ** 2 for k in range(100)},
        {"common": 10**6, "rare": 300, "rarer": 100},
        {"a": 1, "b": 1, "c": 2},
    ],
)
def test_real_shapes_of_classes_get_none(counts, recwarn):
    warn_of_odd_labels(counts, "y")
    assert not recwarn


@pytest.fixture(params=["array", "file"])
def labelled(request, tmp_path):
    """Rows with these labels in turn, as arguments for fit."""

    def make(*labels):
        y = np.tile(labels, 30)
        X = pd.DataFrame({"a": np.arange(len(y)) % len(labels) + 0.5})
        X.assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
        return (X, y) if request.param == "array" else (tmp_path / "rows.csv",)

    return make


@pytest.mark.parametrize("labels", [("Ham", "ham", "spam"), ("Ham", "ham", "spam", "eggs")])
def test_fit_warns_once(labelled, labels):
    with pytest.warns(StreamhsWarning, match="'Ham'.* and 'ham'") as caught:
        HalfspaceClassifier("convex", alpha=0.01).fit(*labelled(*labels))
    assert len(caught) == 1


@pytest.mark.parametrize("trained", [("cat", "dog"), ("cat", "dog", "eel")])
def test_unseen_labels_are_named_beside_a_positive_one(labelled, tmp_path, trained):
    clf = HalfspaceClassifier("convex", positive="cat", alpha=0.01).fit(*labelled(*trained))
    clf.save(tmp_path / "model.json")
    clf = streamhs.load(tmp_path / "model.json")
    assert streamhs.evaluate(clf, *labelled(*trained)).error == 0
    for labels, named in [
        (("cat", "Dog", "cta", "fox"), "'cta', 'fox'"),
        (("cat", "fox"), "'fox'"),
    ]:
        with pytest.warns(StreamhsWarning, match=f"never saw.*: {named}\\."):
            streamhs.evaluate(clf, *labelled(*labels))


def test_otherwise_they_are_all_named_in_an_error(labelled):
    clf = HalfspaceClassifier("convex", alpha=0.01).fit(*labelled("cat", "dog", "eel"))
    with pytest.raises(InputError, match=r"is 'cta'.* Nor does it know 'fox'"):
        streamhs.evaluate(clf, *labelled("cat", "cta", "fox"))
