"""The audit's second opinion, its kinds of suspect and its rates."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.metrics import average_precision_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import streamhs
from streamhs import HalfspaceClassifier, InputError, Oracle
from streamhs.diagnostics.audit import evidence


def curved(rows, noise):
    """The line x₀ = 0 is right, but for a patch far on one side of it."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 2))
    in_patch = np.hypot(X[:, 0] - 1.5, X[:, 1]) < 0.7
    flipped = random.random(rows) < noise
    return X, np.where(((X[:, 0] > 0) & ~in_patch) != flipped, 1, -1), flipped, in_patch


def ranking_quality(audit, flipped):
    return average_precision_score(flipped[audit.rows], -np.arange(len(audit.rows)))


def test_neighbours_rank_slips_above_a_curved_boundary(halfspace):
    X, y, flipped, in_patch = curved(4000, 0.05)
    by_evidence, by_margin = (
        streamhs.audit(halfspace([1, 0]), X, y, top=4000, rank=rank)
        for rank in ("evidence", "margin")
    )
    assert ranking_quality(by_evidence, flipped) > 0.85 > 0.6 > ranking_quality(by_margin, flipped)
    assert flipped[by_evidence.rows[by_evidence.kinds == "isolated"]].mean() > 0.9
    is_clustered = by_evidence.kinds == "clustered"
    assert in_patch[by_evidence.rows[is_clustered]].mean() > 0.95
    assert is_clustered.sum() > 0.8 * in_patch.sum()
    assert not by_evidence.probabilities[is_clustered].any()
    assert by_evidence.expected_flips == pytest.approx(flipped.sum(), rel=0.25)
    assert by_evidence.contradicted_kinds["clustered"] == pytest.approx(is_clustered.sum(), abs=10)


@pytest.mark.parametrize("rows", [4000, 60_000])
def test_a_clean_curved_boundary_has_no_flips(halfspace, rows):
    X, y, _, in_patch = curved(rows, 0)
    audit = streamhs.audit(halfspace([1, 0]), X, y, top=None)
    assert audit.contradicted == in_patch.sum() == sum(audit.listed_kinds.values())
    assert audit.listed_kinds["isolated"] < 0.003 * rows
    assert audit.expected_flips < 0.005 * rows
    assert audit.flip_rates[1] is None


@pytest.mark.parametrize(("share", "separation"), [(0.01, 1), (0.002, 2)])
@pytest.mark.parametrize("intercept", [0, -3, -30])
def test_a_clean_rare_class_that_overlaps_has_no_flips(halfspace, share, separation, intercept):
    random = np.random.default_rng(intercept**2)
    y = random.random(50_000) < share
    X = (random.standard_normal(len(y)) + separation * y)[:, None]
    audit = streamhs.audit(halfspace([1], intercept, (False, True)), X, y, top=500)
    assert audit.expected_flips < 0.1 * y.sum()
    assert (audit.probabilities > 0.5).sum() < 0.05 * y.sum()
    assert (audit.kinds == "isolated").sum() < 0.05 * y.sum()
    assert audit.flip_rates[1] is None


@pytest.mark.parametrize("kind", ["table", "embedding", "sparse"])
def test_support_is_the_share_of_the_twenty_nearest_other_rows(halfspace, kind):
    random = np.random.default_rng(0)
    X = points = random.standard_normal((400, 3 if kind == "table" else 200))
    if kind == "sparse":
        X = points = sparse.random_array((400, 20_000), density=0.01, rng=random).tocsr().ceil()
        X = points = sparse.diags_array(1 / np.sqrt(X.sum(axis=1))) @ X
        largest = X.max(axis=0).toarray().ravel()
        points = X @ sparse.diags_array(1 / np.maximum(largest, np.median(largest[largest > 0])))
    else:
        points = StandardScaler().fit_transform(X)
        X = points * (10.0 ** np.arange(3) if kind == "table" else 1) + 1000
    y = random.choice([-1, 1], 400)
    search = NearestNeighbors(n_neighbors=20, metric="l2" if kind == "table" else "cosine")
    expected = (y[search.fit(points).kneighbors()[1]] == y[:, None]).mean(axis=1)
    audit = streamhs.audit(halfspace(random.standard_normal(X.shape[1])), X, y, top=400)
    assert np.mean(audit.neighbour_support == expected[audit.rows]) > 0.99


def test_repeated_rows_are_neighbours_but_a_row_is_not_its_own(halfspace):
    X = np.repeat([[-1.0], [1.0]], 300, axis=0)
    y = np.sign(X[:, 0])
    y[7] = 1
    audit = streamhs.audit(halfspace([1]), X, y, top=1)
    found = audit.to_arrow().select(["row", "neighbour_support", "suggested"])
    assert found.to_pylist() == [{"row": 7, "neighbour_support": 0, "suggested": -1}]


@pytest.mark.parametrize(
    ("adversary", "rows"), [("random", 4000), ("far", 4000), ("random", 50_000)]
)
def test_many_classes_get_their_true_labels_suggested(many_scores, adversary, rows):
    oracle = Oracle(16, 0.1, adversary, classes=30)
    X, y, flipped = oracle.sample(rows)
    truth = Oracle(16, 0, adversary, classes=30).sample(rows).y
    clf = many_scores(oracle.coef)
    audit = streamhs.audit(clf, X, y, top=300)
    assert flipped[audit.rows].mean() > 0.98
    assert np.mean(audit.suggested == truth[audit.rows]) > 0.95
    assert audit.expected_flips == pytest.approx(flipped.sum(), rel=0.1)
    assert np.mean(audit.flip_rates) == pytest.approx(0.1, abs=0.015)
    assert audit.contradicted == np.sum(clf.predict(X) != y)
    scores = clf.decision_function(X[audit.rows])
    np.testing.assert_allclose(audit.margins, scores[range(300), audit.given] - scores.max(axis=1))


def test_threads_do_not_change_the_ranking(halfspace):
    X, y, _, _ = curved(30_000, 0.05)
    one, two = (streamhs.audit(halfspace([1, 0], memory="32MB", n_jobs=n), X, y) for n in (1, 2))
    assert one.to_arrow() == two.to_arrow()


def test_an_unknown_rank_is_refused(halfspace):
    with pytest.raises(InputError, match="evidence or margin"):
        streamhs.audit(halfspace([1, 0]), *Oracle(2).sample(10)[:2], rank="loss")


def test_a_far_patch_of_wrong_labels_ranks_above_overlap(halfspace):
    random = np.random.default_rng(0)
    X = random.standard_normal((4000, 2))
    flipped = X[:, 0] > 1.8
    y = np.where((X[:, 0] + random.logistic(scale=0.15, size=4000) > 0) != flipped, 1, -1)
    assert ranking_quality(streamhs.audit(halfspace([1, 0]), X, y, top=4000), flipped) > 0.9


def fallen_back(rows):
    """Three classes that overlap. Labellers who are unsure give class 0."""
    random = np.random.default_rng(0)
    truth = random.integers(3, size=rows)
    X = 2.5 * np.eye(3)[truth] + random.standard_normal((rows, 3))
    is_unsure = random.random(rows) < 1 - softmax(X, axis=1).max(axis=1) ** 2
    return X, np.where(is_unsure, 0, truth), truth


def test_a_label_that_labellers_fall_back_on_is_doubted_sooner(monkeypatch):
    X, y, truth = fallen_back(4000)
    clf = HalfspaceClassifier("convex").fit(X, y)
    with_record = ranking_quality(streamhs.audit(clf, X, y, top=4000), y != truth)
    monkeypatch.setattr(evidence, "MOST_TRUST", 1)
    assert with_record > ranking_quality(streamhs.audit(clf, X, y, top=4000), y != truth) + 0.03


def test_no_rate_is_given_where_it_would_miss_most_wrong_labels(many_scores):
    random = np.random.default_rng(0)
    X = 4 * np.eye(3)[random.integers(3, size=6000)] + random.standard_normal((6000, 3))
    y = (X + random.gumbel(size=X.shape)).argmax(axis=1)
    audit = streamhs.audit(many_scores(np.eye(3)), X, y)
    assert audit.expected_flips < 50 < audit.wrong_label_range[1]
    assert ((audit.kinds == "isolated") == (audit.probabilities >= 0.5)).all()
    assert audit.flip_rates == (None, None, None)
