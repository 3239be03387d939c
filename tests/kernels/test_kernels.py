import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamhs.kernels.band_gradient import BINS, REACH, band_sums
from streamhs.kernels.draws import uniforms
from streamhs.kernels.losses import Loss, loss_sums, loss_values
from streamhs.kernels.tiles import score_rows, weighted_sums

DTYPES = ["float16", "float32", "float64", "int8", "uint8"]


@st.composite
def cases(draw):
    """Rows, codes, a centre and weights that give scores of about unit spread."""
    n, d = draw(st.integers(1, 400)), draw(st.sampled_from([1, 3, 8, 13, 64, 200]))
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    X = random.uniform(0, 120, (n, d)).astype(dtype)
    centre = random.uniform(50, 70, d).astype(np.promote_types(dtype, np.float32))
    weights = random.standard_normal(d) / (35 * np.sqrt(d))
    return X, random.integers(0, 2, n).astype(np.uint8), centre, weights


def centred(X, centre):
    return X.astype(float) - centre


@given(cases())
def test_scores_match_numpy(case):
    X, _, centre, weights = case
    several, offsets = np.array([weights, -2 * weights]), np.array([0.5, -1])
    expected = several @ centred(X, centre).T + offsets[:, None]
    np.testing.assert_allclose(score_rows(X, centre, several, offsets), expected, atol=1e-5)


@given(cases(), st.integers(0, 400))
def test_a_row_has_the_same_score_in_any_chunk(case, cut):
    X, _, centre, weights = case
    whole, *parts = (
        score_rows(rows, centre, weights[None], np.ones(1)) for rows in (X, X[:cut], X[cut:])
    )
    np.testing.assert_array_equal(np.hstack(parts), whole)


@given(cases())
def test_weighted_sums_match_numpy(case):
    X, codes, centre, _ = case
    factors = np.array([np.ones(len(X)), 2.0 * codes - 1])
    np.testing.assert_allclose(
        weighted_sums(X, centre, factors), factors @ centred(X, centre), atol=0.02
    )


@given(cases(), st.integers(0, 400))
def test_band_sums_match_numpy_in_any_chunking(case, cut):
    X, codes, centre, weights = case
    parts = [
        band_sums(X[rows], codes[rows], centre, weights, 0.3, -0.7, 0.4)
        for rows in (slice(cut), slice(cut, None))
    ]
    pull, in_band, errors, histogram, moments = (a + b for a, b in zip(*parts, strict=True))

    p, y = centred(X, centre) @ weights, 2.0 * codes - 1
    inside = (p >= -0.7) & (p <= 0.4)
    assert in_band == inside.sum()
    assert errors == ((p + 0.3 > 0) != codes).sum()
    np.testing.assert_allclose(pull, (y * inside) @ centred(X, centre), atol=0.02)
    np.testing.assert_allclose(moments, [p.sum(), p @ p], atol=1e-3)
    for code in (0, 1):
        expected = np.histogram(p[codes == code], BINS, (-REACH, REACH))[0]
        # Rounding may move a row on a bin's edge.
        assert np.abs(np.cumsum(histogram[code] - expected)).max() <= 1
        assert histogram[code].sum() == expected.sum()


def reference_loss(m, loss):
    if loss == Loss.LOGISTIC:
        return np.logaddexp(0, -m)
    if loss == Loss.EXPONENTIAL:
        return np.exp(-m)
    if loss == Loss.HINGE:
        return np.where(abs(1 - m) < 0.01, (1.01 - m) ** 2 / 0.04, np.maximum(1 - m, 0))
    bump = np.polynomial.Polynomial([1, 0, -1]) ** 3
    return 1 - bump.integ(lbnd=-1)(np.clip(m, -1, 1)) / bump.integ(lbnd=-1)(1)


@given(cases(), st.sampled_from(Loss), st.booleans())
def test_loss_sums_match_numpy(case, loss, is_weighted):
    X, codes, centre, weights = case
    costs = np.arange(len(X), dtype=np.float32) % 3 if is_weighted else None
    total, gradient, errors, _ = loss_sums(X, codes, costs, centre, weights, 0.2, loss)

    costs = np.ones(len(X)) if costs is None else costs
    y = 2.0 * codes - 1
    m = y * (centred(X, centre) @ weights + 0.2)
    slopes = (reference_loss(m + 1e-6, loss) - reference_loss(m - 1e-6, loss)) / 2e-6
    expected = (costs * y * slopes) @ np.column_stack([centred(X, centre), np.ones(len(X))])
    assert total == pytest.approx(costs @ reference_loss(m, loss), rel=1e-5, abs=1e-5)
    assert errors == costs @ (m < 0)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=0.05)


@pytest.mark.parametrize("loss", Loss)
def test_losses_are_accurate_and_never_overflow(loss):
    m = np.linspace(-29, 29, 5801)
    np.testing.assert_allclose(loss_values(m, loss)[0], reference_loss(m, loss), 1e-9, 1e-12)
    values, slopes = loss_values(np.array([-1e30, -1e3, 1e3, 1e30]), loss)
    assert np.isfinite(values).all()
    assert np.isfinite(slopes.astype(np.float32)).all()
    assert (np.diff(values) <= 0).all()


@pytest.mark.parametrize("q", [0.3, 0.5, 1])
def test_q_fades_the_logistic_slope_by_a_power_of_the_probability(q):
    m = np.linspace(-29, 29, 5801)
    surprise, (values, slopes) = np.logaddexp(0, -m), loss_values(m, Loss.LOGISTIC, q)
    np.testing.assert_allclose(values, -np.expm1(-q * surprise) / q, 1e-8, 1e-12)
    np.testing.assert_allclose(slopes, -np.exp(-q * surprise) / (1 + np.exp(m)), 1e-8)


def test_the_band_gradient_is_that_of_the_ramp_loss():
    random = np.random.default_rng(0)
    X, codes = random.standard_normal((5000, 6)), random.integers(0, 2, 5000).astype(np.uint8)
    w = random.standard_normal(6)
    w /= np.linalg.norm(w)
    low, high = -0.9, 0.3

    def ramp_loss(v):
        return -np.mean((2.0 * codes - 1) * np.clip(X @ v / np.linalg.norm(v), low, high))

    pull = band_sums(X, codes, np.zeros(6), w, 0.0, low, high)[0] / len(X)
    differences = [(ramp_loss(w + h) - ramp_loss(w - h)) / 2e-7 for h in 1e-7 * np.eye(6)]
    np.testing.assert_allclose(pull - (pull @ w) * w, np.negative(differences), atol=1e-7)


@pytest.mark.parametrize(("theta", "t"), [(0.3, 0.0), (0.6, 1.0), (0.2, -1.5)])
def test_the_band_gradient_has_its_closed_form(theta, t):
    X = np.random.default_rng(1).standard_normal((1_000_000, 2), np.float32)
    codes = (X @ [np.cos(theta), np.sin(theta)] + t > 0).astype(np.uint8)
    middle, half = -t * np.cos(theta), np.sin(theta)
    pull = band_sums(
        X, codes, np.zeros(2, "f4"), np.array([1.0, 0]), t, middle - half, middle + half
    )[0]
    within_one_deviation = 0.682689
    expected = np.sqrt(2 / np.pi) * np.sin(theta) * np.exp(-(t**2) / 2) * within_one_deviation
    assert pull[1] / len(X) == pytest.approx(expected, abs=2e-3)


def test_a_large_mean_costs_no_precision():
    X = (1e6 + np.random.default_rng(0).standard_normal((100, 9))).astype(np.float32)
    centre, weights = np.full(9, 1e6, np.float32), np.linspace(-1, 2, 9)
    scores = score_rows(X, centre, weights[None], np.zeros(1))[0]
    np.testing.assert_allclose(scores, centred(X, centre) @ weights, atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_value_spoils_the_sums_even_with_no_weight(dtype, bad):
    X, codes = np.ones((300, 11), dtype), np.zeros(300, np.uint8)
    centre, weights = np.zeros(11, np.promote_types(X.dtype, np.float32)), np.zeros(11)
    for column in (2, 10):
        spoiled = X.copy()
        spoiled[299, column] = bad
        assert np.isnan(band_sums(spoiled, codes, centre, weights, 0, -1, 1)[-1]).all()
        for loss in Loss:
            assert np.isnan(loss_sums(spoiled, codes, None, centre, weights, 0, loss)[0])


EVERY_HALF = """
import numpy as np
from streamhs.kernels.tiles import score_rows
halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
for width in (1, 8):
    X = np.zeros((2**16, width), np.float16)
    X[:, 0] = halves
    scores = score_rows(X, np.zeros(width, "f4"), np.eye(1, width), np.zeros(1))[0]
    np.testing.assert_array_equal(scores, halves.astype("f4"))
"""


def test_every_float16_is_widened_exactly():
    exec(EVERY_HALF)


def test_float16_needs_no_special_instructions(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", EVERY_HALF], env=environment, check=True)


def test_chosen_rows_have_the_right_share_in_any_stride():
    positions = np.arange(1_000_000)
    mask = uniforms(positions, seed=3) <= 1 / 16
    for stride in (1, 2, 3, 16, 24):
        assert mask[::stride].mean() == pytest.approx(1 / 16, abs=0.005)
    np.testing.assert_array_equal(uniforms(positions[500:], seed=3) <= 1 / 16, mask[500:])
    assert (uniforms(positions, seed=4)[mask] <= 1 / 16).mean() / 16 == pytest.approx(
        1 / 256, abs=0.001
    )
