"""Where the tasks of a pass run: on local threads, or on a dask cluster."""

import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import dask.threaded

from streamhs.data.dataset import Dataset
from streamhs.data.pipeline import SamplePipeline
from streamhs.data.reader import Reader
from streamhs.engine.job import LaneJob
from streamhs.engine.memory_plan import MemoryPlan, wanted_threads
from streamhs.engine.side_by_side import side_by_side
from streamhs.engine.task_graph import Reads, Wave, Work, build_graph, joined, over_tree
from streamhs.support.events import Advance, notice
from streamhs.support.forks import active_client
from streamhs.support.sizes import MIB, format_size

# Enough for threads to finish together, and few enough that dask's overhead does not show.
TASKS_PER_THREAD = 4
# On less data than this, idle threads cost no time that anyone would notice.
WORTH_A_WORD = 256 * MIB


class Scheduler(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    @property
    def waves_at_once(self) -> int:
        """How many it pays to give to `step`. That changes no result."""

    def reduce(self, work: Work, spans: Reads, plan: MemoryPlan, advance: Advance) -> Any: ...

    def step(self, work: Work, waves: Sequence[Wave], advance: Advance) -> tuple[Any, list[Any]]:
        """The state of a `LaneJob` after these waves, and what it keeps of them."""


@dataclass(frozen=True)
class Threads:
    slots: int
    spare: int = 0
    """The bytes that they may use beyond the budget."""
    waves_at_once = 1

    def reduce(self, work: Work, spans: Reads, plan: MemoryPlan, advance: Advance) -> Any:
        abandoned = threading.Event()
        work = replace(work, advance=advance, abandoned=abandoned)
        threads = min(self.slots, plan.threads_with(self.spare))
        if min(len(spans), threads) == 1 and not work.pipeline.dataset.is_lazy:
            return work.fold(spans)
        spans_per_task = -(-len(spans) // (TASKS_PER_THREAD * threads))
        if isinstance(work.pipeline, SamplePipeline):  # A fit makes hundreds of such passes.
            size = max(spans_per_task, work.leaf_spans)
            parts = over_tree(spans, size, lambda part: [part], operator.add)
            results = side_by_side(work.fold, parts, threads)[::-1]
            return over_tree(spans, size, lambda _: results.pop(), partial(joined, work.job.add))
        graph = build_graph(work, spans, plan.bounds, spans_per_task)
        try:
            result = dask.threaded.get(graph.tasks, graph.root, num_workers=threads)
        finally:
            abandoned.set()  # After an error or Ctrl-C, running tasks stop at their next span.
        graph.release()
        return result

    def step(self, work: Work, waves: Sequence[Wave], advance: Advance) -> tuple[Any, list[Any]]:
        return step_in_turn(self, work, waves, advance)


def step_in_turn(
    scheduler: Scheduler, work: Work, waves: Sequence[Wave], advance: Advance
) -> tuple[Any, list[Any]]:
    """`step`, with each wave as a pass that is merged in this process."""
    job, kept = work.job, list[Any]()
    assert isinstance(job, LaneJob)
    for wave in waves:
        own = replace(work, job=job.for_wave(*wave.shape), leaf_spans=wave.plan.leaf_spans)
        if (total := scheduler.reduce(own, wave.lanes, wave.plan, advance)) is not None:
            job, kept = job.after(total), kept + job.kept(total)
    return job.state, kept


def choose_scheduler(
    dataset: Dataset, plan: MemoryPlan, n_jobs: int | None, spare: int
) -> Scheduler:
    """The active dask Client if there is one and workers can reach the data, or else threads."""
    if client := usable_client():
        if all(reader.portable for reader in dataset.readers):
            from streamhs.engine.cluster.scheduler import Cluster

            return Cluster.checked(client, dataset)
        notice("The data is in this process's memory, so it is read here and not on the cluster.")
    wanted = wanted_threads(n_jobs, dataset.features.remote)
    threads = Threads(min(wanted, plan.threads_with(spare)), spare)
    is_long = dataset.n_rows * plan.row_bytes >= WORTH_A_WORD
    if is_long and (need := memory_for_all_threads(threads, dataset, plan, n_jobs)):
        notice(
            f"The memory budget has room for only {threads.slots} of {wanted} threads. "
            f"To use them all, pass --memory {format_size(need)}."
        )
    return threads


def on_workers(
    function: Callable[[Any], Any], items: Sequence[Any], readers: list[Reader]
) -> list[Any] | None:
    """A `Delegate`, for the active dask Client."""
    if not (client := usable_client()):
        return None
    from streamhs.engine.cluster.scheduler import Cluster

    return Cluster.attempt(client, function, items, readers)


def usable_client() -> Any:
    """The active dask Client, unless waiting for its tasks could block them."""
    client = active_client()
    return client if client and not _holds_a_worker_thread(client) else None


def _holds_a_worker_thread(client: Any) -> bool:
    """A task that waited for other tasks could hold the only thread that would run them."""
    from distributed.threadpoolexecutor import thread_state

    # `proceed` is false in a task that has seceded, and unset in a thread that a task started.
    return bool(getattr(thread_state, "proceed", client.id.startswith("Client-worker-")))


def memory_for_all_threads(
    scheduler: Scheduler, dataset: Dataset, plan: MemoryPlan, n_jobs: int | None
) -> int | None:
    """A budget that would do, if this one holds back threads that have work to do."""
    wanted = min(wanted_threads(n_jobs, dataset.features.remote), len(plan.bounds) - 1)
    if not isinstance(scheduler, Threads) or scheduler.slots >= wanted:
        return None
    memory = plan.memory  # Spans grow with the budget, so the need cannot be scaled up from it.
    while MemoryPlan.of(dataset, memory).max_threads < wanted:
        memory += memory // 8
    return memory
