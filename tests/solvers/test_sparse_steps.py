import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sparse_rows import documents, write_store

import streamhs
from streamhs import HalfspaceClassifier
from streamhs.solvers.default.step import Step

D, LARGE = 4096, 80_000


def streamed(**options):
    """A budget in which LARGE rows take several waves."""
    return HalfspaceClassifier(memory="32MB", **options)


def error(model, classes=2, change=lambda X: X):
    X, _, true = documents(20_000, D, classes, seed=1)
    return np.mean(model.predict(change(X)) != true)


def least_logistic_error(X, y, classes=2):
    models = (LogisticRegression(C=C, solver="newton-cg").fit(X, y) for C in (0.1, 0.5, 3))
    return min(error(model, classes) for model in models)


@pytest.fixture(scope="module")
def large():
    return documents(LARGE, D, flipped=0.15)[:2]


@pytest.fixture(scope="module")
def fitted(large):
    return streamed(n_jobs=1).fit(*large)


@pytest.mark.parametrize("classes", [2, 5])
def test_small_data_is_fitted_as_well_as_by_the_best_logistic_regression(classes):
    X, y, _ = documents(5000, D, classes, flipped=0.1)
    model = HalfspaceClassifier(n_jobs=3).fit(X, y)
    assert error(model, classes) <= 1.02 * least_logistic_error(X, y, classes)
    np.testing.assert_array_equal(model.coef_, HalfspaceClassifier(n_jobs=1).fit(X, y).coef_)


def test_wrong_labels_cost_less_than_they_cost_logistic_regression(large, fitted):
    assert error(fitted) < 0.85 * least_logistic_error(*large)
    assert fitted.stop_reason_ == "converged"


def test_the_report_and_the_probabilities_hold_on_fresh_rows(fitted):
    X, y, _ = documents(20_000, D, flipped=0.15, seed=1)
    fresh, (low, high) = 1 - fitted.score(X, y), fitted.validation_["interval"]
    assert low < fresh < high
    assert fitted.predict_proba(X).min(axis=1).mean() == pytest.approx(fresh, abs=0.015)


def test_many_classes_sorted_by_class():
    X, y, _ = documents(LARGE, D, 5, flipped=0.15)
    order = np.argsort(y, kind="stable")
    assert error(streamed().fit(X[order], y[order]), 5) < error(streamed().fit(X, y), 5) + 0.01


@pytest.mark.parametrize("n", [3000, LARGE])
def test_a_columns_unit_and_offset_do_not_matter(n):
    def with_column(unit, offset):
        X, y, _ = documents(n, D, flipped=0.3)
        column = offset + unit * (2 * y + np.random.default_rng(0).standard_normal(n))
        X = scipy.sparse.hstack([X, column[:, None]], "csr")
        return streamed().fit(X, y).validation_["error"]

    for unit, offset in [(1e-5, 0), (1e5, 0), (1, 1e6)]:
        assert with_column(unit, offset) < 0.18  # That column alone gives 0.16.


def test_words_that_every_row_shares_do_not_decide_a_row_that_lacks_them():
    random, cues = np.random.default_rng(0), np.array(["invoice", "password", "parcel"])
    y = random.integers(0, 3, 1500)
    words = TfidfVectorizer(ngram_range=(1, 2))
    X = words.fit_transform(f"please help with my {c} no {random.integers(10**6)}" for c in cues[y])
    fresh = words.transform(f"where is the {cue}" for cue in cues)
    assert HalfspaceClassifier().fit(X, y).predict(fresh).tolist() == [0, 1, 2]


def test_correlated_numbers_beside_the_words_are_fitted_in_full():
    X, y, _ = documents(LARGE, D, flipped=0.4)
    shared, noise = np.random.default_rng(0).standard_normal((2, LARGE))
    # Only the small difference between the two columns says anything.
    pair = np.column_stack([2 * shared + 0.1 * (2 * y + noise), 2 * shared])
    X = scipy.sparse.hstack([X, pair], "csr")
    model = streamed().fit(X, y)
    assert 1 - model.score(X, y) < 0.17  # The difference alone gives 0.16.


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize("n", [10_000, LARGE])
def test_a_rare_class_is_ranked_as_well_as_by_logistic_regression(n):
    X, random = documents(n + 40_000, D)[0], np.random.default_rng(0)
    y = random.random(X.shape[0]) < expit(X @ random.normal(0, 0.3, D) - 3.5)

    def area(model):
        return roc_auc_score(y[n:], model.fit(X[:n], y[:n]).decision_function(X[n:]))

    best = max(area(LogisticRegression(C=C, solver="newton-cg")) for C in (0.03, 0.1, 0.3))
    assert area(streamed()) > best - 0.01


@pytest.mark.parametrize("n", [2000, LARGE])
def test_labels_that_are_coin_flips_get_a_warning(n):
    X, y = documents(n, D)[0], np.random.default_rng(1).integers(2, size=n)
    with pytest.warns(streamhs.StreamhsWarning, match="no better than chance"):
        low, high = streamed().fit(X, y).validation_["interval"]
    assert low < 0.5 < high


@pytest.mark.parametrize("n", [3000, LARGE])
def test_weights_decide_which_labels_count(n):
    X, y, _ = documents(n, D)
    is_bad = np.arange(n) % 3 > 0
    assert error(streamed().fit(X, y ^ is_bad, np.where(is_bad, 0.01, 1))) < 0.3


def test_a_store_gives_the_same_bits_on_any_threads_and_after_a_resume(
    large, fitted, tmp_path, monkeypatch
):
    store, learn, calls = write_store(tmp_path / "s.zarr", *large), Step.map_lane, []
    model = streamed(n_jobs=3, checkpoint=tmp_path / "fit.db")

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return learn(*arguments)

    monkeypatch.setattr(Step, "map_lane", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(store)
    np.testing.assert_array_equal(model.fit(store).coef_, fitted.coef_)
    assert model.n_passes_ < fitted.n_passes_ - 0.5


@pytest.mark.parametrize("n", [2000, 3 * LARGE])
def test_it_stays_within_its_budget(n):
    X, y, _ = documents(n, 2**17)
    streamed().fit(X, y)  # Compiling a kernel is not counted.
    tracemalloc.start()
    try:
        streamed().fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 32e6
    finally:
        tracemalloc.stop()


def test_a_model_too_large_for_the_budget_is_refused():
    with pytest.raises(streamhs.BudgetError, match="Pass --memory"):
        streamed().fit(*documents(500, 2**19, classes=20)[:2])


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize("n", [2, 3, 7])
@pytest.mark.parametrize("density", [0, 0.01])
def test_a_handful_of_rows(n, density):
    X = scipy.sparse.random_array((n, D), density=density, rng=0)
    for y in (np.arange(n) % 2, np.arange(n) % 3):
        model = HalfspaceClassifier().fit(X, y)
        np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
        assert model.score(X, y) >= np.bincount(y).max() / n
