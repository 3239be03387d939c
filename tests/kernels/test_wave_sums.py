import numpy as np
import pytest

from streamhs.kernels.losses import Loss, loss_values
from streamhs.kernels.wave_sums import NOVEL, draw_rows, wave_sums


def some_rows(n, d):
    random = np.random.default_rng(n)
    X = (3 + random.standard_normal((n, d))).astype("f4")
    codes, groups = random.integers(0, 2, n, "u1"), random.integers(0, 3, n, "u1")
    model = random.standard_normal((2, d)) * 4 / d**0.5, random.standard_normal(2)
    return X, codes, random.random(n, "f4"), groups, np.full(d, 3, "f4"), np.ones(d), *model


@pytest.mark.parametrize(("loss", "q"), [(Loss.LOGISTIC, 0), (Loss.LOGISTIC, 0.5), (Loss.RAMP, 0)])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (7, 8), (1030, 13), (2500, 64), (300, 700)])
def test_the_sums_are_those_of_the_plain_formula(n, d, loss, q):
    X, codes, weights, groups, centre, _, coef, offsets = rows = some_rows(n, d)
    gradients, class_weights, reasons = wave_sums(*rows, loss, q)
    signs, Z = 2.0 * codes - 1, np.column_stack([X - centre, np.ones(n)])
    for k, own in enumerate([(Loss.LOGISTIC, 0), (loss, q)]):
        pulls = signs * weights * loss_values(signs * (Z @ [*coef[k], offsets[k]]), *own)[1]
        expected = [(pulls * (groups == group) * (group > 0)) @ Z for group in range(3)]
        np.testing.assert_allclose(gradients[:, k], expected, atol=1e-4 * n**0.5)
    np.testing.assert_allclose(class_weights, np.bincount(codes, weights, 2), atol=1e-6 * n)
    np.testing.assert_allclose(reasons[0], np.mean(Z[:, :-1] ** 2, axis=1), rtol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_bad_value_shows_in_the_sums_and_a_huge_one_is_novel(value):
    X, *rest = some_rows(100, 9)
    X[50, 8] = value
    _, class_weights, reasons = wave_sums(X, *rest, Loss.RAMP, 0)
    assert np.isfinite(class_weights).all() == np.isfinite(value)
    assert not np.isfinite(value) or np.flatnonzero(reasons[0] == NOVEL).tolist() == [50]


def test_rows_over_their_chances_stand_for_all():
    n, random = 200_000, np.random.default_rng(0)
    reasons, groups = random.random((3, n), "f4") ** 8, (np.arange(n) % 100 > 0).astype("u1")
    rows = reasons, np.ones(n, "f4"), groups, np.arange(n)
    index, chances, keys = draw_rows(*rows, np.array([0.02, 0.5, 0, 0]), 1e9, seed=1)
    assert len(index) < n / 10
    assert (1 / chances).sum() == pytest.approx(n, rel=0.04)
    assert np.array_equal(index[keys == 0], np.flatnonzero(groups == 0))
