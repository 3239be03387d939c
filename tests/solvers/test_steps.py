"""The default solver for many classes."""

import sqlite3
from dataclasses import replace

import numpy as np
import pytest
import zarr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss

from streamhs import HalfspaceClassifier
from streamhs.data.synthetic.oracle import Oracle, write_examples
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.opening import Request
from streamhs.solvers.default.lanes import Deal
from streamhs.solvers.default.step import Step
from streamhs.support.errors import DamageError, StreamhsWarning

ORACLE = Oracle(96, 0.2, "far", classes=24, overlap=0.1, correlation=0.8)
ROWS = 60_000  # Four times what memory="32MB" can hold, and too wide for a summary.


@pytest.fixture(scope="module")
def noisy():
    return ORACLE.sample(ROWS)[:2]


@pytest.fixture(scope="module")
def truth():
    return replace(ORACLE, noise=0).sample(20_000, draw=1)[:2]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    write_examples(ORACLE, path := tmp_path_factory.mktemp("steps") / "s.zarr", ROWS, memory="32MB")
    return path


@pytest.fixture(scope="module")
def streamed(store):
    return small().fit(store)


def small(**options):
    return HalfspaceClassifier(memory="32MB", **options)


def error(model, rows):
    return 1 - model.score(*rows)


def compressed(path, X, y):
    group = zarr.create_group(path)
    group.create_array("X", data=X, chunks=(2048, X.shape[1]))
    group.create_array("y", data=y)
    return path


def test_steps_resist_wrong_labels_and_report_honestly(streamed, noisy, truth):
    rival, fresh = LogisticRegression().fit(*noisy), ORACLE.sample(20_000, draw=2)[:2]
    assert error(streamed, truth) < 0.85 * error(rival, truth)
    assert streamed.stop_reason_ == "converged"
    assert streamed.validation_["error"] == pytest.approx(error(streamed, fresh), abs=0.02)
    assert streamed.validation_["logistic_error"] == pytest.approx(error(rival, fresh), abs=0.02)

    probabilities = streamed.predict_proba(fresh[0])
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert np.array_equal(probabilities.argmax(axis=1), streamed.predict(fresh[0]))
    assert probabilities.max(axis=1).mean() == pytest.approx(1 - error(streamed, fresh), abs=0.04)


def test_small_data_resists_wrong_labels(noisy, truth):
    X, y = (part[:6000] for part in noisy)
    rival = min(error(LogisticRegression(C=C).fit(X, y), truth) for C in (0.01, 0.1, 1))
    assert error(HalfspaceClassifier().fit(X, y), truth) < 0.9 * rival


@pytest.mark.parametrize("is_compressed", [False, True])
def test_rows_sorted_by_class_give_the_same_error(streamed, noisy, truth, tmp_path, is_compressed):
    X, y = (part[np.argsort(noisy[1], kind="stable")] for part in noisy)
    data = (compressed(tmp_path / "sorted.zarr", X, y),) if is_compressed else (X, y)
    assert error(small().fit(*data), truth) == pytest.approx(error(streamed, truth), abs=0.006)


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_lanes_hold_each_row_once_and_decode_again_only_to_mix(
    noisy, tmp_path, is_sorted, is_compressed, lanes
):
    data = noisy[0][:, :48], np.sort(noisy[1]) if is_sorted else noisy[1]
    request = Request(compressed(tmp_path / "s.zarr", *data)) if is_compressed else Request(*data)
    with open_passes(request, "32MB", 1) as passes:
        passes = passes.coded(read_labels(passes).for_training(None))
        deal = Deal.of(passes, lanes, 256, 10)
    every = [leg for wave in deal.waves(0, 0) for lane in wave for leg in lane.legs]
    dealt = [np.concatenate([part.wanted for part in leg.parts()]) for leg in every]
    assert (deal.readings > 1) == (is_sorted and is_compressed)
    assert np.array_equal(np.sort(np.concatenate(dealt)), np.arange(ROWS))
    assert list(map(len, dealt)) == [leg.n_rows for leg in every]
    assert max(map(len, dealt)) < 0.55 * passes.plan.working_rows
    assert sorted(span for leg in every if leg.verifies for span in leg.spans) == passes.spans


def test_lanes_cost_little_accuracy_and_threads_change_no_bit(store, streamed, truth):
    one, three = (small(n_jobs=n, lanes=5).fit(store) for n in (1, 3))
    assert np.array_equal(one.coef_, three.coef_)
    assert one.validation_ == three.validation_
    assert not np.array_equal(one.coef_, streamed.coef_)
    assert error(one, truth) < 1.03 * error(streamed, truth)


@pytest.mark.parametrize("stop_at", [11, 19])
def test_a_resumed_fit_has_the_same_bits_from_a_checkpoint_of_one_state(
    store, streamed, tmp_path, monkeypatch, stop_at
):
    learn, calls, model = Step.map_lane, [], small(checkpoint=tmp_path / "fit.db")

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return learn(*arguments)

    monkeypatch.setattr(Step, "map_lane", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(store)
    model.fit(store)
    assert np.array_equal(model.coef_, streamed.coef_)
    assert model.history_ == streamed.history_
    assert model.n_passes_ < streamed.n_passes_ - 0.2
    with sqlite3.connect(tmp_path / "fit.db") as database:  # An entry for each pass, not each wave.
        entries = database.execute("SELECT count(*) FROM passes").fetchone()[0]
    assert entries <= streamed.n_passes_ + 1
    assert model.fit(store).n_passes_ == 0


def test_max_passes_is_kept_to_and_can_be_raised(store, streamed, tmp_path):
    with pytest.warns(StreamhsWarning, match="reached max_passes"):
        model = small(max_passes=1, checkpoint=tmp_path / "fit.db").fit(store)
    assert model.n_passes_ < 1.3
    assert model.validation_["logistic_error"] is None
    assert "max_passes" in model.validation_["logistic_error_reason"]
    assert np.array_equal(model.set_params(max_passes=None).fit(store).coef_, streamed.coef_)


def test_a_damaged_chunk_is_found(tmp_path):
    write_examples(ORACLE, tmp_path / "s.zarr", ROWS, memory="32MB")
    with (tmp_path / "s.zarr/X/c/5/0").open("r+b") as chunk:
        chunk.write(b"\1\2")
    with pytest.raises(DamageError, match="fails its checksum"):
        small().fit(tmp_path / "s.zarr")


@pytest.mark.parametrize("rows", [3000, ROWS])
def test_rows_of_weight_0_count_nowhere(noisy, truth, rows):
    X, y = (part[:rows].copy() for part in noisy)
    is_junk = np.arange(rows) < rows // 3
    X[is_junk], y[is_junk] = np.nan, 0
    alone = small().fit(X[~is_junk], y[~is_junk])
    weighted = small().fit(X, y, sample_weight=7.0 * ~is_junk)
    assert error(weighted, truth) == pytest.approx(error(alone, truth), abs=0.01)


@pytest.mark.parametrize("rows", [4000, 120_000])
def test_a_long_tail_down_to_one_row(rows):
    random = np.random.default_rng(0)
    shares = np.arange(1, 16) ** -2.0
    y = random.choice(15, rows + 10_000, p=shares / shares.sum())
    y[0] = 15
    X = random.standard_normal((16, 16), "f4")[y] * 0.7 + random.standard_normal((len(y), 16), "f4")
    train, test = (X[:rows], y[:rows]), (X[rows:], y[rows:])
    ours, rival = small().fit(*train), LogisticRegression().fit(*train)
    assert ours.classes_.tolist() == list(range(16))
    assert error(ours, test) < 1.04 * error(rival, test)
    losses = [log_loss(test[1], m.predict_proba(test[0]), labels=range(16)) for m in (ours, rival)]
    assert losses[0] < 1.04 * losses[1]

    balanced = small(class_weight="balanced").fit(X[1:rows], y[1:rows])
    plain, fair = (balanced_accuracy_score(test[1], m.predict(test[0])) for m in (ours, balanced))
    assert fair > plain + 0.03


def test_a_thousand_classes_with_a_handful_of_rows_each():
    random, y = np.random.default_rng(0), np.arange(5000) % 1000
    X = random.standard_normal((1000, 24), "f4")[y] * 2 + random.standard_normal((5000, 24), "f4")
    assert small().fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) > 0.97


def test_random_labels_validate_at_chance_with_modest_probabilities():
    errors = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        X, y = random.standard_normal((300, 40)), random.integers(0, 3, 150)
        with pytest.warns(StreamhsWarning, match="no better than chance|for every row"):
            model = HalfspaceClassifier().fit(X[:150], y)
        errors.append(model.validation_["error"])
        assert model.predict_proba(X[150:]).max(axis=1).mean() < 0.5
    assert np.mean(errors) == pytest.approx(2 / 3, abs=0.05)
