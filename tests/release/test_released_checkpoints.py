"""Checkpoints of release 0.1.0 resume.

A pass is keyed by exact bits, which differ between CPUs, so the release writes them at test time.
"""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from release import checkpoint_cases
from release.checkpoint_cases import CASES, PASSES_BEFORE_INTERRUPTION, fit

RELEASE = "dbcb8b0"
SAME_PASSES = [case for case in CASES if case != "auto"]

pytestmark = pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A folder with the data, the checkpoints and the results of every case."""
    folder = tmp_path_factory.mktemp("checkpoints").resolve()
    if not shutil.which("git"):
        pytest.skip("git is needed to get the released code")
    archive = ["git", "archive", "-o", folder / "release.zip", RELEASE, "streamhs"]
    done = subprocess.run(archive, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"the released commit {RELEASE} is not in this checkout: {done.stderr}")
    shutil.unpack_archive(folder / "release.zip", folder)
    environment = os.environ | {"PYTHONPATH": str(folder)}
    script = [sys.executable, checkpoint_cases.__file__]
    subprocess.run(script, cwd=folder, env=environment, check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("case", SAME_PASSES)
def test_a_finished_fit_is_reused_whole(case, written):
    released = np.load(written / f"{case}.npz")
    clf = fit(case, written, written / f"{case}-finished.db")
    assert clf.n_passes_ == 0
    np.testing.assert_array_equal(clf.coef_, released["coef"])
    np.testing.assert_allclose(clf.intercept_, released["intercept"], rtol=1e-12)


@pytest.mark.parametrize("case", SAME_PASSES)
def test_an_interrupted_fit_reads_only_the_rest(case, written):
    released = np.load(written / f"{case}.npz")
    clf = fit(case, written, written / f"{case}-interrupted.db")
    assert 0 < clf.n_passes_ <= released["passes"] - PASSES_BEFORE_INTERRUPTION
    np.testing.assert_allclose(clf.coef_, released["coef"], atol=1e-5)


@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_the_default_solver_reuses_its_passes_or_says_that_it_cannot(
    state, written, caplog, recwarn
):
    with caplog.at_level(logging.INFO, "streamhs"):
        clf = fit("auto", written, written / f"auto-{state}.db")
    said = [*caplog.messages, *(str(warning.message) for warning in recwarn)]
    fresh = fit("auto", written, None)
    np.testing.assert_allclose(clf.coef_, fresh.coef_, atol=1e-5)
    left = 0 if state == "finished" else fresh.n_passes_ - PASSES_BEFORE_INTERRUPTION
    assert clf.n_passes_ <= left or any("read again" in message for message in said)
