import pickle

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from streamhs.data.dataset import Dataset
from streamhs.data.pipeline import Pipeline
from streamhs.data.reader import Reader
from streamhs.engine import schedulers
from streamhs.engine.blas import one_blas_thread
from streamhs.engine.cluster.admission import Admission
from streamhs.engine.cluster.scheduler import Cluster
from streamhs.engine.gather import Checksum
from streamhs.engine.ledger import Ledger
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Work
from streamhs.model.schema import Schema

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


@pytest.mark.parametrize(("chunk_rows", "most_tasks"), [(2**16, 6500), (2**6, 800)])
def test_many_chunks_make_few_small_tasks_on_a_hundred_workers(chunk_rows, most_tasks):
    cluster = Cluster(None, Admission([]), slots=100)
    passes = passes_over(Zeros(chunk_rows), 10**9, cluster)
    work = Work(Checksum(), passes.pipeline, passes.plan.block_rows, verify=False)
    graph, marks = cluster._graph(work, passes.spans, passes.plan)
    assert len(graph.tasks) < most_tasks
    assert sum(marks.values()) == CHUNKS * chunk_rows * 256
    assert len(pickle.dumps(graph.tasks[next(iter(graph.leaves))])) < 5000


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
