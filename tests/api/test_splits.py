"""Copies, groups and times stay together, so that the reported error is that on new data."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamhs import HalfspaceClassifier, InputError, StreamhsWarning, ingest, load, source

pytestmark = pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")


def coin_flips(rows, features, seed=0):
    """Only by memorising them can a model do better than one half."""
    random = np.random.default_rng(seed)
    return random.standard_normal((rows, features), "f4"), random.integers(2, size=rows)


def customers(count, visits, features):
    """Each has a coin flip for a label, and nearly the same features on every visit."""
    (X, y), who = coin_flips(count, features), np.repeat(np.arange(count), visits)
    return X[who] + 0.1 * coin_flips(len(who), features, 1)[0], y[who], who


def turning(rows, days=20):
    """The first column decides the label, until the second does in the last fifth of the days."""
    X, day = coin_flips(rows, 3)[0], np.arange(rows) * days // rows
    y = np.where(day < 0.8 * days, X[:, 0], X[:, 1]) > 0
    return pd.DataFrame(X, columns=list("abc")).assign(label=y, day=day)


def fitted(frame, memory="auto", **options):
    return HalfspaceClassifier(memory=memory).fit(source(frame, label="label", **options))


def is_a_coin_flip(model):
    low, high = model.validation_["interval"]
    return low - 0.02 < 0.5 < high + 0.02


def warnings_of(X, y=None, groups=None, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        HalfspaceClassifier(**options).fit(X, y, groups=groups)
    return " ".join(str(w.message) for w in caught if w.category is StreamhsWarning)


def test_copies_are_not_memorised_and_count_once():
    X, y = coin_flips(100, 60)
    model = HalfspaceClassifier().fit(np.tile(X, (6, 1)), np.tile(y, 6))
    assert is_a_coin_flip(model)
    assert np.ptp(model.validation_["interval"]) > 0.2


@pytest.mark.parametrize("by", ["copies", "groups"])
def test_sparse_rows_stay_together_out_of_core(by):
    X = sparse.random_array((6000, 50_000), density=4e-4, format="csr", dtype="f4", rng=0)
    who = np.random.default_rng(0).permutation(np.repeat(np.arange(6000), 8))
    X, y = X[who], coin_flips(6000, 1)[1][who]
    if by == "groups":
        X.data *= np.random.default_rng(1).uniform(0.9, 1.1, X.nnz)
    model = HalfspaceClassifier(memory="32MB", max_passes=3)
    assert is_a_coin_flip(model.fit(X, y, groups=who if by == "groups" else None))
    assert model.n_passes_ > 1


def test_a_notice_gives_the_share_of_repeats_and_their_reading(command):
    X, y = coin_flips(40, 3)
    for rows, reading in ((X, "taken as copies"), (X > 0, "taken as chance")):
        np.savetxt("rows.csv", np.tile(np.column_stack([rows, y]), (2, 1)), delimiter=",")
        said = " ".join(command("fit rows.csv -o model.json")[2].split())
        assert reading in said
        assert f"{1 - len(np.unique(rows, axis=0)) / 80:.1%} of the rows repeat" in said


def test_groups_report_the_error_on_new_customers():
    X, y, who = customers(60, 8, 40)
    assert HalfspaceClassifier().fit(X, y).validation_["error"] < 0.25
    assert is_a_coin_flip(HalfspaceClassifier().fit(X, y, groups=[f"c{k}" for k in who]))


def test_groups_that_share_a_row_stay_together():
    X, y = coin_flips(80, 60)
    groups = np.arange(400)
    assert is_a_coin_flip(
        HalfspaceClassifier().fit(np.tile(X, (5, 1)), np.tile(y, 5), None, groups)
    )


def test_a_few_large_groups_report_within_memory():
    X, y, who = customers(24, 6000, 12)
    validation = HalfspaceClassifier(memory="32MB").fit(X, y, groups=who).validation_
    assert np.ptp(validation["interval"]) > 0.4
    assert 5000 < validation["rows"] < 3 * 6000


def test_groups_follow_metadata_routing():
    X, y, who = customers(20, 3, 2)
    with sklearn.config_context(enable_metadata_routing=True):
        model = HalfspaceClassifier().set_fit_request(groups=True)
        options = {"cv": GroupKFold(2), "params": {"groups": who}, "return_estimator": True}
        found = cross_validate(make_pipeline(StandardScaler(), model), X, y, **options)
    assert "by group" in found["estimator"][0][-1].validation_["method"]


@pytest.mark.parametrize(("rows", "memory"), [(1000, "auto"), (150_000, "32MB")])
def test_the_latest_rows_report_and_are_still_learned_from(rows, memory):
    model = fitted(turning(rows).sample(frac=1, random_state=0), memory, time="day")
    assert model.validation_["method"] == "latest rows"
    assert model.validation_["error"] > 0.4
    assert list(model.feature_names_in_) == list("abc")
    without_the_latest = fitted(turning(rows).query("day < 16"), memory, drop="day")
    assert model.predict_proba([[0, 3, 0]])[0, 1] > 0.5
    assert model.coef_[0, 1] / model.coef_[0, 0] > abs(
        np.divide(*without_the_latest.coef_[0, 1::-1])
    )


@pytest.mark.parametrize(
    "written",
    [
        lambda day: day,
        lambda day: day.dt.tz_localize("UTC"),
        lambda day: day.dt.strftime("%d/%m/%Y"),
        lambda day: day.dt.strftime("%b %d, %Y 9:05 pm"),
        lambda day: "day " + day.dt.dayofyear.astype(str),
    ],
)
def test_times_may_be_numbers_dates_or_text(written):
    frame = turning(200)
    days = pd.Timestamp("2024-01-05") + pd.to_timedelta(5 * frame["day"], "D")
    expected = fitted(frame, time="day").validation_
    assert fitted(frame.assign(day=written(days)), time="day").validation_ == expected


def test_with_both_the_latest_groups_report():
    frame = turning(400).assign(who=np.arange(400) // 10)
    frame.loc[399, "who"] = 0
    validation = fitted(frame, time="day", group="who").validation_
    assert (validation["method"], validation["rows"]) == ("rows of the latest groups", 79)
    with pytest.warns(StreamhsWarning, match="all begin at about the same time"):
        fitted(frame.assign(who=np.arange(400) % 10), time="day", group="who")


def test_a_store_keeps_its_time_through_an_append(command):
    frame = turning(200)
    frame[:150].to_csv("early.csv", index=False)
    frame[150:].to_csv("late.csv", index=False)
    ingest("early.csv", "rows.zarr", time="day")
    ingest("late.csv", "rows.zarr", append=True)
    status, printed, _ = command("fit rows.zarr -o model.json --json")
    assert status == 0
    assert (found := json.loads(printed)["validation"])["method"] == "latest rows"
    assert found["rows"] == 40
    assert len(load("model.json").predict(frame[list("abc")])) == 200


@pytest.mark.parametrize(
    ("option", "values", "message"),
    [
        ("group", [1, 2] * 20, "'own' has only 2 groups in 40 rows"),
        ("group", [*range(39), None], "'own' is empty in row 39"),
        ("time", [1, 2] * 20, "'own' has only 2 values"),
        ("time", [None, *range(39)], "'own' is empty in row 0"),
        ("time", [*map(str, range(39)), "soon"], "'soon', which is no number, in row 39"),
        ("time", ["1/2/2024", "1/3/2024"] * 20, "not as clear a date as 2024-07-04"),
    ],
)
def test_a_column_that_cannot_split_the_rows_is_refused(option, values, message):
    with pytest.raises(InputError, match=message):
        fitted(turning(40).assign(own=values), **{option: "own"})


def test_groups_beside_an_array_are_checked():
    X, y = coin_flips(40, 2)
    with pytest.raises(InputError, match=r"groups has shape \(39,\), and X has 40 rows"):
        HalfspaceClassifier().fit(X, y, groups=range(39))
    with pytest.raises(InputError, match="groups is empty in row 39"):
        HalfspaceClassifier().fit(X, y, groups=[*range(39), np.nan])


def test_an_encoded_id_is_named_unless_it_is_the_group():
    X, y, who = customers(80, 4, 2)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(who=[f"c{k}" for k in who], label=y)
    frame["shop"] = [f"s{k}" for k in np.random.default_rng(0).integers(80, size=len(frame))]
    encode = {"who": "category", "shop": "category"}
    said = warnings_of(source(frame, label="label", encode=encode))
    assert "pass --group who" in said
    assert "shop" not in said
    assert "--group" not in warnings_of(source(frame, label="label", encode=encode, group="who"))


def test_ordered_rows_get_a_warning_unless_only_their_labels_are_sorted():
    frame = turning(6000)
    X, y = frame[list("abc")].to_numpy(), frame["label"].to_numpy()
    assert "--time" in warnings_of(*customers(60, 8, 40)[:2])
    by_label = np.lexsort((np.random.default_rng(0).random(len(y)), y))
    assert "--time" not in warnings_of(X[by_label], y[by_label])
