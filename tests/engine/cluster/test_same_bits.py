"""The same store, options and seed give the same bits, however the fit is run or broken."""

import signal
import subprocess
import sys
from itertools import product

import distributed
import pytest

from streamhs.solvers.default.wave import ReadWave
from streamhs.solvers.sums import SumBand

every_fit = pytest.mark.parametrize(
    ("shape", "solver"), list(product(["narrow", "wide"], ["auto", "opgd", "convex"]))
)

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


@every_fit
def test_two_threads(shape, solver, reference, stores, fit, same_bits):
    assert reference.training["passes"] > (1 if solver == "auto" else 2)
    same_bits(fit(stores[shape], solver=solver, n_jobs=2), reference)


@every_fit
def test_two_workers(shape, solver, reference, stores, fit, same_bits, task_names):
    same_bits(fit(stores[shape], solver=solver), reference)
    assert "read" in task_names()


@pytest.mark.parametrize(("shape", "solver"), [("wide", "auto"), ("narrow", "opgd")])
def test_a_worker_killed_mid_pass(shape, solver, reference, stores, fit, same_bits, fatal):
    has_died = fatal(ReadWave if solver == "auto" else SumBand, "map")
    same_bits(fit(stores[shape], solver=solver), reference)
    assert has_died()


@pytest.mark.parametrize(
    ("shape", "solver"), [("long", "auto"), ("narrow", "opgd"), ("wide", "convex")]
)
def test_a_fit_killed_and_resumed_on_workers(
    shape, solver, on_one_thread, stores, fit, same_bits, two_workers, tmp_path
):
    reference = on_one_thread(shape, solver)
    checkpoint = tmp_path / "fit.checkpoint"
    command = [sys.executable, "-c", KILLED_MIDWAY, stores[shape], solver, checkpoint]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    with distributed.Client(two_workers.scheduler.address):
        resumed = fit(stores[shape], solver=solver, checkpoint=checkpoint)
    same_bits(resumed, reference)
    saved = reference.training["passes"] - resumed.training["passes"]
    assert saved > (0.1 if solver == "auto" else 1)
