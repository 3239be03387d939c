import platform
import re
import shutil
import subprocess
import sys
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest

import streamhs
from streamhs.data.dataset import Dataset
from streamhs.data.pipeline import Pipeline
from streamhs.data.reader import ArrayReader
from streamhs.engine.job import Footprint, Summing
from streamhs.engine.memory_plan import BLOCKS, JOBS, MemoryPlan
from streamhs.engine.open_passes import open_passes
from streamhs.inputs.opening import Request, opened
from streamhs.model.schema import Schema
from streamhs.support.sizes import parse_memory

BUDGET = 128 * 10**6

PEAK_ABOVE_IDLE = """
import re, sys
import streamhs

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

tiny, large, solver, budget = sys.argv[1:]
classifier = streamhs.HalfspaceClassifier(solver, memory=int(budget), n_jobs=16, max_passes=4)
classifier.fit(tiny).score(tiny)
idle = peak()
classifier.fit(large).score(large)
print(peak() - idle)
"""


@pytest.fixture(scope="module", params=[64, 3000])
def stores(request, tmp_path_factory):
    folder, features = tmp_path_factory.mktemp("memory"), request.param
    streamhs.generate(folder / "tiny.zarr", 100, 8)
    streamhs.generate(folder / "large.zarr", 2 * BUDGET // (4 * features), features)
    # Compile here what the larger fit needs, or the compiler's memory would count as the fit's.
    for solver in ("auto", "opgd"):
        streamhs.HalfspaceClassifier(solver).fit(*streamhs.Oracle(2).sample(50_000)[:2])
    yield folder / "tiny.zarr", folder / "large.zarr"
    shutil.rmtree(folder)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("solver", ["auto", "opgd", "convex"])
def test_a_store_of_twice_the_budget_is_fitted_within_it(stores, solver):
    command = [sys.executable, "-c", PEAK_ABOVE_IDLE, *stores, solver, str(BUDGET)]
    assert 0 < int(subprocess.run(command, capture_output=True, check=True).stdout) < BUDGET


def hollow(rows, features):
    return Dataset(
        ArrayReader(np.broadcast_to(np.float32(0), (rows, features))), None, Schema(features)
    )


@pytest.mark.parametrize("features", [1, 64, 768, 10_000])
@pytest.mark.parametrize("memory", [64 * 10**6, 10**9])
def test_the_plan_does_not_grow_with_the_rows(features, memory):
    small, large = (MemoryPlan.of(hollow(rows, features), memory) for rows in (10**6, 10**8))
    assert small.thread_bytes == large.thread_bytes
    assert large.max_threads * large.thread_bytes <= BLOCKS * memory


def test_a_job_that_cannot_fit_is_told_an_amount_that_does():
    with pytest.raises(streamhs.BudgetError, match="500000 features") as refusal:
        MemoryPlan.of(hollow(100, 500_000), 10**8)
    amount = parse_memory(re.search(r"--memory (\w+\.?\w+B)", str(refusal.value))[1])
    assert MemoryPlan.of(hollow(100, 500_000), amount).max_threads >= 1
    with pytest.raises(streamhs.BudgetError):
        MemoryPlan.of(hollow(100, 500_000), int(0.9 * amount))


def test_chunks_smaller_than_a_block_are_still_read_in_place(tmp_path):
    streamhs.generate(tmp_path / "rows.zarr", 70_000, 64, memory="256MB")
    with opened(Request(tmp_path / "rows.zarr"), 10**9) as dataset:
        plan = MemoryPlan.of(dataset, 10**9)
        assert plan.block_rows > dataset.features.grain
        assert not Pipeline(dataset).rows(range(plan.bounds[1])).features.to_array().flags.writeable


class Totals(NamedTuple):
    values: np.ndarray


class LargeSums(Summing):
    key = ()

    def __init__(self, n_bytes):
        self.n_bytes = n_bytes

    def footprint(self, block_rows):
        return Footprint(result=self.n_bytes)

    def map(self, block):
        return Totals(np.full(self.n_bytes // 8, np.log(block.positions[0] + 2) * block.n_rows))


@pytest.mark.parametrize("n_bytes", [10**5, 10**6, 2 * 10**6])
def test_large_results_stay_in_their_share_and_keep_their_bits(n_bytes):
    request, totals = Request(np.zeros((10**6, 16), np.float32)), set()
    for threads in (1, 3, 8):
        with open_passes(request, "32MB", threads, labels=False) as passes:
            passes.run(LargeSums(8))  # What a first pass imports is not the job's.
            tracemalloc.start()
            totals.add(passes.run(LargeSums(n_bytes)).values[0])
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < JOBS * 32e6 + 10**6
    assert len(totals) == 1


def test_a_result_that_cannot_fit_is_told_an_amount_that_does():
    footprint = Footprint(result=10**8, scratch=10**7)
    with pytest.raises(streamhs.BudgetError, match="sums of 100MB") as refusal:
        MemoryPlan.of(hollow(10**6, 64), 10**9).for_job(footprint, 100)
    amount = parse_memory(re.search(r"--memory (\S+B)", str(refusal.value))[1])
    assert MemoryPlan.of(hollow(10**6, 64), amount).for_job(footprint, 100).max_threads == 1


HELD_AFTER_DROPPING_HALF = """
import re
import numpy as np
from streamhs.support.allocation import unpooled_from

def held():
    return 1024 * int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1])

for smallest in (2**21, 2**25):
    with unpooled_from(smallest):
        before = held()
        models = [np.ones(2**22, np.uint8) for _ in range(20)][1::2]
        print((held() - before) / sum(model.nbytes for model in models))
        del models
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="steers glibc's heap")
def test_dropped_models_leave_no_holes_in_the_heap():
    command = [sys.executable, "-c", HELD_AFTER_DROPPING_HALF]
    unpooled, pooled = map(float, subprocess.check_output(command).split())
    assert unpooled < 1.2 and pooled > 1.8
