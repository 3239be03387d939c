from dataclasses import replace

import numpy as np
import pytest
import zarr
from scipy.special import softmax

import streamhs
from streamhs.data.synthetic import ADVERSARIES, CLUSTER_ADVERSARIES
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


@pytest.mark.parametrize("adversary", CLUSTER_ADVERSARIES)
def test_many_classes_have_their_noise_overlap_and_correlation(adversary):
    oracle = streamhs.Oracle(16, 0.2, adversary, classes=7, overlap=0.3, correlation=0.8)
    X, y, flipped = oracle.sample(50_000)
    clean = replace(oracle, noise=0).sample(50_000)
    np.testing.assert_array_equal(X, clean.X)
    np.testing.assert_array_equal(flipped, y != clean.y)
    assert flipped.mean() == pytest.approx(0.2, abs=0.01)
    assert np.corrcoef(X[:, 4], X[:, 5])[0, 1] == pytest.approx(0.8, abs=0.1)
    shares = softmax(X @ oracle.coef.T, axis=1)
    assert np.mean(shares.argmax(axis=1) != clean.y) == pytest.approx(0.3, abs=0.01)
    assert shares.max(axis=1).mean() == pytest.approx(0.7, abs=0.01)
    pairs = len(set(zip(clean.y[flipped], y[flipped], strict=True)))
    assert (pairs == 7) == (adversary == "neighbour")
    given = shares[flipped, y[flipped]].mean()
    assert (given < 0.01) == (adversary == "far")


def test_a_store_holds_many_classes(command):
    assert command("generate many.zarr --rows 3000 --features 8 --classes 300")[0] == 0
    store, expected = zarr.open_group("many.zarr", mode="r"), streamhs.Oracle(8, classes=300)
    np.testing.assert_array_equal(store["y"][:], expected.sample(4000).y[:3000])
    np.testing.assert_array_equal(store["X"][:], expected.sample(4000).X[:3000])
    assert store["y"][:].max() == 299
    assert "300 clusters" in command("info many.zarr")[1]


def test_another_draw_has_fresh_rows():
    oracle = streamhs.Oracle(3)
    assert not np.isin(oracle.sample(50).X, oracle.sample(50, draw=1).X).any()


@pytest.mark.parametrize(
    "bad",
    [
        {"noise": 0.5},
        {"noise": -1},
        {"adversary": "x"},
        {"features": 0},
        {"rows": 0},
        {"seed": -1},
        {"classes": 1},
        {"classes": 10_001},
        {"threshold": 1, "classes": 3},
        {"adversary": "wedge", "classes": 3},
    ],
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
