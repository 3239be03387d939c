"""The default budget follows the machine, and that changes the threads but not the model."""

import logging
import re

import numpy as np
import pytest

import streamhs
from streamhs.engine.open_passes import open_passes
from streamhs.inputs.opening import Request
from streamhs.support import machine, sizes

GB = 10**9
# 2 GB of rows, which take no memory.
HOLLOW = Request(np.broadcast_to(np.float32(0), (2**23, 64)))


@pytest.fixture
def with_memory(monkeypatch):
    return lambda n_bytes: monkeypatch.setattr(sizes, "memory_limit", lambda: n_bytes)


def opened(memory, threads=64):
    with open_passes(HOLLOW, memory, threads, labels=False) as passes:
        return passes


@pytest.mark.parametrize(("stated", "is_lower"), [("536870912\n", True), ("max\n", False)])
def test_a_containers_limit_counts(stated, is_lower, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(stated)
    monkeypatch.setattr(machine, "LIMIT_FILES", [tmp_path / "absent", tmp_path / "memory.max"])
    limit = machine.memory_limit.__wrapped__()
    assert limit == 2**29 if is_lower else limit > 2**29


@pytest.mark.parametrize(
    ("limit", "budget"), [(None, GB), (512 * GB, GB), (2 * GB, GB), (GB, GB // 2)]
)
def test_the_default_is_a_gigabyte_wherever_that_fits(limit, budget, with_memory):
    with_memory(limit)
    assert opened("auto").plan.memory == budget


def test_a_large_machine_feeds_all_its_threads_from_the_same_spans(with_memory):
    with_memory(64 * GB)
    roomy, fixed = opened("auto"), opened("1GB")
    assert (roomy.scheduler.slots, roomy.spans) == (64, fixed.spans)
    assert fixed.scheduler.slots < 16


def test_threads_stay_within_a_quarter_of_the_machine(with_memory):
    with_memory(8 * GB)
    passes = opened("auto", 1000)
    assert GB < passes.scheduler.slots * passes.plan.thread_bytes < 2 * GB


def test_a_budget_that_holds_threads_back_is_told_one_that_does_not(caplog):
    with caplog.at_level(logging.INFO, "streamhs"):
        slots = opened("256MB").scheduler.slots
        (message,) = caplog.messages
        assert f"only {slots} of 64 threads" in message
        assert opened(re.search(r"--memory (\S+)\.$", message)[1]).scheduler.slots == 64
    assert caplog.messages == [message]


def test_the_machine_changes_no_bit(with_memory):
    X, y, _ = streamhs.Oracle(4).sample(50_000)
    with_memory(512 * GB)
    fits = [streamhs.HalfspaceClassifier(memory=m, n_jobs=16).fit(X, y) for m in ("auto", "1GB")]
    np.testing.assert_array_equal(fits[0].coef_, fits[1].coef_)
