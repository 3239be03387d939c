import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamhs
from streamhs import HalfspaceClassifier, InputError, Oracle

SOLVERS = ["auto", "opgd", "convex"]


@pytest.fixture(scope="module")
def data():
    return Oracle(4, 0.05, "random", 0.5).sample(3000)[:2]


@pytest.fixture(scope="module")
def classifier(data):
    return HalfspaceClassifier().fit(*data)


def checks_that_cannot_be_met(estimator):
    # These want seven equal digits, on 15 rows that 30 features separate in many ways.
    equivalence = [
        f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")
    ]
    if estimator.solver == "opgd":
        refused = [*equivalence, "check_sample_weights_not_overwritten"]
        reasons = dict.fromkeys(refused, "OPGD counts rows, so it refuses uneven weights")
        return reasons | {"check_class_weight_classifiers": "OPGD refuses class_weight"}
    reasons = {
        "auto": "copies are dealt to folds by their features, and weighted rows by position",
        "convex": "the loss has no minimum, and where descent stops depends on sampled curvature",
    }
    return dict.fromkeys(equivalence, reasons[estimator.solver])


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@parametrize_with_checks(
    [HalfspaceClassifier(solver) for solver in SOLVERS],
    expected_failed_checks=checks_that_cannot_be_met,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_opgd_refuses_class_weight():
    with pytest.raises(InputError, match="class_weight"):
        HalfspaceClassifier("opgd", class_weight="balanced").fit([[0], [1]], [0, 1])


def test_pipeline_and_grid_search():
    X, y, _ = Oracle(4, 0.1, "far", 1.0).sample(3000)
    pipeline = make_pipeline(StandardScaler(), HalfspaceClassifier())
    search = GridSearchCV(pipeline, {"halfspaceclassifier__solver": ["convex", "auto"]}, cv=2)
    assert search.fit(X, y).best_params_ == {"halfspaceclassifier__solver": "auto"}
    assert search.best_score_ > 0.88


@pytest.mark.parametrize("labels", [(0, 1), (-7, 300), (0.5, 2.5), (False, True), ("ham", "spam")])
def test_any_two_labels_survive_saving(tmp_path, data, classifier, labels):
    X, y = data[0], np.array(labels)[(data[1] + 1) // 2]
    fitted = HalfspaceClassifier().fit(X, y)
    np.testing.assert_array_equal(fitted.coef_, classifier.coef_)
    fitted.save(tmp_path / "model.json")
    for copy in (streamhs.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted))):
        assert copy.classes_.tolist() == list(labels)
        assert copy.classes_.dtype.kind == y.dtype.kind
        assert copy.history_ == fitted.history_
        for method in ("predict", "decision_function", "predict_proba"):
            np.testing.assert_array_equal(getattr(copy, method)(X), getattr(fitted, method)(X))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_store_an_array_and_any_threads_give_the_same_bits(tmp_path, solver):
    oracle = streamhs.generate(tmp_path / "s.zarr", 150_000, 24, memory="32MB")
    fits = [
        HalfspaceClassifier(solver, memory="32MB", n_jobs=threads).fit(*source)
        for source in ([tmp_path / "s.zarr"], oracle.sample(150_000)[:2])
        for threads in (1, 2)
    ]
    assert len({(fit.coef_.tobytes(), fit.intercept_[0]) for fit in fits}) == 1


def test_the_score_is_in_the_users_units(data, classifier):
    X, y = data
    expected = X @ classifier.coef_[0] + classifier.intercept_[0]
    np.testing.assert_allclose(classifier.decision_function(X), expected, atol=1e-12)
    assert classifier.score(X, y) == pytest.approx(np.mean(np.sign(expected) == y))


@pytest.mark.parametrize("solver", SOLVERS)
def test_probabilities_allow_for_flips_far_from_the_boundary(solver):
    oracle = Oracle(4, 0.1, "random")
    fitted = HalfspaceClassifier(solver).fit(*oracle.sample(30_000)[:2])
    line = np.linspace(-3, 3, 601)[:, None] * oracle.coef
    chances = fitted.predict_proba(line)[:, 1]
    assert (np.diff(chances) > 0).all()
    assert chances[[0, -1]] == pytest.approx([0.1, 0.9], abs=0.015)
    np.testing.assert_array_equal(chances > 0.5, fitted.predict(line) == 1)


def test_probabilities_recover_a_logistic_law():
    random = np.random.default_rng(0)
    X = random.standard_normal((30_000, 2))
    truth = 1 / (1 + np.exp(-2 * X[:, 0] - 1))
    fitted = HalfspaceClassifier().fit(X, random.random(len(X)) < truth)
    assert np.abs(fitted.predict_proba(X)[:, 1] - truth).mean() < 0.015


def test_positive_trains_one_label_against_the_rest(data):
    X, y = data
    labels = np.where(y > 0, "cat", np.where(X[:, 0] > 0, "dog", "eel"))
    with pytest.raises(InputError, match=r"for two classes.*--positive"):
        HalfspaceClassifier("opgd").fit(X, labels)
    fitted = HalfspaceClassifier(positive="cat").fit(X, labels)
    assert fitted.classes_.tolist() == ["not cat", "cat"]
    assert fitted.score(X, labels) > 0.94
    assert fitted.score(X, labels, np.ones(len(X))) == pytest.approx(fitted.score(X, labels))


@pytest.mark.parametrize("positive", ["fraud", "ok"])
def test_positive_keeps_two_classes_in_the_order_that_scorers_expect(data, positive, tmp_path):
    X, labels = data[0], np.where(data[1] > 0, "fraud", "ok")
    HalfspaceClassifier(positive=positive).fit(X, labels).save(tmp_path / "model.json")
    fitted = streamhs.load(tmp_path / "model.json")
    assert fitted.classes_.tolist() == ["fraud", "ok"]
    assert get_scorer("roc_auc")(fitted, X, labels) > 0.9
    assert get_scorer("neg_log_loss")(fitted, X, labels) > -0.3
    scores, predicted = fitted.decision_function(X), fitted.predict(X)
    np.testing.assert_allclose(scores, X @ fitted.coef_[0] + fitted.intercept_, atol=1e-9)
    np.testing.assert_array_equal(predicted, fitted.classes_[(scores > 0).astype(int)])
    recall = np.mean(predicted[labels == positive] == positive)
    assert streamhs.evaluate(fitted, X, labels).recall == pytest.approx(recall)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_a_bad_value_is_named_even_in_the_last_row(solver, value, word):
    X, y, _ = Oracle(16).sample(200_000)
    X[-1, 12] = value
    frame = pd.DataFrame(X).add_prefix("f")
    with pytest.raises(InputError, match=rf'X\[199999, 12\] \("f12"\) is {word}'):
        HalfspaceClassifier(solver, memory="32MB", max_passes=1).fit(frame, y)


def test_bad_labels_and_shapes_are_named(data, classifier):
    X, y = data
    for labels, message in [
        (y[:-1], "3000 rows but y has 2999"),
        (np.ones(3000), "1 class"),
        (np.append(y[:-1], 0.5), r"0.5 \(1, first in row 2999\)"),
        (np.append(y[:-1], np.nan), r"y\[2999\] is missing"),
        (None, "without labels"),
    ]:
        with pytest.raises(InputError, match=message):
            HalfspaceClassifier().fit(X, labels)
    with pytest.raises(InputError, match=r"3 features, but .* expecting 4"):
        classifier.predict(X[:, :3])
    with pytest.raises(InputError, match="knows only -1 and 1"):
        classifier.score(X, y + 1)
    with pytest.raises(OSError, match=r"nowhere\.zarr does not exist"):
        HalfspaceClassifier().fit("nowhere.zarr")


@pytest.mark.parametrize(
    "option",
    [
        {"solver": "sgd"},
        {"epsilon": 5},
        {"max_passes": 0},
        {"memory": "lots"},
        {"memory": "1MB"},
        {"n_jobs": 0},
        {"class_weight": {7: 1}},
        {"class_weight": {1: -1}},
        {"alpha": -1},
        {"random_state": "x"},
    ],
)
def test_a_bad_option_is_named(data, option):
    with pytest.raises(InputError, match=next(iter(option))):
        HalfspaceClassifier(**option).fit(*data)


def test_an_option_of_another_solver_gets_a_warning(data):
    with pytest.warns(streamhs.StreamhsWarning, match="loss='hinge' has no effect"):
        HalfspaceClassifier(loss="hinge").fit(*data)


def test_a_failed_save_keeps_the_old_model(tmp_path, classifier, monkeypatch):
    path = tmp_path / "model.json"
    path.write_text("old")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(streamhs.StorageError, match="No space"):
        classifier.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.json", "old")]


@pytest.mark.parametrize(
    ("name", "shape"), [("coef_", (1, 3)), ("coef_", (4, 1)), ("coef_", (2, 4)), ("intercept_", 2)]
)
def test_coefficients_of_the_wrong_shape_are_named(classifier, table, name, shape):
    edited = pickle.loads(pickle.dumps(classifier))
    setattr(edited, name, np.ones(shape))
    with pytest.raises(streamhs.InputError, match=f"^{name} has shape"):
        edited.predict(table[0])
