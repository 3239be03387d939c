import numpy as np
import pandas as pd
import pytest

import streamhs

RNG = np.random.default_rng(0)
ROWS = np.arange(300)
SHUFFLE = RNG.permutation(300)


def id_warnings(recwarn, columns, y, **options):
    frame = pd.DataFrame({"noise": RNG.normal(size=300), **columns})
    streamhs.HalfspaceClassifier("convex", alpha=0.01, **options).fit(frame, y)
    return [str(warning.message) for warning in recwarn if "row id" in str(warning.message)]


@pytest.mark.parametrize(
    ("name", "ids", "y"),
    [
        ("n", 7 * ROWS, ROWS >= 150),
        ("n", ROWS, ROWS // 100),
        ("n", SHUFFLE, SHUFFLE >= 280),
        ("PassengerId", 7 * SHUFFLE, SHUFFLE >= 150),
    ],
)
def test_an_id_that_predicts_the_label_is_named(recwarn, name, ids, y):
    (message,) = id_warnings(recwarn, {name: ids}, y)
    assert f"{name!r} looks like a row id" in message
    assert f"--keep {name}" in message


def test_the_report_does_not_praise_such_a_model(recwarn):
    frame, y = pd.DataFrame({"noise": RNG.normal(size=300), "id": ROWS}), ROWS >= 150
    report = streamhs.report(streamhs.HalfspaceClassifier("convex").fit(frame, y), frame, y)
    assert report.verdict[0].tone == "bad"
    assert "'id' looks like a row id" in report.verdict[0].text
    assert "--keep id" in report.next_steps[0]


def test_also_among_sparse_text(recwarn):
    columns = {"zero": 0, "id": ROWS, "t": [f"a{row} b{row}" for row in SHUFFLE]}
    (message,) = id_warnings(recwarn, columns, ROWS >= 150, encode="auto")
    assert "'id' looks like" in message


@pytest.mark.parametrize(
    ("columns", "y"),
    [
        ({"id": ROWS}, SHUFFLE % 2),
        ({"paid": 7 * SHUFFLE}, SHUFFLE >= 150),
        ({"age": ROWS // 4}, ROWS >= 150),
    ],
)
def test_harmless_ids_and_real_features_get_no_warning(recwarn, columns, y):
    assert not id_warnings(recwarn, columns, y)
