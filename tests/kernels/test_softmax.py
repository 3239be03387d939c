import numpy as np
import pytest
from scipy.special import log_softmax

from streamhs.data.block import Block
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.losses import Loss
from streamhs.kernels.matrix import Matrix, NotFiniteError
from streamhs.solvers.objective import RowLoss


def row_loss(codes, weights, q, targets=None):
    return RowLoss(Block(None, codes, weights, range(len(codes)), None, targets), Loss.LOGISTIC, q)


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
    loss = row_loss(codes, weights, q)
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
        matrix.gradient(row_loss(codes, weights, q).slopes, *linear)


def test_huge_scores_do_not_overflow():
    loss = row_loss(np.array([0, 1]), np.ones(2), 0)
    slopes = loss.slopes(slice(None), np.array([[1e30] * 2, [-1e30] * 2, [0] * 2], "f4"))
    assert np.allclose(slopes, [[0, 1], [0, -1], [0, 0]])
    assert loss.total == pytest.approx(2e30)


@pytest.mark.parametrize("q", [0, 0.5])
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_as_targets_give_the_mean_of_each_classes_loss(classes, q):
    matrix, _, weights, linear = problem("f8", 1 if classes == 2 else classes)
    targets = np.random.default_rng(0).dirichlet(np.ones(classes), len(weights))
    soft = row_loss(targets.argmax(axis=1), weights, q, targets)
    hard = [row_loss(np.full(len(weights), k), weights * targets[:, k], q) for k in range(classes)]
    expected = sum(matrix.gradient(loss.slopes, *linear) for loss in hard)
    np.testing.assert_allclose(matrix.gradient(soft.slopes, *linear), expected, atol=1e-6)
    assert soft.total == pytest.approx(sum(loss.total for loss in hard))
