"""The same store, options and seed give the same bits, however the fit is run or broken."""

import signal
import subprocess
import sys

import distributed
import pytest

pytestmark = [
    pytest.mark.parametrize("solver", ["auto", "opgd", "convex"]),
    pytest.mark.parametrize("shape", ["narrow", "wide"]),
]

KILLED_MIDWAY = """
import contextlib, os, signal, sys
from streamhs.inputs.opening import Request
from streamhs.support.events import watched_by
from streamhs.solvers.settings import Settings
from streamhs.workflows.train import train

@contextlib.contextmanager
def watcher(title, total_bytes):
    is_midway = title.startswith(("Pass 1: wave 2", "Pass 2"))
    yield lambda _: is_midway and os.kill(os.getpid(), signal.SIGKILL)

store, solver, checkpoint = sys.argv[1:]
with watched_by(watcher):
    train(Request(store), Settings(solver, memory="32MB", max_passes=5), 2, checkpoint)
"""


@pytest.fixture
def reference(shape, solver, on_one_thread):
    return on_one_thread(shape, solver)


def test_two_threads(shape, solver, reference, stores, fit, same_bits):
    assert reference.training["passes"] > (1 if solver == "auto" else 2)
    same_bits(fit(stores[shape], solver=solver, n_jobs=2), reference)


def test_two_workers(shape, solver, reference, stores, fit, same_bits, task_names):
    same_bits(fit(stores[shape], solver=solver), reference)
    assert "read" in task_names()


def test_a_worker_killed_mid_pass(shape, solver, reference, stores, fit, same_bits, client):
    def die_at_the_third_span():
        import itertools
        import os

        from streamhs.data.pipeline import Pipeline

        read, spans = Pipeline.blocks, itertools.count(1)

        def fatal_read(self, *arguments):
            if self.dataset.n_features and next(spans) == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            return read(self, *arguments)

        Pipeline.blocks = fatal_read

    victim = min(client.nthreads())
    client.run(die_at_the_third_span, workers=[victim])
    same_bits(fit(stores[shape], solver=solver), reference)
    assert victim not in client.nthreads()


def test_a_fit_killed_and_resumed_on_workers(
    shape, solver, on_one_thread, stores, fit, same_bits, two_workers, tmp_path
):
    if (shape, solver) == ("narrow", "auto"):  # It is read in one wave, which has no midway.
        shape = "long"
    reference = on_one_thread(shape, solver)
    checkpoint = tmp_path / "fit.checkpoint"
    command = [sys.executable, "-c", KILLED_MIDWAY, stores[shape], solver, checkpoint]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    with distributed.Client(two_workers.scheduler.address):
        resumed = fit(stores[shape], solver=solver, checkpoint=checkpoint)
    same_bits(resumed, reference)
    saved = reference.training["passes"] - resumed.training["passes"]
    assert saved > (0.1 if solver == "auto" else 1)
