import os
import pickle

import numpy as np
import pytest
import zarr
from dask.base import tokenize
from threadpoolctl import threadpool_info, threadpool_limits

from streamhs.data.dataset import Dataset
from streamhs.data.pipeline import Pipeline
from streamhs.data.reader import Reader
from streamhs.data.zarr import inventory
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.engine import schedulers
from streamhs.engine.blas import one_blas_thread
from streamhs.engine.cluster.admission import Admission
from streamhs.engine.cluster.graph import ClusterGraph
from streamhs.engine.cluster.placement import Placement, Timing
from streamhs.engine.gather import Checksum
from streamhs.engine.job import EachBlock
from streamhs.engine.ledger import Ledger
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Work
from streamhs.model.schema import Schema
from streamhs.support.errors import DamageError

CHUNKS = 100_000


class Zeros(Reader):
    dtype, portable = np.dtype("f4"), True

    def __init__(self, chunk_rows):
        self.shape, self.grain = (CHUNKS * chunk_rows, 64), chunk_rows

    def read(self, start, stop, verify=False):
        return np.zeros((stop - start, 64), self.dtype)


def passes_over(source, memory, scheduler):
    dataset = Dataset(source, None, Schema(64))
    return Passes(Pipeline(dataset), MemoryPlan.of(dataset, memory), scheduler, Ledger(dataset))


@pytest.mark.parametrize(("chunk_rows", "most_tasks"), [(2**16, 2800), (2**6, 400)])
def test_many_chunks_make_few_small_tasks_on_a_hundred_workers(chunk_rows, most_tasks):
    graph = ClusterGraph(Admission([]), Placement({f"worker {n}": 1 for n in range(100)}))
    passes = passes_over(Zeros(chunk_rows), 10**9, None)
    work = Work(Checksum(), passes.pipeline, passes.plan.block_rows, verify=False)
    graph.of_pass(work, passes.spans, passes.plan)
    assert len(graph.tasks) < most_tasks
    assert sum(graph.marks.values()) == CHUNKS * chunk_rows * 256
    assert max(len(pickle.dumps(task)) for task in graph.tasks.values()) < 5000


def test_a_large_job_is_sent_once_and_no_worker_hands_it_on_more_than_twice():
    graph = ClusterGraph(Admission([]), Placement({f"worker {n}": 1 for n in range(100)}))
    passes, job = passes_over(Zeros(2**8), 10**9, None), EachBlock(np.ones(10**6).dot)
    graph.of_pass(Work(job, passes.pipeline, 2**16, verify=False), passes.spans, passes.plan)
    assert sum(len(pickle.dumps(task)) for task in graph.tasks.values()) < 1.2 * 8 * 10**6
    takers = {key: set() for key in graph.tasks if key[0].startswith(("orders", "copy"))}
    for key, task in graph.tasks.items():
        for source in task.dependencies & takers.keys():
            takers[source] |= {graph.workers[key]} - {graph.workers[source]}
    assert max(map(len, takers.values())) == 2


@pytest.mark.parametrize(
    ("n_rows", "fewest", "most"), [(10**4, 1, 1), (10**7, 8, 30), (10**9, 100, 100)]
)
def test_a_large_state_goes_only_to_workers_that_repay_it(n_rows, fewest, most):
    placement = Placement({f"worker {n}": 1 for n in range(100)}, row_seconds=1e-6)
    assert fewest <= placement.narrowed(n_rows, 300, 2**24).slots <= most


def test_a_slow_worker_sits_out_most_waves_and_returns_once_it_is_quick():
    placement, used = Placement(dict.fromkeys("abcd", 1)), []
    for seconds in [10] * 12 + [1] * 12:
        workers = [worker for worker, _ in placement.places(4, 1)]
        placement.learn([Timing(w, 100, seconds if w == "b" else 1) for w in workers])
        used.append("b" in workers)
    assert sum(used[:12]) == 2
    assert all(used[-3:])


def test_threads_get_a_few_tasks_each_and_any_number_gives_one_result(monkeypatch):
    sizes, get = [], schedulers.dask.threaded.get

    def counting_get(tasks, *arguments, **options):
        sizes.append(len(tasks))
        return get(tasks, *arguments, **options)

    monkeypatch.setattr(schedulers.dask.threaded, "get", counting_get)
    # A checksum is not associative, so it changes with the shape of the reduction.
    checksums = {
        passes_over(Zeros(7), 32 * 10**6, schedulers.Threads(threads)).run(Checksum())
        for threads in (1, 2, 3, 5)
    }
    assert len(checksums) == 1
    assert len(sizes) == 3 and max(sizes) < 16 * 5


def test_blas_keeps_to_one_thread_until_the_last_of_overlapping_fits_ends():
    def threads():
        return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    with threadpool_limits(2, "blas"):
        with one_blas_thread:
            with one_blas_thread:
                pass
            assert threads() == 1
        assert threads() == 2


def test_a_worker_compares_a_sample_of_many_chunks_and_still_tells_a_copy(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path / "X", data=np.ones((40, 2)), chunks=(1, 2))
    reader, looked_at, stat = ZarrReader.of(array), [], inventory._stat
    monkeypatch.setattr("streamhs.data.zarr.zarr_reader.MANY_CHUNKS", 32)
    monkeypatch.setattr(inventory, "_stat", lambda path: looked_at.append(path) or stat(path))
    reader.check_shared()
    assert len(looked_at) == 6
    for file in (tmp_path / "X").glob("c/*/0"):
        os.utime(file, (0, 0))
    with pytest.raises(DamageError):
        reader.check_shared()


def test_dask_does_not_hash_a_graph_to_name_it():
    class Unread:
        def __dask_tokenize__(self):
            raise AssertionError

    graph = ClusterGraph(Admission([]), Placement())
    graph.tasks["state"] = Unread()
    assert tokenize(graph.tasks) != tokenize(graph.tasks)
