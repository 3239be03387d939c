"""A few answers teach a fit the pattern of mistakes, and spot checks tell its true error."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import streamhs
from streamhs import HalfspaceClassifier, source
from streamhs.data.reviewed import Reviewed
from streamhs.truth.spot_checks import estimates

ROUTES = {
    "mapped": (1000, 2, {"boundary": "additive"}),
    "convex, with costs": (1000, 3, {"solver": "convex", "class_weight": {0: 1, 1: 2, 2: 1}}),
    "two classes in waves": (100_000, 2, {"memory": "32MB"}),
    "many classes in waves": (100_000, 3, {"memory": "32MB"}),
    "sparse steps": (30_000, 3, {"memory": "32MB"}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_learns_the_pattern_and_its_true_error(route, rows, sheet):
    n, classes, options = ROUTES[route]
    train, test = rows(n, classes), rows(3000, classes, seed=1)
    if "sparse" in route:
        words = (
            scipy.sparse.random_array((len(r.X), 3000), density=1e-3, rng=0) for r in (train, test)
        )
        train, test = (
            part._replace(X=scipy.sparse.hstack([part.X, own], "csr", np.float32))
            for part, own in zip((train, test), words, strict=True)
        )
    answers = sheet(range(200), train.true[:200], spot_check=True)
    clf = HalfspaceClassifier(**options).fit(source(train.X, reviewed=answers), train.given)

    error = 1 - clf.score(test.X, test.true)
    assert error < 0.07  # The given labels lead to 0.15 or more.
    chances = clf.predict_proba(test.X)
    assert chances[test.true == 0, 0].mean() > 0.8
    found = clf.validation_ or clf._model.training["spot_checks"]
    assert found["true_error"] == pytest.approx(error, abs=0.04)
    low, high = found["wrong_labels_interval"]
    assert low < np.mean((train.given != train.true)[:200]) < high < low + 0.15


def test_without_a_pattern_the_fit_is_that_of_the_corrections(rows, sheet):
    X, _, true = rows(1500)
    given = np.where(np.random.default_rng(2).random(1500) < 0.1, np.roll(true, 1), true)
    answers = sheet(range(40), true[:40])
    learned, overwritten = (
        HalfspaceClassifier().fit(source(X, **{option: answers}), given)
        for option in ("reviewed", "corrections")
    )
    assert np.array_equal(learned.coef_, overwritten.coef_)
    assert learned.validation_["against"] == "the given labels"
    assert learned.validation_["true_error"] is None
    assert learned.predict_proba(X).max(1).mean() > overwritten.predict_proba(X).max(1).mean()


def test_answers_without_a_pattern_still_tell_how_likely_the_next_suspects_are_wrong(rows, sheet):
    X, _, true = rows(1500, classes=2)
    given = true ^ (np.random.default_rng(2).random(1500) < 0.15)
    clf = HalfspaceClassifier(solver="convex").fit(X, given)
    first = streamhs.audit(clf, X, given, top=150, spot_checks=5).rows
    later = streamhs.audit(clf, source(X, reviewed=sheet(first, true[first])), given, top=50)
    assert "no pattern" in later.review.advice or "need not show" in later.review.advice
    wrong = np.mean(given[later.rows] != true[later.rows])
    assert later.probabilities.mean() == pytest.approx(wrong, abs=0.2)
    assert later.flip_rates == (None, None)  # The review took away the rows that show them.


def test_answers_that_a_model_could_memorise_do_not_flatter_it(sheet):
    random = np.random.default_rng(0)
    X, true = random.standard_normal((600, 300)), random.integers(2, size=600)
    given = true & (random.random(600) < 0.5)
    answers = sheet(range(200), true[:200], **{"Spot Check": "yes"})
    with pytest.warns(streamhs.StreamhsWarning, match="no better than chance"):
        clf = HalfspaceClassifier().fit(source(X, reviewed=answers), given)
    low, high = clf.validation_["true_interval"]
    assert low < 0.5 < high


def test_rows_of_weight_0_shift_no_answer(rows, sheet):
    (X, given, true), weights = rows(1500), np.arange(1500) % 3
    answers = sheet(range(1200, 1500), true[1200:], spot_check=1)
    clf = HalfspaceClassifier().fit(source(X, reviewed=answers), given, sample_weight=weights)
    assert clf.score(X, true) > 0.93
    wrong = np.average((given != true)[1200:], weights=weights[1200:])
    assert clf.validation_["wrong_labels"] == pytest.approx(wrong)


def test_the_command_names_the_true_error_and_a_model_keeps_it(rows, sheet, command):
    X, given, true = rows(1000)
    names = np.array(["cat", "dog", "owl"])
    pd.DataFrame(X).add_prefix("x").assign(label=names[given]).to_csv("rows.csv", index=False)
    sheet(range(150), names[true[:150]], spot_check=np.arange(150) >= 50)
    status, out, _ = command("fit rows.csv --reviewed sheet.csv -o model.json --json")
    record = json.loads(out)
    assert status == 0
    assert record["validation"] == streamhs.load("model.json").validation_
    (mistake,) = record["mistakes"]
    assert (mistake["true"], mistake["given"]) == ("cat", "dog")
    assert mistake["share"] == pytest.approx(record["validation"]["wrong_labels"])
    assert "--reviewed" in command("evaluate model.json rows.csv --corrections sheet.csv")[2]
    assert "Give it to fit" in command("ingest rows.csv --reviewed sheet.csv -o rows.zarr")[2]


@pytest.mark.parametrize(("n", "message"), [(1, "confirms no label"), (0, "No reviewed row")])
def test_a_sheet_that_would_mislead_gets_a_warning(n, message, rows, sheet):
    X, given, true = rows(300)
    wrong = np.flatnonzero(given != true)[:n]
    with pytest.warns(streamhs.StreamhsWarning, match=message):
        HalfspaceClassifier("convex").fit(source(X, reviewed=sheet(wrong, true[wrong])), given)


@pytest.mark.parametrize("skipped", [0, 150])
def test_intervals_hold_over_rounds_of_suspects_and_spot_checks(skipped):
    random, n = np.random.default_rng(0), 3000
    is_wrong = random.random(n) < np.linspace(0.9, 0, n) ** 4  # The most suspect rows come first.
    found = []
    for _ in range(200):
        left, parts = np.arange(n), []
        for _ in range(2):
            suspects, checks = left[: 200 - skipped], random.choice(left[200:], 80, replace=False)
            parts += [suspects, checks]
            left = np.setdiff1d(left, np.concatenate(parts))
        part = np.repeat(range(4), list(map(len, parts)))
        positions = np.concatenate(parts)
        reviewed = Reviewed(positions, part, part // 2, part % 2 == 1, (skipped, skipped))
        events, zeros = is_wrong[positions], np.zeros(len(part))
        found.append(estimates(reviewed, events, zeros, events, n))
    intervals = np.array([record["wrong_labels_interval"] for record in found])
    assert (
        np.mean((intervals[:, 0] <= is_wrong.mean()) & (is_wrong.mean() <= intervals[:, 1])) > 0.9
    )
    mean = np.mean([record["wrong_labels"] for record in found])
    assert mean == pytest.approx(is_wrong.mean(), abs=0.01 if skipped else 0.004)
