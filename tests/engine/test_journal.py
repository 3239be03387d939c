import shutil
import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import streamhs
from streamhs.engine.journal import Journal
from streamhs.support.events import watched_by


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "fit.checkpoint"


@pytest.fixture
def fit(journal):
    def run(*data, **options):
        options = {"solver": "opgd", "memory": "32MB", "checkpoint": journal} | options
        return streamhs.HalfspaceClassifier(**options).fit(*data)

    return run


def interrupted_at(pass_title):
    @contextmanager
    def watcher(title, _):
        if title.startswith(pass_title):
            raise KeyboardInterrupt
        yield lambda _: None

    return watched_by(watcher)


def test_a_finished_fit_is_replayed_without_reading_even_from_a_copy(fit, our_store, tmp_path):
    first = fit(our_store())
    again = fit(shutil.copytree(tmp_path / "ours.zarr", tmp_path / "copy.zarr"), n_jobs=1)
    assert again.n_passes_ == 0
    assert again.history_ == first.history_
    np.testing.assert_array_equal(again.coef_, first.coef_)


@pytest.mark.parametrize("kind", ["arrays", "file"])
def test_data_that_is_no_store_resumes_too(kind, fit, table, tmp_path):
    np.savetxt(tmp_path / "t.csv", np.column_stack(table), delimiter=",")
    data = table if kind == "arrays" else (tmp_path / "t.csv",)
    with interrupted_at("Pass 4"), pytest.raises(KeyboardInterrupt):
        fit(*data)
    resumed, unbroken = fit(*data), fit(*data, checkpoint=None)
    assert resumed.n_passes_ == unbroken.n_passes_ - 3
    np.testing.assert_array_equal(resumed.coef_, unbroken.coef_)


@pytest.mark.parametrize(
    "options", [{"solver": "convex"}, {"random_state": 1}, {"memory": "64MB"}, {"max_passes": 3}]
)
def test_other_options_are_refused(options, fit, table, journal):
    fit(*table)
    before = journal.read_bytes()
    with pytest.raises(streamhs.InputError, match=f"other options: {next(iter(options))} was"):
        fit(*table, **options)
    assert journal.read_bytes() == before


@pytest.mark.parametrize("kind", ["ours", "foreign", "features", "order of labels"])
def test_other_data_is_refused(kind, fit, table, journal, our_store, foreign_store):
    X, y = table
    nudged = X.copy()
    nudged[300, 2] += 1e-3
    first, second = {
        "ours": lambda: ([our_store("a.zarr")], [our_store("b.zarr", draw=1)]),
        "foreign": lambda: ([foreign_store(X, y, "a.zarr")], [foreign_store(nudged, y, "b.zarr")]),
        "features": lambda: (table, (nudged, y)),
        "order of labels": lambda: (table, (X, y[::-1])),
    }[kind]()
    fit(*first)
    before = journal.read_bytes()
    with pytest.raises(streamhs.InputError, match="checkpoint for other data"):
        fit(*second)
    assert journal.read_bytes() == before


@pytest.mark.parametrize("kind", ["one byte", "model", "database", "empty database"])
def test_a_file_that_is_no_checkpoint_is_left_untouched(kind, fit, table, journal, classifier):
    if kind == "model":
        classifier.save(journal)
    elif kind == "one byte":
        journal.write_text("\n")
    else:
        with closing(sqlite3.connect(journal)) as database:
            database.execute("CREATE TABLE run (a)" if kind == "database" else "VACUUM")
    before = journal.read_bytes()
    with pytest.raises(streamhs.InputError, match="not a streamhs checkpoint"):
        fit(*table)
    assert journal.read_bytes() == before
    assert list(journal.parent.iterdir()) == [journal]


@pytest.mark.parametrize("harm", ["flip", "truncate"])
def test_a_damaged_checkpoint_is_refused(harm, fit, table, journal):
    fit(*table)
    content = bytearray(journal.read_bytes())
    content[content.index(table[0][300].tobytes())] ^= 1
    journal.write_bytes(content if harm == "flip" else content[:9000])
    with pytest.raises(streamhs.DamageError, match=r"is damaged.*start afresh"):
        fit(*table)


def test_a_sample_of_a_damaged_store_is_not_resumed_from(fit, tmp_path):
    store = tmp_path / "s.zarr"
    streamhs.generate(store, 80_000, 16, memory="32MB")
    sound, chunk = fit(store, checkpoint=None), store / "X/c/1/0"
    content = chunk.read_bytes()
    chunk.write_bytes(bytes(len(content) - 4) + content[-4:])
    with pytest.raises(streamhs.DamageError):
        fit(store)
    chunk.write_bytes(content)
    np.testing.assert_array_equal(fit(store).coef_, sound.coef_)


def test_a_full_disk_keeps_the_passes_that_were_saved(fit, table, journal, full_disk):
    with interrupted_at("Pass 3"), pytest.raises(KeyboardInterrupt):
        fit(*table)
    with (
        full_disk(journal.stat().st_size),
        pytest.raises(streamhs.StorageError, match="cannot write the checkpoint"),
    ):
        fit(*table)
    resumed, unbroken = fit(*table), fit(*table, checkpoint=None)
    assert resumed.n_passes_ <= unbroken.n_passes_ - 2
    np.testing.assert_array_equal(resumed.coef_, unbroken.coef_)


def job(*key):
    return SimpleNamespace(key=key, stored=tuple, restored=list)


def test_results_come_back_with_their_types(journal):
    result = (np.float32(0.1), 0.1, 3, None, (np.eye(2, dtype="f2"), np.empty((0, 3))))
    Journal(journal, "data", {}).record(job("sums"), [], result, verified=True)
    recalled = Journal(journal, "data", {}).recall(job("sums"), [])
    assert repr(recalled) == repr([*result[:4], list(result[4])])


def test_passes_that_another_version_asked_for_are_read_again(journal):
    Journal(journal, "data", {}).record(job("sums"), [], (1,), verified=True)
    with pytest.warns(streamhs.StreamhsWarning, match="read again"):
        assert Journal(journal, "data", {}).recall(job("others"), []) is None


@pytest.mark.parametrize(
    ("solver", "first", "then"), [("opgd", 3, None), ("convex", 2, 5), ("auto", 1, None)]
)
def test_a_larger_max_passes_goes_on_to_the_model_of_a_fresh_fit(
    solver, first, then, fit, tmp_path, recwarn
):
    store = tmp_path / "s.zarr"
    # So wide that the rows which fit in memory cannot stand for all.
    streamhs.generate(store, 30_000, 400, adversary="margin", memory="32MB")
    short = fit(store, solver=solver, max_passes=first)
    resumed = fit(store, solver=solver, max_passes=then)
    fresh = fit(store, solver=solver, max_passes=then, checkpoint=None)
    assert short.n_passes_ < fresh.n_passes_
    assert resumed.n_passes_ < fresh.n_passes_
    assert resumed.history_ == fresh.history_
    np.testing.assert_array_equal(resumed.coef_, fresh.coef_)
    assert not [warning for warning in recwarn if "another version" in str(warning.message)]
