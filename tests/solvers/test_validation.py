"""What a fit says about itself: its held-out error, its warnings and its probabilities."""

import warnings

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamhs import HalfspaceClassifier, Oracle, StreamhsWarning

pytestmark = pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")


def logistic_rows(seed, rows, slope, offset=0.0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 5), "f4")
    return X, random.random(rows) < expit(slope * X[:, 0] + offset)


def shifted_means(seed, rows, features, gap, share=0.5):
    random = np.random.default_rng(seed)
    y = random.random(rows) < share
    return random.standard_normal((rows, features), "f4") + y[:, None] * gap / features**0.5, y


def warnings_of(X, y, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        HalfspaceClassifier(**options).fit(X, y)
    return " ".join(str(w.message) for w in caught if w.category is StreamhsWarning)


def test_coin_flips_validate_at_one_half_and_the_interval_covers_it():
    reports = [HalfspaceClassifier().fit(*logistic_rows(k, 100, 0)).validation_ for k in range(20)]
    assert np.mean([report["error"] for report in reports]) == pytest.approx(0.5, abs=0.03)
    assert sum(low <= 0.5 <= high for low, high in (r["interval"] for r in reports)) >= 17


@pytest.mark.parametrize("solver", ["auto", "convex"])
def test_each_kind_of_poor_model_gets_its_warning(solver):
    assert "no better than chance" in warnings_of(*logistic_rows(0, 3000, 0), solver=solver)
    rare = warnings_of(*logistic_rows(0, 3000, 0.3, -3), solver=solver)
    assert "predicts False for every row" in rare
    assert "the majority class" in rare
    assert not warnings_of(*logistic_rows(0, 3000, 3), solver=solver)


@pytest.mark.parametrize("solver", ["auto", "convex", "opgd"])
def test_a_fit_that_was_cut_short_says_so(solver):
    X, y, _ = Oracle(400, 0.1, "margin").sample(30_000)
    said = warnings_of(X, y, solver=solver, memory="32MB", max_passes=1)
    assert "stopped before it converged: reached max_passes" in said


def test_the_command_warns_too(command):
    np.savetxt("coins.csv", np.column_stack(logistic_rows(0, 3000, 0)), delimiter=",")
    status, _, said = command("fit coins.csv -o model.json")
    assert status == 0
    assert "no better than chance" in " ".join(said.split())


def test_wide_data_gets_modest_probabilities():
    fresh, truth = shifted_means(9, 3000, 200, 3)
    X, y = shifted_means(0, 120, 200, 3)
    models = HalfspaceClassifier(), make_pipeline(StandardScaler(), LogisticRegression())
    ours, theirs = (log_loss(truth, model.fit(X, y).predict_proba(fresh)) for model in models)
    assert ours < 1.03 * theirs


# With 100 rows of the rare class, the fit's own seed moves the AUC by 0.015.
@pytest.mark.parametrize(("rows", "slack"), [(5000, 0.015), (100_000, 0.005)])
def test_a_rare_class_that_overlaps_is_ranked_well(rows, slack):
    fresh, truth = shifted_means(9, 100_000, 10, 1.5, 0.02)
    X, y = shifted_means(0, rows, 10, 1.5, 0.02)
    models = (model.fit(X, y) for model in (HalfspaceClassifier(), LogisticRegression()))
    ours, theirs = (roc_auc_score(truth, model.predict_proba(fresh)[:, 1]) for model in models)
    assert ours > theirs - slack


@pytest.mark.parametrize("rows", [20_000, 100_000])
def test_positives_that_are_mostly_unlabelled_are_still_ranked_first(rows):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 10), "f4")
    truth = X.sum(axis=1) > 0
    model = HalfspaceClassifier().fit(X, truth & (random.random(rows) < 0.3))
    assert roc_auc_score(truth, model.predict_proba(X)[:, 1]) > 0.99


@pytest.mark.parametrize("solver", ["auto", "convex"])
@pytest.mark.parametrize("rows", [20_000, 100_000])
def test_balanced_probabilities_follow_the_weights(rows, solver):
    X, y = logistic_rows(0, rows, 2, -4)
    models = HalfspaceClassifier(solver), LogisticRegression()
    ours, theirs = (
        model.set_params(class_weight="balanced").fit(X, y).predict_proba(X)[:, 1]
        for model in models
    )
    assert np.abs(ours - theirs).mean() < 0.025
    assert ours.max() > 0.98
