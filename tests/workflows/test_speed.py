"""`streamhs bench` names the right cause. Rates are given here, since no test is timed."""

import json
import shlex

import numpy as np
import pytest
import scipy.sparse

import streamhs
from streamhs.engine.open_passes import open_passes
from streamhs.inputs.opening import Request
from streamhs.support.events import progress
from streamhs.workflows.speed import trial
from streamhs.workflows.speed.bottleneck import bottleneck
from streamhs.workflows.speed.rates import Rates

X, Y, _ = streamhs.Oracle(16).sample(200_000)
FAST, SLOW, COLD = Rates(9, 10, 9, 10), Rates(2, 2, 2, 10), Rates(1, 10, 9, 10)
RAW = {"compressors": None, "chunks": (2**15, 16)}


def diagnosis(store, rates, memory="1GB", threads=2):
    with open_passes(Request(store), memory, threads) as passes:
        return bottleneck(passes, rates)


@pytest.mark.parametrize(
    ("layout", "rates", "cause"),
    [
        ({}, SLOW, "codec"),
        ({}, FAST, "cores"),
        (RAW | {"chunks": (2**15, 4)}, SLOW, "chunk shape"),
        (RAW, COLD, "disk"),
        (RAW, FAST, "cores"),
    ],
)
def test_the_cause_and_its_remedy(layout, rates, cause, foreign_store, command):
    store = foreign_store(X, Y, **layout)
    found = diagnosis(store, rates)
    assert found.cause == cause
    if cause != "cores":
        assert command(found.remedy.removeprefix("streamhs "))[0] == 0
        assert diagnosis("fast.zarr", SLOW).cause == "cores"


def test_a_budget_that_holds_threads_back(foreign_store):
    store = foreign_store(X, Y, name="my rows.zarr", chunks=(2**13, 16))
    cause, _, remedy = diagnosis(store, SLOW, "32MB", 8)
    *_, name, _, _, option, memory = shlex.split(remedy)
    assert (cause, name, option) == ("budget", str(store), "--memory")
    assert diagnosis(store, SLOW, memory, 8).cause == "codec"


def test_a_cold_disk_limits_the_round():
    assert (COLD.limit, COLD.round_as_found) == (1, 1)
    assert (FAST.limit, FAST.round_as_found) == (10, 9)


@pytest.mark.parametrize("kind", ["two classes", "many classes", "sparse"])
def test_the_command_on_each_kind_of_store(kind, command):
    if kind == "sparse":
        scipy.sparse.save_npz("X.npz", scipy.sparse.random(500, 3000, 0.003, "csr", random_state=0))
        np.save("y.npy", Y[:500])
        streamhs.ingest("X.npz", "rows.zarr", labels="y.npy", layout="sparse")
    else:
        streamhs.generate("rows.zarr", 500, 4, classes=3 if kind == "many classes" else 2)
    status, out, err = command("bench rows.zarr --json")
    facts = json.loads(out)
    assert (status, err, facts["rows"], facts["fit_is_measured"]) == (0, "", 500, True)
    assert 0 < facts["round_share"] <= 1
    assert (facts["fit_passes"], facts["bottleneck"]) == (1, "cores")


def test_a_long_fit_is_cut_short_and_estimated(foreign_store, command, monkeypatch):
    monkeypatch.setattr(trial, "TRIAL_SECONDS", 0)
    status, out, _ = command(f"bench {foreign_store(X, Y, **RAW)} --memory 32MB")
    assert status == 0
    assert "for 1.0 passes, estimated from its first seconds" in out


def test_the_estimate_scales_with_what_is_left(monkeypatch):
    def fit_at_a_byte_a_second(*_):
        now[0] += 2  # The pilot and the search.
        with progress("Pass 1: wave 1", 100) as advance:
            while True:
                now[0] += 1
                advance(1)

    now = [1.0]
    monkeypatch.setattr(trial, "train", fit_at_a_byte_a_second)
    monkeypatch.setattr(trial, "perf_counter", lambda: now[0])
    assert trial.try_fit(None, "1GB", None, 100, is_one_pass=True) == (102, 1, False)
    assert trial.try_fit(None, "1GB", None, 100, is_one_pass=False) == (302, 3, False)
