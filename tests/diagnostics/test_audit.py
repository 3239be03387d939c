from functools import partial

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.special import expit

import streamhs
from streamhs import HalfspaceClassifier, InputError, Oracle, StreamhsWarning


@pytest.mark.parametrize(
    ("adversary", "epsilon", "threshold"),
    [("random", 0.05, 1), ("far", 0.05, 0), ("pull", 0.01, 1), ("one-sided", 0.01, 0)],
)
def test_the_top_suspects_are_planted_flips(adversary, epsilon, threshold):
    X, y, flipped = Oracle(8, epsilon, adversary, threshold).sample(50_000)
    top = int(flipped.sum())  # Sampling moves it by 4% from εN, which alone would miss the mark.
    result = streamhs.audit(HalfspaceClassifier().fit(X, y), X, y, top=top)
    assert len(result.rows) == top
    assert flipped[result.rows].mean() >= 0.97


@pytest.mark.parametrize("scale", [1e-6, 40])
def test_flip_rates_and_probabilities_are_recovered_beside_overlap(halfspace, scale):
    random = np.random.default_rng(0)
    X = random.standard_normal((200_000, 1))
    truth = random.random(len(X)) < expit((X[:, 0] + 0.5) / 0.15)
    flipped = random.random(len(X)) < np.where(truth, 0.02, 0.1)
    clf = halfspace([scale], scale * 0.5, classes=(False, True))
    result = streamhs.audit(clf, X, truth != flipped, top=30_000, rank="margin")
    assert result.flip_rates == pytest.approx((0.1, 0.02), rel=0.06)
    assert result.overlap == pytest.approx(0.15 * scale, rel=0.05)
    assert result.expected_flips == pytest.approx(flipped.sum(), rel=0.04)
    assert (np.diff(result.probabilities[result.given]) <= 0).all()
    for part in np.split(np.arange(30_000), 6):
        observed = flipped[result.rows[part]].mean()
        assert result.probabilities[part].mean() == pytest.approx(observed, abs=0.02)


def test_ties_break_alike_for_any_threads_and_any_number_of_pages(halfspace):
    random = np.random.default_rng(0)
    X, y = random.integers(-2, 3, (35_000, 1)).astype("float32"), random.choice([-1, 1], 35_000)
    settings = ({"memory": "32MB", "n_jobs": 1}, {"memory": "32MB", "n_jobs": 2}, {})
    audit = partial(streamhs.audit, X=X, y=y, top=10**12, rank="margin")
    first, *others = (audit(halfspace([1], **options)) for options in settings)
    np.testing.assert_array_equal(first.rows, np.argsort(y * X[:, 0], kind="stable"))
    for other in others:
        np.testing.assert_array_equal(other.rows, first.rows)
    np.testing.assert_array_equal(first.margins, (y * X[:, 0])[first.rows])
    np.testing.assert_array_equal(first.predicted, halfspace([1]).predict(X)[first.rows])


@pytest.mark.parametrize("kind", ["csv", "parquet", "zarr"])
def test_all_suspects_are_streamed_in_row_order(halfspace, tmp_path, kind):
    oracle = Oracle(4, 0.05, "random")
    X, y, flipped = oracle.sample(20_000)
    clf, out = halfspace(oracle.coef, memory="32MB"), tmp_path / f"suspects.{kind}"
    result = streamhs.audit(clf, X, y, top=None, out=out)
    if kind == "zarr":
        table = pd.DataFrame({name: array[:] for name, array in zarr.open_group(out).arrays()})
    else:
        table = getattr(pd, f"read_{kind}")(out)
    assert set(table) == {*result.to_arrow().column_names, *["corrected"] * (kind == "csv")}
    np.testing.assert_array_equal(table["row"], np.flatnonzero(flipped))
    np.testing.assert_array_equal(table["given"], -table["predicted"])
    assert result.listed == result.contradicted == flipped.sum()
    np.testing.assert_array_equal(result.rows, streamhs.audit(clf, X, y, top=len(result.rows)).rows)


def test_no_suspects_make_an_empty_table(halfspace, tmp_path):
    clf, out = halfspace([1], classes=("no", "yes")), tmp_path / "suspects.csv"
    result = streamhs.audit(clf, np.array([[-1.0], [2.0]]), ["no", "yes"], top=None, out=out)
    assert len(result.rows) == len(pd.read_csv(out)) == 0


def test_dropped_rows_keep_the_users_numbers(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((3000, 2)), columns=["a", "b"])
    wrong = frame["a"].iloc[1::7].abs().nlargest(5).index
    frame["label"] = np.where((frame["a"] > 0) != frame.index.isin(wrong), "yes", "no")
    frame.loc[::7, "b"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)
    streamhs.ingest(tmp_path / "rows.csv", tmp_path / "rows.zarr", missing="drop")
    clf = HalfspaceClassifier().fit(tmp_path / "rows.zarr")
    for data in (tmp_path / "rows.zarr", streamhs.source(tmp_path / "rows.csv", missing="drop")):
        assert set(streamhs.audit(clf, data, top=5).rows) == set(wrong)
        assert set(wrong) <= set(streamhs.audit(clf, data, top=None).rows)
        assert set(streamhs.report(clf, data, top=5).findings.audit.rows) == set(wrong)
    with pytest.raises(InputError, match="would change the input"):
        streamhs.audit(clf, tmp_path / "rows.csv", out=tmp_path / "rows.csv")


def test_a_constant_model_says_that_it_cannot_tell(halfspace):
    X, y, _ = Oracle(2).sample(100)
    with pytest.warns(StreamhsWarning, match="one score"):
        assert streamhs.audit(halfspace([0, 0], 1), X, y).flip_rates[0] is None


@pytest.mark.parametrize("top", [0, -3, 2.5, True, "10"])
def test_a_bad_top_is_refused(halfspace, top):
    with pytest.raises(InputError, match="whole number"):
        streamhs.audit(halfspace([1, 0]), *Oracle(2).sample(10)[:2], top=top)


def test_clean_labels_of_a_tiny_class_have_no_flip_rate(halfspace):
    X = np.random.default_rng(0).standard_normal((5000, 1)) - 2.9
    audit = streamhs.audit(halfspace([1]), X, np.where(X[:, 0] > 0, 1, -1))
    assert audit.flip_rates == pytest.approx((0, 0), abs=1e-3)
