"""Where the tasks of a pass run: on local threads, or on a dask cluster."""

import threading
from dataclasses import dataclass, replace
from typing import Any, Protocol

import dask.threaded

from streamhs.data.dataset import Dataset
from streamhs.engine.memory_plan import MemoryPlan, wanted_threads
from streamhs.engine.task_graph import Span, Work, build_graph
from streamhs.support.events import Advance, notice
from streamhs.support.forks import active_client

# Enough for threads to finish together, and few enough that dask's overhead does not show.
TASKS_PER_THREAD = 4


class Scheduler(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    def reduce(self, work: Work, spans: list[Span], plan: MemoryPlan, advance: Advance) -> Any: ...


@dataclass(frozen=True)
class Threads:
    slots: int

    def reduce(self, work: Work, spans: list[Span], plan: MemoryPlan, advance: Advance) -> Any:
        abandoned = threading.Event()
        work = replace(work, advance=advance, abandoned=abandoned)
        threads = min(self.slots, plan.max_threads)
        if min(len(spans), threads) == 1 and not work.pipeline.dataset.is_lazy:
            return work.fold(spans)
        spans_per_task = -(-len(spans) // (TASKS_PER_THREAD * threads))
        graph = build_graph(work, spans, plan.bounds, spans_per_task)
        try:
            return dask.threaded.get(graph.tasks, graph.root, num_workers=threads)
        finally:
            abandoned.set()  # After an error or Ctrl-C, running tasks stop at their next span.


def choose_scheduler(dataset: Dataset, plan: MemoryPlan, n_jobs: int | None) -> Scheduler:
    """The active dask Client if there is one and workers can reach the data, or else threads."""
    if client := active_client():
        if all(reader.portable for reader in dataset.readers):
            from streamhs.engine.cluster.scheduler import Cluster

            return Cluster.checked(client, dataset)
        notice("The data is in this process's memory, so it is read here and not on the cluster.")
    return Threads(min(wanted_threads(n_jobs, dataset.features.remote), plan.max_threads))
