import numpy as np
import pytest
from scipy.optimize import brentq

import streamhs
from streamhs import InputError, Oracle
from streamhs.data.synthetic import ADVERSARIES
from streamhs.diagnostics.theory.feasibility import paper_bound, sharp_bound
from streamhs.support.gaussian import disagreement


def turned(oracle, share, toward):
    """The planted direction, turned until it disagrees with itself on `share` of the rows."""
    w, t = oracle.coef, oracle.threshold
    across = toward - (toward @ w) * w
    across /= np.linalg.norm(across)
    slope = brentq(
        lambda s: disagreement((w + s * across) / np.hypot(1, s), t, w, t) - share, 1e-6, 10
    )
    return (w + slope * across) / np.hypot(1, slope)


@pytest.mark.parametrize("adversary", ADVERSARIES)
def test_the_planted_halfspace_is_feasible_and_one_off_by_four_epsilon_is_not(halfspace, adversary):
    oracle = Oracle(8, 0.01, adversary, threshold=1)
    X, y, _ = oracle.sample(2_000_000)
    planted = streamhs.certify(halfspace(oracle.coef, 1), X, y, epsilon=0.01)
    assert planted.feasible and planted.paper_feasible
    assert planted.guarantee_applies and planted.enough_rows
    assert planted.smallest_epsilon <= 0.01
    # Toward the adversary's own direction, where the flips hide a turn best, and away from it.
    pull = np.einsum("i,ij->j", y, X, dtype=float)
    for toward in (pull, -pull):
        off = streamhs.certify(halfspace(turned(oracle, 0.04, toward), 1), X, y, epsilon=0.01)
        assert off.feasible is False
        assert off.smallest_epsilon > 0.01


def test_the_worst_band_matches_numpy_and_sets_the_smallest_epsilon(halfspace):
    oracle = Oracle(4, 0.01, "pull")
    X, y, _ = oracle.sample(30_000)
    coef = turned(oracle, 0.08, np.ones(4))
    result = streamhs.certify(halfspace(coef), X, y, epsilon=0.01)
    band = result.worst_band

    root = np.linalg.cholesky(np.cov(X.T, bias=True))
    Z, w = (X - X.mean(axis=0, dtype=float)) @ np.linalg.inv(root).T, coef @ root
    w /= np.linalg.norm(w)
    inside = (band.low < Z @ w) & (band.high >= Z @ w)
    pull = (y * inside) @ Z / len(y)
    assert band.mass == pytest.approx(inside.mean(), rel=1e-3)
    assert band.gradient == pytest.approx(np.linalg.norm(pull - (pull @ w) * w), rel=1e-3)
    assert np.nanmax(result.usage) == result.bound_used > result.paper_bound_used
    for factor, feasible in ((1.001, True), (0.999, False)):
        epsilon = factor * result.smallest_epsilon
        assert streamhs.certify(halfspace(coef), X, y, epsilon=epsilon).feasible is feasible


def test_the_sharp_bound_is_what_flipping_both_tails_gives():
    v = np.sort(np.abs(np.random.default_rng(0).standard_normal(10**6)))
    for mass in (0.005, 0.05, 1.0):
        flipped = v[-round(min(0.01 / mass, 1) * len(v)) :]
        bound = sharp_bound(np.array(mass), 0.01)
        assert bound == pytest.approx(2 * mass * flipped.sum() / len(v), rel=0.01)
        assert bound < paper_bound(np.array(mass), 0.01)


def test_units_correlation_and_redundant_columns_change_nothing(halfspace):
    oracle = Oracle(5, 0.02, "far", 0.5)
    X, y, _ = oracle.sample(200_000)
    mixing = np.random.default_rng(0).standard_normal((5, 5)) * np.geomspace(1e-4, 1e4, 5)
    mixed = X @ mixing + 1e5
    wider = np.column_stack([mixed, np.full(len(X), 0.1), 2 * mixed[:, 4]])
    coef = np.append(np.linalg.solve(mixing, oracle.coef), [3, 0])
    plain = streamhs.certify(halfspace(oracle.coef), X, y, epsilon=0.02)
    result = streamhs.certify(halfspace(1e3 * coef, 7), wider, y, epsilon=0.02)
    assert result.feasible and result.guarantee_applies
    assert result.bound_used == pytest.approx(plain.bound_used, rel=0.01)


@pytest.mark.parametrize("d", [8, 64])
@pytest.mark.parametrize("law", ["correlated", "uniform", "heavy-tailed"])
def test_only_normal_features_pass_the_test_of_normality(halfspace, law, d):
    random, shape = np.random.default_rng(d), (500_000, d)
    if law == "correlated":
        X = random.standard_normal(shape, np.float32) @ random.random((d, d), np.float32) + 100
    elif law == "uniform":
        X = random.random(shape, np.float32)
    else:
        X = random.standard_normal(shape, np.float32)
        X /= np.sqrt(random.chisquare(5, (len(X), 1)), dtype=np.float32)  # Student's t.
    y = np.where(X[:, 0] > X[0, 0], 1, -1)
    result = streamhs.certify(halfspace(random.standard_normal(d)), X, y, epsilon=0.01)
    assert result.guarantee_applies == result.normality.is_normal == (law == "correlated")
    assert ("guarantee does not apply" in result.verdict) == (law != "correlated")


def test_clean_labels_are_feasible_however_few_and_the_verdict_admits_it(halfspace):
    oracle = Oracle(6, 0)
    for draw in range(20):
        X, y, _ = oracle.sample(300, draw)
        result = streamhs.certify(halfspace(oracle.coef), X, y, epsilon=1e-4)
        assert result.feasible and not result.enough_rows
    assert "few rows" in result.verdict


@pytest.mark.parametrize(
    ("rows", "coef", "memory", "reason"),
    [
        (100, np.zeros(3), "1GB", "no direction"),
        (50, np.ones(1100), "1GB", "1100 features"),
        (50, np.ones(20), "1GB", "too few"),
        (3300, np.ones(400), "32MB", "needs --memory"),
    ],
)
def test_it_says_when_the_program_cannot_be_run(halfspace, rows, coef, memory, reason):
    X, y, _ = Oracle(len(coef)).sample(rows)
    result = streamhs.certify(halfspace(coef, memory=memory), X, y, epsilon=0.1)
    assert result.feasible is None and not result.guarantee_applies
    assert result.verdict.startswith("Not applicable") and reason in result.verdict


@pytest.mark.parametrize("epsilon", [0, 0.5, 5, float("nan"), None])
def test_a_bad_epsilon_is_refused(halfspace, epsilon):
    with pytest.raises(InputError, match=r"below 0\.5"):
        streamhs.certify(halfspace([1, 0]), *Oracle(2).sample(10)[:2], epsilon=epsilon)


def test_too_little_memory_is_told_an_amount_that_does(halfspace):
    oracle = Oracle(400)
    X, y, _ = oracle.sample(4000)
    refused = streamhs.certify(halfspace(oracle.coef, memory="32MB"), X, y, epsilon=0.05)
    amount = refused.verdict.removesuffix(".").split("--memory ")[1]
    assert streamhs.certify(halfspace(oracle.coef, memory=amount), X, y, epsilon=0.05).feasible
