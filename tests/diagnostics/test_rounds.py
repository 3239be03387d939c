"""Spot checks, later rounds of review, and votes."""

import numpy as np
import pandas as pd
import pytest

import streamhs
from streamhs import HalfspaceClassifier, InputError, Oracle


def answered(path, truth):
    sheet = pd.read_csv(path)
    sheet.assign(corrected=truth[sheet["row"]]).to_csv(path, index=False)
    return sheet


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    """Labellers give 0 for most of class 1, which no model can see. One sheet is answered."""
    random = np.random.default_rng(0)
    truth = random.integers(3, size=3000)
    X = 3 * np.eye(3)[truth] + random.standard_normal((3000, 3))
    y = np.where((truth == 1) & (random.random(3000) < 0.7), 0, truth)
    clf, path = HalfspaceClassifier().fit(X, y), tmp_path_factory.mktemp("round") / "first.csv"
    streamhs.audit(clf, X, y, top=100, out=path, spot_checks=200)
    return clf, X, y, truth, path, answered(path, truth)


def test_spot_checks_follow_the_suspects_and_are_a_fair_sample(biased):
    clf, X, y, _, _, sheet = biased
    assert sheet.columns[-2:].tolist() == ["corrected", "spot_check"] and sheet["row"].is_unique
    assert sheet["spot_check"].tolist() == [False] * 100 + [True] * 200
    assert sheet["row"][100:].mean() == pytest.approx(1500, abs=200)
    audit = streamhs.audit(clf, X, y, top=100, spot_checks=200)
    assert audit.listed == 300 and sum(audit.listed_kinds.values()) == 100
    table = audit.to_arrow().to_pandas()[["row", "spot_check"]]
    pd.testing.assert_frame_equal(table, sheet[["row", "spot_check"]])


@pytest.mark.parametrize("top", [5, None, 1000])
def test_spot_checks_end_where_the_rows_do(halfspace, top):
    X, y, _ = Oracle(2, 0.2).sample(40)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(w=np.arange(40) % 2, spot_check="mine", y=y)
    data = streamhs.source(frame, label="y", weight="w", keep="spot_check")
    audit = streamhs.audit(halfspace([1, 0]), data, top=top, spot_checks=100)
    assert sorted(audit.rows) == list(range(1, 40, 2))
    assert audit.to_arrow().column_names[-2:] == ["spot_check_kept", "spot_check"]
    with pytest.raises(InputError, match="0 or more"):
        streamhs.audit(halfspace([1, 0]), X, y, spot_checks=-1)


def test_a_later_audit_ranks_by_the_learned_noise_and_skips_answers(biased):
    clf, X, y, truth, path, sheet = biased
    data, is_wrong = streamhs.source(X, reviewed=path), y != truth
    audit = streamhs.audit(clf, data, y, top=300, spot_checks=50)
    assert not set(audit.rows) & set(sheet["row"])
    assert is_wrong[audit.rows[:300]].mean() > 0.9 > 0.5 > is_wrong[sheet["row"][:100]].mean()
    assert (audit.suggested == truth[audit.rows])[:300].mean() > 0.9
    low, high = audit.wrong_label_range
    assert low < is_wrong.sum() - audit.review.changed < high
    assert audit.review.answered == 300 and "Another round" in audit.review.advice
    for top, count in ((10**6, 2700), (None, audit.contradicted)):
        rows = streamhs.audit(clf, data, y, top=top).rows
        assert len(set(rows) - set(sheet["row"])) == len(rows) == count


def test_the_report_tells_of_true_labels(biased):
    clf, X, y, truth, path, _ = biased
    report = streamhs.report(clf, streamhs.source(X, reviewed=path), y)
    low, high = report.findings.spot_checks["true_interval"]
    assert low < np.mean(clf.predict(X) != truth) < high
    assert [report.findings.mistakes[0][key] for key in ("true", "given")] == [1, 0]
    assert all("By the spot checks" in statement.text for statement in report.verdict[:2])
    assert "How labels go wrong" in report.html()


def test_votes_give_items_in_doubt_and_a_table_of_annotators(tmp_path):
    random = np.random.default_rng(0)
    X, truth, _ = Oracle(2, 0).sample(600)
    slips = {"careful": 0.1, "hasty": 0.25, "<coin>": 0.5}
    labels = {
        who: np.where(random.random(600) < slip, -truth, truth) for who, slip in slips.items()
    }
    votes = pd.DataFrame(labels).reset_index(names="row").melt("row", None, "annotator", "label")
    votes.to_csv(tmp_path / "votes.csv", index=False)
    data, majority = streamhs.source(X, votes=tmp_path / "votes.csv"), np.sign(sum(labels.values()))
    report = streamhs.report(HalfspaceClassifier().fit(data), data, top=50)
    audit = report.findings.audit
    np.testing.assert_array_equal(audit.given, majority[audit.rows])
    assert (audit.given != truth[audit.rows]).mean() > 0.9
    assert '&lt;coin&gt;</bdi> <span class="flag">no better than chance' in report.html()
