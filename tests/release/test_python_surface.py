"""The names, signatures and results that releases 0.1.0 to 0.3.0 offered in Python."""

import inspect
from dataclasses import fields
from operator import attrgetter

import numpy as np
import pytest
import zarr
from release import pins
from release.pins import FORMAT_1, FORMAT_2, assert_keys, assert_starts_with

import streamhs

BASES = {
    "StreamhsError": [Exception],
    "InputError": [streamhs.StreamhsError, ValueError],
    "BudgetError": [streamhs.InputError],
    "StorageError": [streamhs.StreamhsError, OSError],
    "DamageError": [streamhs.StorageError],
    "ClusterError": [streamhs.StreamhsError, OSError],
    "StreamhsWarning": [UserWarning],
}

# memory='auto' is the released '1GB' wherever that fits; see tests/engine/test_many_cores.py.
SIGNATURES = {
    "HalfspaceClassifier": "solver='auto', *, epsilon=None, loss='logistic', class_weight=None, "
    "max_passes=None, memory='auto', n_jobs=None, checkpoint=None, random_state=0, verbose=False, "
    "positive=None, whiten=True, schedule='practical', optimizer='lbfgs', alpha=0.0, "
    "norm_bound=None, encode=None, warm_start=False, boundary='flat', half_life=None, lanes=None",
    "HalfspaceClassifier.fit": "self, X, y=None, sample_weight=None, groups=None",
    "HalfspaceClassifier.partial_fit": "self, X, y=None, classes=None, sample_weight=None",
    "HalfspaceClassifier.decision_function": "self, X",
    "HalfspaceClassifier.predict": "self, X",
    "HalfspaceClassifier.predict_proba": "self, X",
    "HalfspaceClassifier.score": "self, X, y=None, sample_weight=None",
    "HalfspaceClassifier.save": "self, path",
    "Oracle": "features, noise=0.05, adversary='far', threshold=0.0, seed=0, *, classes=2, "
    "overlap=0.02, correlation=0.0",
    "Oracle.sample": "self, rows, draw=0",
    "Oracle.batches": "self, rows, draw=0",
    "audit": "clf, X, y=None, top=1000, *, out=None, overwrite=False, rank='evidence', "
    "spot_checks=0",
    "certify": "clf, X, y=None, *, epsilon, delta=0.05",
    "evaluate": "clf, X, y=None, sample_weight=None, *, threshold=None",
    "drift": "clf, X",
    "explain": "clf, X, top=3",
    "export": "clf, path",
    "figures": "clf, X, y=None, *, epsilon=None",
    "generate": "path, rows, features, noise=0.05, adversary='far', threshold=0.0, seed=0, *, "
    "draw=0, dtype='float32', compression='none', memory='1GB', overwrite=False, classes=2",
    "ingest": "path, out, *, memory='1GB', overwrite=False, append=False",
    "load": "path",
    "plan": "features, epsilon, delta=0.05, solver='auto'",
    "report": "clf, X, y=None, *, out=None, epsilon=None, top=20",
    "soft_margins": "clf, X, y=None, *, loss='logistic', delta=0.05",
    "source": "path, *, x_name='X', y_name='y'",
}


def assert_same_calls_work(function, released):
    old = inspect.signature(eval(f"lambda {released}: None")).parameters
    new = {
        name: parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind != parameter.VAR_KEYWORD
    }
    assert [parameter for name, parameter in new.items() if name in old] == list(old.values())
    assert_starts_with(new, " ".join(n for n, p in old.items() if p.kind != p.KEYWORD_ONLY))
    assert [n for n, p in new.items() if n not in old and p.default is p.empty] == []


def test_public_names():
    released = {"__version__", *BASES, *(name for name in SIGNATURES if "." not in name)}
    imported = {}
    exec("from streamhs import *", imported)
    assert released <= set(imported) & set(dir(streamhs))


@pytest.mark.parametrize("name", BASES)
def test_error_classes(name):
    assert set(BASES[name]) <= set(getattr(streamhs, name).__mro__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    assert_same_calls_work(attrgetter(name)(streamhs), SIGNATURES[name])


@pytest.mark.parametrize("solver", ["auto", "opgd", "convex"])
def test_fitted_attributes(solver, planted_fit, planted_store):
    clf = planted_fit
    if solver != "auto":
        clf = streamhs.HalfspaceClassifier(solver).fit(planted_store)
    assert (clf.coef_.shape, clf.intercept_.shape) == ((1, 3), (1,))
    assert clf.coef_.dtype == clf.intercept_.dtype == np.float64
    assert clf.classes_.tolist() == [-1, 1]
    assert clf.n_features_in_ == 3
    assert not hasattr(clf, "feature_names_in_")
    assert isinstance(clf.n_passes_, float)
    assert isinstance(clf.stop_reason_, str)
    assert_keys(clf.history_, {"": pins.ROUND})
    assert [record["round"] for record in clf.history_] == list(range(1, clf.n_iter_ + 1))
    if solver == "auto":
        assert_keys(clf.validation_, {"": pins.VALIDATION})
    else:
        assert clf.validation_ is None
        assert {record["stage"] for record in clf.history_} == {solver}


def test_shapes_of_predictions(planted_fit):
    X = np.eye(5, 3)
    assert planted_fit.predict(X).shape == planted_fit.decision_function(X).shape == (5,)
    assert planted_fit.predict_proba(X).shape == (5, 2)
    assert planted_fit.score(X, planted_fit.predict(X)) == 1.0


def test_positive_names_the_classes():
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.array(["ant", "bee", "cat"] * 20)
    clf = streamhs.HalfspaceClassifier("convex", positive="ant")
    assert clf.fit(X, y).classes_.tolist() == ["not ant", "ant"]
    assert clf.fit(X[y != "cat"], y[y != "cat"]).classes_.tolist() == ["ant", "bee"]


@pytest.fixture(scope="module")
def results(planted_fit, planted_store):
    fit = planted_fit, planted_store
    certificate, report = streamhs.certify(*fit, epsilon=0.05), streamhs.report(*fit)
    drift = streamhs.drift(planted_fit, streamhs.Oracle(3).sample(500).X + 3)
    return {
        "evaluation": streamhs.evaluate(*fit),
        "audit": streamhs.audit(*fit, top=7),
        "certificate": certificate,
        "normality": certificate.normality,
        "band": certificate.worst_band,
        "soft_margins": streamhs.soft_margins(*fit),
        "report": report,
        "statement": report.verdict[0],
        "plan": streamhs.plan(3, 0.05),
        "oracle": streamhs.Oracle(3),
        "drift": drift,
        "change": drift.changes[0],
    }


AUDIT_ARRAYS = "rows given predicted margins probabilities"
FIELDS = {
    "evaluation": pins.EVALUATION,
    "audit": f"{AUDIT_ARRAYS} {pins.AUDIT} kinds neighbour_support suggested listed_kinds "
    "contradicted_kinds kept wrong_label_range held_out_folds review spot_checks",
    "certificate": f"{pins.CERTIFICATE} edges usage",
    "normality": pins.NORMALITY,
    "band": pins.BAND,
    "soft_margins": f"gammas shares {pins.SOFT_MARGINS}",
    "report": "findings",
    "statement": pins.STATEMENT,
    "plan": pins.PLAN,
    "oracle": "features noise adversary threshold seed classes overlap correlation",
    "drift": pins.DRIFT,
    "change": pins.CHANGE,
}


@pytest.mark.parametrize("name", FIELDS)
def test_fields_of_results(name, results):
    assert_starts_with([field.name for field in fields(results[name])], FIELDS[name])


def test_shapes_in_results(results):
    evaluation, audit, margins = results["evaluation"], results["audit"], results["soft_margins"]
    assert evaluation.confusion.shape == (2, 2)
    assert len(evaluation.interval) == len(evaluation.classes) == len(audit.flip_rates) == 2
    assert np.shape([evaluation.precision, evaluation.recall, evaluation.auc]) == (3,)
    assert {getattr(audit, name).shape for name in AUDIT_ARRAYS.split()} == {(7,)}
    assert margins.lower.shape == margins.upper.shape == margins.shares.shape
    assert isinstance(results["band"].extent, str)


def test_a_report(results, planted_fit, planted_store):
    report = results["report"]
    assert [name for name in pins.FINDINGS.split() if not hasattr(report.findings, name)] == []
    for name in ("evaluation", "audit", "certificate", "soft_margins"):
        assert type(getattr(report.findings, name)) is type(results[name])
    assert_same_calls_work(report.html, "title='streamhs report'")
    assert_same_calls_work(report.save, "path, title='streamhs report'")
    assert_same_calls_work(report.figures, "")
    figures = streamhs.figures(planted_fit, planted_store)
    assert_starts_with(figures, "errors margins rounds soft_margins certificate weights")


def test_results_for_many_classes():
    clf, store = streamhs.load(FORMAT_2 / "encoded.json"), FORMAT_2 / "sparse.zarr"
    assert (clf.coef_.shape, clf.intercept_.shape) == ((3, 118), (3,))
    assert clf.decision_function(store).shape == clf.predict_proba(store).shape == (120, 3)
    evaluation, audit = streamhs.evaluate(clf, store), streamhs.audit(clf, store, top=7)
    assert evaluation.confusion.shape == (3, 3)
    arrays = audit.kinds, audit.neighbour_support, audit.suggested, audit.kept["id"]
    assert {array.shape for array in arrays} == {(7,)}
    columns = "row given predicted margin flip_probability kind neighbour_support suggested id"
    assert_starts_with(audit.to_arrow().column_names, columns)
    report = streamhs.report(clf, store)
    assert all(isinstance(step, str) for step in report.next_steps)
    assert {"errors", "rounds", "weights", "classes"} <= set(report.figures())


def test_an_oracle(results):
    oracle = results["oracle"]
    assert oracle.coef.shape == (3,)
    for examples in (oracle.sample(5), next(oracle.batches(5))):
        assert examples._fields == ("X", "y", "flipped")  # Callers unpack exactly three.
        kinds = [(array.shape, array.dtype.name) for array in examples]
        assert kinds == [((5, 3), "float32"), ((5,), "int8"), ((5,), "bool")]


READ_OPTIONS = {
    "label": "kind",
    "positive": "cat",
    "drop": "id",
    "missing": "mean",
    "dtype": "float64",
    "separator": ";",
    "decimal": ",",
    "header": True,
}


@pytest.mark.parametrize("through_source", [False, True])
def test_options_for_reading_files(through_source, tmp_path):
    table, store = tmp_path / "t.csv", tmp_path / "t.zarr"
    table.write_text("id;kind;a;b\n7;cat;0,5;1\n8;dog;;2\n9;eel;1,5;4\n10;cat;1;3\n")
    X = np.array([[0.5, 1], [1, 2], [1.5, 4], [1, 3]])
    if through_source:
        clf = streamhs.HalfspaceClassifier("convex", alpha=1.0)
        clf.fit(streamhs.source(table, **READ_OPTIONS))
        assert clf.classes_.tolist() == ["not cat", "cat"]
        assert clf.feature_names_in_.tolist() == ["a", "b"]
        scores = clf.decision_function(streamhs.source(table, **READ_OPTIONS))
        np.testing.assert_allclose(scores, X @ clf.coef_[0] + clf.intercept_)
    else:
        streamhs.ingest(table, store, compression="zstd", **READ_OPTIONS)
        stored = zarr.open_group(store)["X"]
        np.testing.assert_array_equal(stored[:], X, strict=True)
        assert "zstd" in str(stored.compressors).lower()


def test_options_for_text_weights_and_separate_labels(tmp_path):
    table, labels, sheet = (tmp_path / name for name in ("t.csv", "labels.csv", "sheet.csv"))
    table.write_text("id,a,town,w\nx1,1,Köln,1\nx2,2,Oslo,2\nx3,3,Köln,3\n", "cp1252")
    labels.write_text("kind\ncat\ndog\ncat\n")
    sheet.write_text("row,corrected\n2,dog\n")
    options = {"encoding": "cp1252", "encode": {"town": "category"}, "keep": "id", "weight": "w"}
    options |= {"labels": labels, "label": "kind", "corrections": sheet, "layout": "sparse"}
    streamhs.ingest(table, tmp_path / "t.zarr", **options)
    group = zarr.open_group(tmp_path / "t.zarr", mode="r")
    assert group.attrs["feature_names"] == ["a", "town=Köln", "town=Oslo"]
    assert (group.attrs["labels"], group["y"][:].tolist()) == (["cat", "dog"], [0, 1, 1])
    assert (group.attrs["kept"], group["kept_0"][:].tolist()) == (["id"], ["x1", "x2", "x3"])
    assert group["weight"][:].tolist() == [1, 2, 3]
    assert group["X"].attrs["encoding-type"] == "csr_matrix"


def test_options_for_reading_stores(tmp_path):
    ours, group = zarr.open_group(FORMAT_1 / "store.zarr", mode="r"), zarr.group(tmp_path / "a")
    group["data"], group["target"] = ours["X"][:], ours["y"][:]
    names = {"x_name": "data", "y_name": "target"}
    clf = streamhs.HalfspaceClassifier("convex").fit(streamhs.source(tmp_path / "a", **names))
    assert clf.n_features_in_ == 3
    streamhs.ingest(tmp_path / "a", tmp_path / "b.zarr", **names)
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "b.zarr")["X"][:], ours["X"][:])


def test_by_default_text_columns_are_left_out_and_empty_cells_refused(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("a,town,label\n1.5,Oslo,0\n2.5,Rome,1\n3.5,Oslo,0\n4.5,Rome,1\n")
    assert streamhs.HalfspaceClassifier("convex").fit(table).feature_names_in_.tolist() == ["a"]
    table.write_text("a,b,label\n1.5,1,0\n,2,1\n3.5,3,0\n")
    with pytest.raises(streamhs.InputError):
        streamhs.ingest(table, tmp_path / "t.zarr")
