"""Votes take the place of labels, and a fit weighs those who cast them."""

import numpy as np
import pandas as pd
import pytest

import streamhs
from streamhs import HalfspaceClassifier, source
from streamhs.data.votes import Cast
from streamhs.engine.open_passes import open_passes
from streamhs.truth.crowd import Crowd, Habits, Tally

SKILLS = 0.95, 0.7, 0.4, 0, 0


@pytest.mark.parametrize(("n", "classes"), [(1200, 4), (40_000, 2)])
def test_annotators_are_measured_and_guessers_pointed_out(n, classes, rows, crowd, tmp_path):
    X, _, true = rows(n, classes)
    clf = HalfspaceClassifier(memory="32MB").fit(source(X, votes=crowd(true, SKILLS)))
    assert clf.score(X, true) > 0.95
    assert "votes" in clf.validation_["against"]
    records = sorted(clf.annotators_, key=lambda record: record["annotator"])
    assert sum(record["votes"] for record in records) == 3 * n
    accuracies = [skill + (1 - skill) / classes for skill in SKILLS]
    assert [record["accuracy"] for record in records] == pytest.approx(accuracies, abs=0.05)
    assert [record["is_no_better_than_chance"] for record in records] == [s == 0 for s in SKILLS]
    clf.save(tmp_path / "model.json")
    assert streamhs.load(tmp_path / "model.json").annotators_ == clf.annotators_


def test_with_one_vote_for_each_row_the_features_tell_who_is_right(rows, crowd):
    X, _, true = rows(2000)
    clf = HalfspaceClassifier().fit(source(X, votes=crowd(true, SKILLS, per_row=1)))
    found = {record["annotator"]: record["accuracy"] for record in clf.annotators_}
    accuracies = [skill + (1 - skill) / 3 for skill in SKILLS]
    assert [found[name] for name in sorted(found)] == pytest.approx(accuracies, abs=0.1)


def test_a_shared_bias_is_undone_by_answers(rows, crowd, sheet):
    X, given, true = rows(1500)
    votes = crowd(given[:1400], [0.9] * 4)
    answers = sheet(range(1250, 1500), true[1250:])
    alone = HalfspaceClassifier().fit(source(X, votes=votes))
    both = HalfspaceClassifier().fit(source(X, votes=votes, reviewed=answers))
    assert alone.score(X, true) < 0.87 < 0.94 < both.score(X, true)
    assert (alone._model.training["rows"], both._model.training["rows"]) == (1400, 1500)


def test_a_rule_that_votes_on_everything_is_outweighed(rows, tmp_path):
    X, _, true = rows(1500)
    rules = [(f"above {t}", k, X[:, k] > t) for k in range(3) for t in (2.5, 3.5)]
    rules.append(("default", 1, np.ones(1500, bool)))
    table = pd.concat(
        pd.DataFrame({"row": np.flatnonzero(fires), "annotator": f"{name} {k}", "label": k})
        for name, k, fires in rules
    )
    table.to_parquet(tmp_path / "votes.parquet")
    clf = HalfspaceClassifier().fit(source(X, votes=tmp_path / "votes.parquet"))
    assert clf.score(X, true) > 0.9  # The majority of votes is right on 0.72.
    assert clf.annotators_[0]["annotator"] == "default 1"
    assert clf.annotators_[0]["commonest_mistake"]["given"] == 1


def test_many_classes_and_annotators_need_no_matrix_for_each(rows, crowd):
    """Those would take the whole budget."""
    X, _, true = rows(1200, classes=40, features=8)
    votes = crowd(true, np.tile([0.9, 0.1], 500), per_row=12)
    clf = HalfspaceClassifier(memory="32MB").fit(source(X, votes=votes))
    is_skilled = np.array([int(record["annotator"][1:]) % 2 == 0 for record in clf.annotators_])
    accuracies = np.array([record["accuracy"] for record in clf.annotators_])
    assert np.mean((accuracies > 0.5) == is_skilled) > 0.97


def test_rows_without_a_label_make_a_store_for_votes(rows, crowd, command):
    X, _, true = rows(300)
    table = pd.DataFrame(X).add_prefix("x").assign(flag=np.arange(300) % 2)
    table[:200].to_csv("first.csv", index=False)
    table[200:].to_csv("second.csv", index=False)
    votes = crowd(true, SKILLS[:2])
    for part in ("first", "second"):
        status, _, err = command(f"ingest {part}.csv --votes {votes} --append -o rows.zarr")
        assert status == 0 and "give --votes again to fit" in err
    clf = HalfspaceClassifier("convex").fit(source("rows.zarr", votes=votes))
    assert clf.feature_names_in_.tolist() == list(table)  # The flag is not taken for the label.
    assert clf.score(table, true) > 0.9


def test_a_file_needs_no_label_and_is_matched_by_id(rows, crowd, command):
    X, _, true = rows(600)
    names, ids = np.array(["cat", "dog", "owl"]), np.array([f"item {k}" for k in range(600)])
    pd.DataFrame(X).add_prefix("x").assign(id=ids)[::-1].to_csv("items.csv", index=False)
    votes = pd.read_csv(crowd(true[:550], SKILLS))
    votes.assign(id=ids[votes.pop("row")], label=names[votes["label"]]).to_csv("votes.csv", sep=";")
    status, out, err = command("fit items.csv --id id --votes votes.csv -o model.json")
    assert status == 0, err
    assert "50 rows without a vote" in err
    assert "550 rows, 6 features" in out
    assert "no better than chance" in out
    assert "weighted" not in out
    assert streamhs.load("model.json").score(X, names[true]) > 0.93

    command("fit items.csv --id id --votes votes.csv --positive owl -o owl.json")
    assert np.mean((streamhs.load("owl.json").predict(X) == "owl") == (true == 2)) > 0.95


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row,annotator,label\n0,a,x\n1,b,y\n10,a,x\n", "line 4.*row 10 is out of range"),
        ("row,annotator,label\n0,a,x\nfive,b,y\n", "line 3.*no row number"),
        ("row,annotator,label\n0,a,x\n1,b,\n", "line 3.*has no label"),
        ("row,annotator,label\n0, ,x\n1,b,y\n", "line 2.*has no annotator"),
        ("row,worker,label\n0,a,x\n", "no column 'annotator'"),
        ("row,annotator,label\n", "has no votes"),
    ],
)
def test_a_bad_vote_is_named(text, message, tmp_path):
    (tmp_path / "votes.csv").write_text(text)
    with pytest.raises(streamhs.InputError, match=message):
        HalfspaceClassifier().fit(source(np.eye(10), votes=tmp_path / "votes.csv"))


def test_votes_beyond_memory_are_sorted_on_disk_and_leave_nothing(crowd, tmp_path, monkeypatch):
    path, scratch = crowd(np.arange(100_000) % 3, SKILLS, per_row=4), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with open_passes(source(np.ones((100_001, 1)), votes=path), "32MB", 1) as passes:
        votes = passes.dataset.votes
        cast = votes.on(np.arange(100_001))
        found = (
            cast.rows,
            np.array(votes.annotators)[cast.annotators],
            np.array(votes.labels)[cast.labels],
        )
        assert list(scratch.iterdir())
    expected = pd.read_csv(path).sort_values("row", kind="stable")
    assert all(map(np.array_equal, found, (expected[name] for name in expected)))
    del passes, votes
    assert not list(scratch.iterdir())


def test_the_terms_of_a_crowd_add_up_to_its_confusion_matrices():
    random = np.random.default_rng(0)
    votes = Cast(np.repeat(np.arange(50), 4), *random.integers(4, size=(2, 200)))
    folds = np.zeros(50, int)
    tally = Tally.of(votes, random.dirichlet(np.ones(4), 50), folds, 4, is_full=False)
    matrices = Habits.of(tally).matrices
    assert matrices.sum(axis=1) == pytest.approx(1)
    expected = np.log(matrices[votes.annotators, votes.labels]).reshape(50, 4, 4).sum(axis=1)
    differences = Crowd.of(tally).log_likelihoods(votes, folds) - expected
    assert np.ptp(differences, axis=1) == pytest.approx(0, abs=1e-4)
