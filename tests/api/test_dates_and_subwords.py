import json
import runpy

import numpy as np
import pandas as pd
import pytest
import zarr

import streamhs
from streamhs import HalfspaceClassifier
from streamhs.support.errors import InputError

DATES = {"when": "date"}


def visits(n=600, seed=0):
    """Busy in the daytime, on working days."""
    minutes = np.random.default_rng(seed).integers(500_000, size=n)
    when = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(minutes, "min"))
    return pd.DataFrame({"when": when}), when.dt.hour.between(8, 17) & (when.dt.weekday < 5)


@pytest.fixture(scope="module")
def by_date():
    return HalfspaceClassifier(encode=DATES).fit(*visits())


def test_hours_and_weekdays_are_learned_and_can_be_shipped(by_date, tmp_path):
    X, y = visits(seed=1)
    assert by_date.score(X, y) > 0.98
    by_date.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["format_version"] == 3
    assert streamhs.load(tmp_path / "m.json").encode == DATES
    streamhs.export(by_date, tmp_path / "scorer.py")
    light = runpy.run_path(str(tmp_path / "scorer.py"))["predict_proba"](X.to_dict("records"))
    assert light == pytest.approx(by_date.predict_proba(X), abs=1e-6)


def test_a_zone_keeps_its_local_hours(by_date):
    X, _ = visits(20)
    zoned = X.assign(when=X["when"].dt.tz_localize("Asia/Tokyo"))
    assert by_date.decision_function(zoned) == pytest.approx(by_date.decision_function(X))


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"])
def test_a_column_shows_whether_its_day_comes_first(form, tmp_path):
    X, y = visits(60)
    for name, date_format in (("iso", None), ("short", form)):
        X.assign(busy=y).to_csv(tmp_path / f"{name}.csv", index=False, date_format=date_format)
        streamhs.ingest(tmp_path / f"{name}.csv", tmp_path / f"{name}.zarr", encode=DATES)
    iso, short = (zarr.open_group(tmp_path / f"{n}.zarr", mode="r") for n in ("iso", "short"))
    assert np.array_equal(iso["X/indices"][:], short["X/indices"][:])
    assert short.attrs["format_version"] == 3
    assert short.attrs["encoder"]["columns"][0]["day_first"] == form.startswith("%d")


def test_dates_of_unknown_order_are_refused_by_name(by_date):
    with pytest.raises(InputError, match=r"when.*4/7/2024.*day or the month first"):
        by_date.predict(pd.DataFrame({"when": ["4/7/2024"]}))


def test_subwords_recognise_forms_that_training_never_saw():
    stems = {"refund": 0, "возврат": 0, "退款申请": 0, "deliver": 1, "доставк": 1, "配送时间": 1}

    def texts(endings):
        cells = [f"please {stem}{ending}" for stem in stems for ending in endings]
        return pd.DataFrame({"text": cells}), np.repeat(list(stems.values()), len(endings))

    clf = HalfspaceClassifier(encode={"text": "subwords"}).fit(*texts(["s", "ed", "а", "ing"] * 3))
    assert clf.score(*texts(["able", "ами"])) == 1
