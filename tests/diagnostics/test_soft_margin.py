import numpy as np
import pytest
from scipy.special import ndtr

import streamhs
from streamhs import InputError, Oracle


def test_the_dkw_band_covers_the_true_curve_at_its_stated_rate(halfspace):
    oracle = Oracle(2, threshold=0.5)
    clf, covered = halfspace(oracle.coef, 0.5), []
    for draw in range(300):
        curve = streamhs.soft_margins(clf, *oracle.sample(500, draw)[:2], delta=0.2)
        reach = curve.gammas * curve.unit
        truth = ndtr(reach - 0.5) - ndtr(-reach - 0.5)
        covered.append(((curve.lower <= truth) & (truth <= curve.upper)).all())
    assert 0.78 <= np.mean(covered) <= 0.95


@pytest.mark.parametrize("threshold", [0, 1])
def test_the_constant_of_normal_features_is_their_density_at_the_boundary(halfspace, threshold):
    oracle = Oracle(3, threshold=threshold)
    clf = halfspace(50 * oracle.coef, 50 * threshold)
    curve = streamhs.soft_margins(clf, *oracle.sample(300_000)[:2])
    density = np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
    low, high = curve.anti_concentration_interval
    assert low < density < high
    assert curve.anti_concentration == pytest.approx(density, rel=0.04)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_the_loss_is_measured_and_lies_below_its_bounds(halfspace, loss, noise):
    oracle = Oracle(3, noise, "far", 0.5)
    X, y, _ = oracle.sample(50_000)
    clf = halfspace(3 * oracle.coef, 1.5, memory="32MB")
    curve = streamhs.soft_margins(clf, X, y, loss=loss)

    def surrogate(m):
        return np.logaddexp(0, -m) if loss == "logistic" else np.maximum(1 - m, 0)

    margins, c, gamma = y * clf.decision_function(X) / curve.unit, curve.sharpness, curve.best_gamma
    reach = np.hypot(3, 1.5) / curve.unit * np.sqrt(1 + np.square(X).sum(axis=1).max())
    bound = (1 + c * reach) * np.mean(margins < 0) + np.mean(np.abs(margins) <= gamma)
    assert curve.loss == pytest.approx(surrogate(c * margins).mean())
    assert curve.loss_bound == pytest.approx(bound + surrogate(c * gamma))
    assert curve.loss <= curve.sharper_loss_bound <= curve.loss_bound


def test_the_exponential_loss_has_no_bound(halfspace):
    with pytest.raises(InputError, match="Lipschitz"):
        streamhs.soft_margins(halfspace([1, 0]), *Oracle(2).sample(10)[:2], loss="exponential")
