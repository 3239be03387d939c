import math

import numpy as np
import pytest

import streamhs
from streamhs import HalfspaceClassifier, Oracle, StreamhsWarning
from streamhs.data.synthetic import ADVERSARIES
from streamhs.support.gaussian import disagreement

pytestmark = pytest.mark.filterwarnings("ignore:The rarer class")


def fitted(oracle, rows=100_000, **options):
    return HalfspaceClassifier("opgd", **options).fit(*oracle.sample(rows)[:2])


def distance(classifier, oracle):
    return disagreement(
        classifier.coef_[0], classifier.intercept_[0], oracle.coef, oracle.threshold
    )


@pytest.mark.parametrize("adversary", ADVERSARIES)
@pytest.mark.parametrize(("threshold", "epsilon"), [(-1.2, None), (0.8, 0.03)])
def test_error_is_a_small_multiple_of_epsilon(adversary, threshold, epsilon):
    oracle = Oracle(8, 0.03, adversary, threshold, seed=11)
    error = 1 - fitted(oracle, epsilon=epsilon).score(*oracle.sample(100_000, draw=1)[:2])
    assert error < 2.5 * 0.03


def test_history_describes_each_round():
    classifier = fitted(Oracle(8, 0.02, "pull", 1.0))
    assert classifier.n_iter_ == len(classifier.history_) > 10
    assert "DKW" in classifier.stop_reason_
    widths = [high - low for low, high in (record["band"] for record in classifier.history_)]
    assert widths == sorted(widths, reverse=True)
    for record in classifier.history_:
        share = record["band_count"] / record["rows"]
        assert abs(share - record["normal_mass"]) <= 2 * record["dkw_width"]
        assert record["step"] > 0
    best = min(record["errors"] for record in classifier.history_)
    X, y, _ = Oracle(8, 0.02, "pull", 1.0).sample(100_000)
    assert (classifier.predict(X) != y).sum() == pytest.approx(best, abs=2)


def test_the_papers_schedule_is_followed_literally():
    epsilon, oracle = 0.2, Oracle(4, 0.2, "random")
    classifier = fitted(oracle, 20_000, epsilon=epsilon, schedule="paper")
    s = math.log(1 / epsilon) ** -1.5
    rounds = math.log(epsilon / (math.pi / 2)) / math.log(1 - s**2 / 64)
    assert classifier.n_iter_ == pytest.approx(rounds, abs=2)
    low, high = classifier.history_[100]["band"]
    assert (high - low) / 2 == pytest.approx(math.sin(math.pi / 2 * (1 - s**2 / 64) ** 100))
    assert classifier.history_[0]["step"] == pytest.approx(s, rel=1e-3)
    assert "floor" in classifier.stop_reason_
    assert distance(classifier, oracle) < 0.02


def test_whitening_undoes_an_affine_map_and_can_be_turned_off():
    oracle = Oracle(6, 0.02, "far", 0.5)
    X, y, _ = oracle.sample(100_000)
    mixed = (X @ np.random.default_rng(0).standard_normal((6, 6)) + [1e5, 0, 0, 0, 3, 0]).astype(
        "f4"
    )
    assert HalfspaceClassifier("opgd").fit(mixed, y).score(mixed, y) > 0.95
    assert HalfspaceClassifier("opgd", whiten=False).fit(mixed, y).score(mixed, y) < 0.8
    plain = fitted(oracle, whiten=False)
    assert np.linalg.norm(plain.coef_) == pytest.approx(1)
    assert distance(plain, oracle) < 0.025


@pytest.mark.parametrize("cap", [1, 2, 5])
def test_max_passes_caps_the_rounds(cap):
    classifier = fitted(Oracle(4), max_passes=cap)
    assert classifier.n_iter_ == cap - 1
    assert cap <= classifier.n_passes_ < cap + 1
    assert classifier.stop_reason_ == "reached max_passes"


def test_features_that_are_not_normal_get_a_warning():
    X = np.random.default_rng(0).exponential(size=(50_000, 2))
    with pytest.warns(StreamhsWarning, match="not normal"):
        HalfspaceClassifier("opgd").fit(X, X[:, 0] > 1)


@pytest.mark.filterwarnings("error")
def test_correlated_normal_features_get_none():
    X, y, _ = Oracle(8).sample(300_000)
    HalfspaceClassifier("opgd").fit(X @ np.tril(np.ones((8, 8))) + 5, y)


def test_a_class_as_rare_as_the_noise_is_mentioned():
    with pytest.warns(StreamhsWarning, match="constant prediction"):
        fitted(Oracle(4, 0.02, "random", 2.5), epsilon=0.02)


def test_class_weight_is_refused_with_a_reason():
    with pytest.raises(streamhs.InputError, match="share of each class"):
        fitted(Oracle(2), 100, class_weight="balanced")
