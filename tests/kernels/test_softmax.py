import numpy as np
import pytest
from scipy.special import log_softmax

from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.matrix import Matrix, NotFiniteError
from streamhs.kernels.softmax import SoftmaxLoss


def problem(dtype, k, n=1500, d=19):
    random = np.random.default_rng(k)
    matrix = DenseMatrix((3 * random.standard_normal((n, d)) + 20).astype(dtype))
    linear = random.standard_normal((k, d)) / 5, random.standard_normal(k)
    centre = np.full(d, 20, matrix.precision)
    return matrix, random.integers(0, k, n), random.random(n).astype("f4"), (*linear, centre)


def exact(matrix, codes, weights, q, coef, offset, centre):
    scores = (matrix.to_array().astype(float) - centre) @ coef.T + offset
    logs = log_softmax(scores, axis=1)[np.arange(len(codes)), codes]
    return weights @ (-np.expm1(q * logs) / q if q else -logs), scores


@pytest.mark.parametrize("q", [0, 0.5, 1])
@pytest.mark.parametrize(("dtype", "k"), [("f8", 3), ("f4", 40), ("f2", 7), ("u1", 300)])
def test_loss_errors_scores_and_gradient_match_numpy(dtype, k, q):
    matrix, codes, weights, (coef, offset, centre) = problem(dtype, k)
    loss = SoftmaxLoss(codes, weights, q, k)
    gradient = matrix.gradient(loss.slopes, coef, offset, centre)
    total, scores = exact(matrix, codes, weights, q, coef, offset, centre)
    assert loss.total == pytest.approx(total, rel=1e-5)
    assert loss.errors == pytest.approx(weights @ (scores.argmax(axis=1) != codes), rel=1e-5)
    assert np.allclose(matrix.scores(coef, offset, centre), scores.T, atol=1e-4)

    step = 1e-6 * np.random.default_rng(0).standard_normal(gradient.shape)
    ahead, behind = (
        exact(matrix, codes, weights, q, coef + move[:, :-1], offset + move[:, -1], centre)[0]
        for move in (step, -step)
    )
    assert np.vdot(gradient, step) == pytest.approx((ahead - behind) / 2, rel=1e-3)
    assert np.allclose(
        Matrix.gradient(matrix, loss.slopes, coef, offset, centre), gradient, atol=1e-2
    )


@pytest.mark.parametrize("q", [0, 0.5])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_feature_is_noticed(value, q):
    matrix, codes, weights, linear = problem("f4", 5)
    matrix.to_array()[1400, 3] = value
    with pytest.raises(NotFiniteError), np.errstate(invalid="ignore"):
        matrix.gradient(SoftmaxLoss(codes, weights, q, 5).slopes, *linear)


def test_huge_scores_do_not_overflow():
    loss = SoftmaxLoss(np.array([0, 1]), np.ones(2), 0, 3)
    slopes = loss.slopes(slice(None), np.array([[1e30] * 2, [-1e30] * 2, [0] * 2], "f4"))
    assert np.allclose(slopes, [[0, 1], [0, -1], [0, 0]])
    assert loss.total == pytest.approx(2e30)
