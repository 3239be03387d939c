import numpy as np
import pytest
import zarr

import streamhs
from streamhs.data.synthetic import ADVERSARIES
from streamhs.support.gaussian import disagreement, dkw_width, error_interval


@pytest.mark.parametrize("adversary", ADVERSARIES)
@pytest.mark.parametrize(("noise", "threshold"), [(0.01, -1.5), (0.15, 0.5)])
def test_every_adversary_spends_exactly_its_budget(adversary, noise, threshold):
    oracle = streamhs.Oracle(4, noise, adversary, threshold, seed=2)
    X, y, flipped = oracle.sample(200_000)
    assert flipped.mean() == pytest.approx(noise, abs=4 * np.sqrt(noise / len(y)))
    assert ((np.sign(X @ oracle.coef + threshold) != y) != flipped).sum() <= 1


def flipped_scores(adversary):
    oracle = streamhs.Oracle(4, 0.02, adversary, -0.5)
    X, _, flipped = oracle.sample(100_000)
    z = X @ oracle.coef - 0.5
    return z, z[flipped]


def test_adversaries_flip_where_they_should():
    z, far = flipped_scores("far")
    assert np.median(abs(far)) > 2 * np.median(abs(z))
    assert (flipped_scores("one-sided")[1] < 0).all()
    assert abs(flipped_scores("band")[1]).max() == pytest.approx(
        np.quantile(abs(z), 0.16), rel=0.05
    )
    assert np.median(abs(flipped_scores("margin")[1])) < 0.1


def test_a_store_holds_the_oracles_rows_whatever_its_chunks(tmp_path):
    for memory in ("32MB", "1GB"):
        path = tmp_path / f"{memory}.zarr"
        oracle = streamhs.generate(path, 70_000, 10, threshold=1, seed=5, memory=memory)
        store, expected = zarr.open_group(path, mode="r"), oracle.sample(70_000)
        np.testing.assert_array_equal(store["X"][:], expected.X)
        np.testing.assert_array_equal(store["y"][:], expected.y)
        assert store.attrs["planted"]["coef"] == oracle.coef.tolist()
        assert store.attrs["format_version"] == 1


def test_another_draw_has_fresh_rows():
    oracle = streamhs.Oracle(3)
    assert not np.isin(oracle.sample(50).X, oracle.sample(50, draw=1).X).any()


@pytest.mark.parametrize(
    "bad",
    [{"noise": 0.5}, {"noise": -1}, {"adversary": "x"}, {"features": 0}, {"rows": 0}, {"seed": -1}],
)
def test_bad_arguments_write_nothing(tmp_path, bad):
    with pytest.raises(streamhs.InputError, match=next(iter(bad))):
        streamhs.generate(tmp_path / "s.zarr", **{"rows": 10, "features": 2} | bad)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("angle", [0, 0.05, 1, 2.5, np.pi])
@pytest.mark.parametrize(("t", "s"), [(0, 0), (0, 1), (-1, 0), (1, 1), (0.5, -1), (-2, -1.5)])
def test_disagreement_matches_simulation(angle, t, s):
    X = np.random.default_rng(0).standard_normal((200_000, 2))
    w, v = np.array([2.0, 0]), np.array([np.cos(angle), np.sin(angle)])
    simulated = np.mean((X @ w + 2 * t > 0) != (X @ v + s > 0))
    assert disagreement(w, 2 * t, v, s) == pytest.approx(simulated, abs=0.004)


def test_disagreement_keeps_its_digits_at_tiny_angles():
    w, v = np.array([1.0, 0]), np.array([1, 1e-7])
    assert disagreement(w, 1, v, 1) == pytest.approx(1e-7 / np.pi * np.exp(-0.5), rel=1e-4)


def test_bounds_have_their_textbook_values():
    assert dkw_width(10_000, 0.05) == pytest.approx(0.013581, abs=1e-6)
    assert error_interval(0.1, 100) == pytest.approx((0.0552, 0.1744), abs=1e-4)
