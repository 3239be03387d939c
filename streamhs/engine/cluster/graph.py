"""The graph that a cluster is sent for a pass, or for several waves.

It computes the same tree as threads do. A large job or state leaves the client once, and workers
hand it on to each other. They also merge each wave, so only the last state comes back.
"""

import pickle
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import distributed
from dask.base import normalize_token
from dask.task_spec import Task, TaskRef
from distributed.protocol.pickle import dumps

from streamhs.engine.cluster.admission import Admission
from streamhs.engine.cluster.placement import Placement, Timing
from streamhs.engine.job import LaneJob
from streamhs.engine.memory_plan import LARGEST_TASK, MemoryPlan
from streamhs.engine.task_graph import Reads, Wave, Work, build_graph, joined, over_tree
from streamhs.support.events import recorded

# A task costs the scheduler milliseconds, and a lost one is redone whole.
TASKS_PER_THREAD = 2
# Anything smaller is copied into each task, and a task combines up to SMALL_INPUTS such results.
LARGE_BYTES, SMALL_INPUTS = 2**16, 8
# Progress is shown by about this many of the tasks that run at once.
MARKS_AT_ONCE = 4

Tree = int | tuple["Tree", "Tree"]
"""A reading task's number, or the two halves of a sum."""


class Timed(NamedTuple):
    value: Any
    timings: list[Timing]
    kept: Sequence[Any] = ()
    """What some lanes keep. It goes to the client from where it was read, and not up the tree."""


class Orders(NamedTuple):
    """What all the tasks of a graph share."""

    work: Any
    """A `Work`, or a function to call."""
    admission: Admission
    threads: int


class Tasks(dict[Any, Any]):
    """dask names a graph by a hash of its printed contents, which takes a second for 16 MB."""


normalize_token.register(Tasks, lambda _: uuid.uuid4().hex)


@dataclass
class ClusterGraph:
    admission: Admission
    placement: Placement
    tasks: Tasks = field(default_factory=Tasks)
    workers: dict[Any, str] = field(default_factory=dict)
    """Where each task should run."""
    marks: dict[Any, int] = field(default_factory=dict)
    """Tiny tasks that each end when this many more bytes are read. Holding one keeps no result."""
    _name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def of_pass(self, work: Work, spans: Reads, plan: MemoryPlan) -> list[Any]:
        """Add the tasks of a pass, and give the keys of `Timed` results that join to its own."""
        if work.pipeline.dataset.is_lazy:
            return [self._of_lazy_pass(work, spans, plan)]
        size = work.job.footprint(plan.block_rows).result
        self._narrow(work, spans, plan, size)
        tree, parts = self._split(spans, plan)
        places = self.placement.places(len(parts), plan.max_threads)
        orders = self._sent(Orders(work, self.admission, plan.max_threads), places)
        leaves = self._leaves([partial(_read, part) for part in parts], places, orders)
        self._mark(leaves, _sizes(parts, plan))
        # Rows come back over all the links at once, and not through one worker's.
        return leaves if work.job.only_joins else [self._summed(tree, leaves, orders, size)]

    def of_waves(self, work: Work, waves: Sequence[Wave]) -> list[Any]:
        """Add the tasks of some waves. The `Timed` results are the last state, and what is kept."""
        job, threads = work.job, min(wave.plan.max_threads for wave in waves)
        assert isinstance(job, LaneJob)
        size = job.footprint(work.block_rows).result
        self._narrow(work, waves[0].lanes, waves[0].plan, size)
        splits = [self._split(wave.lanes, wave.plan) for wave in waves]
        all_places = [self.placement.places(len(parts), threads) for _, parts in splits]
        stateless = Orders(replace(work, job=job.with_state(None)), self.admission, threads)
        orders = self._sent(stateless, [place for places in all_places for place in places])
        head, kept = all_places[0][0][0], []
        state = self._add("state", head, pickle.loads, dumps(job.state))
        for wave, (tree, parts), places in zip(waves, splits, all_places, strict=True):
            steps = [partial(_step, part, wave.shape, wave.plan.leaf_spans) for part in parts]
            leaves = self._leaves(steps, places, orders, self._handed_on(state, size, places))
            self._mark(leaves, _sizes(parts, wave.plan))
            total = TaskRef(self._summed(tree, leaves, orders, size))
            kept += [self._add("keep", self.workers.get(k, ""), _keep, TaskRef(k)) for k in leaves]
            state = self._add("merge", head, _merge, orders[head], TaskRef(state), total)
        return [self._add("collect", head, partial(Timed, timings=[]), TaskRef(state)), *kept]

    def of_calls(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        sizes: Sequence[int],
        threads: int,
    ) -> Any:
        """Add a task for each item, whose `Timed` result is its value and what was said."""
        places = self.placement.places(len(items), threads)
        orders = self._sent(Orders(function, self.admission, threads), places)
        calls = [
            self._add("write", worker, partial(_call, item), orders[worker])
            for item, (worker, _) in zip(items, places, strict=True)
        ]
        self._mark(calls, sizes)
        return calls

    def _of_lazy_pass(self, work: Work, spans: Reads, plan: MemoryPlan) -> Any:
        """dask places these tasks, beside the chunks that it computes for them."""
        graph = build_graph(work, spans, plan.bounds, 1)
        self.tasks.update(graph.tasks)
        for key, n_bytes in graph.leaves.items():
            guarded = partial(self.admission.guarded, plan.max_threads, self.tasks[key].func)
            self.tasks[key] = Task(key, guarded, *self.tasks[key].args)
            self.marks[self._add("done", "", ignore, TaskRef(key))] = n_bytes
        return self._add("collect", "", partial(Timed, timings=[]), TaskRef(graph.root))

    def _add(self, kind: str, worker: str, function: Callable[..., Any], *inputs: Any) -> Any:
        key = f"{kind}-{self._name}", len(self.tasks)
        self.tasks[key] = Task(key, function, *inputs)
        if worker:
            self.workers[key] = worker
        return key

    def _narrow(self, work: Work, reads: Reads, plan: MemoryPlan, size: int) -> None:
        if size >= LARGE_BYTES:
            n_rows, is_remote = sum(r.n_rows for r in reads), work.pipeline.dataset.features.remote
            self.placement = self.placement.narrowed(n_rows, plan.row_bytes, size, is_remote)

    def _leaves(
        self, functions: Sequence[Any], places: list[tuple[str, int]], *inputs: dict[str, Any]
    ) -> list[Any]:
        """The reading tasks. Each gets its worker's own of the `inputs`."""
        # An idle worker takes over tasks that are ready. One that was left out must find none.
        placement, leaves = self.placement, list[Any]()
        is_in_turn = placement.leaves_some_out or bool(placement.slowness)
        for number, (function, place) in enumerate(zip(functions, places, strict=True)):
            waits = is_in_turn and number and places[number - 1] == place
            own = [*(each[place[0]] for each in inputs), *([TaskRef(leaves[-1])] if waits else [])]
            leaves.append(self._add("read", place[0], function, *own))
        return leaves

    def _split(self, reads: Reads, plan: MemoryPlan) -> tuple[Tree, list[Reads]]:
        """The top of the tree, and the reads below each of its ends."""
        fitting = LARGEST_TASK // max(plan.row_bytes * reads[0].n_rows, 1)
        fair = -(-len(reads) // (TASKS_PER_THREAD * self.placement.slots))
        size, parts = max(min(fair, fitting), plan.leaf_spans), []

        def leaf(part: Reads) -> Tree:
            parts.append(part)
            return len(parts) - 1

        def node(earlier: Tree, later: Tree) -> Tree:
            return earlier, later

        return over_tree(reads, size, leaf, node), parts

    def _sent(self, orders: Orders, places: list[tuple[str, int]]) -> dict[str, Any]:
        """For each worker, an input that gives its tasks the orders."""
        pickled = dumps(orders)
        if len(pickled) < LARGE_BYTES:
            return {worker: Task(None, pickle.loads, pickled) for worker, _ in places}
        first = self._add("orders", places[0][0], pickle.loads, pickled)
        return self._handed_on(first, len(pickled), places)

    def _handed_on(self, key: Any, size: int, places: list[tuple[str, int]]) -> dict[str, Any]:
        """Each worker's copy of a value that the first has. None sends a large one over twice."""
        workers = list(dict.fromkeys(worker for worker, _ in places))
        if size < LARGE_BYTES:
            return dict.fromkeys(workers, TaskRef(key))
        copies = [TaskRef(key)]
        for index, worker in enumerate(workers[1:], 1):
            source = copies[(index - 1) // 2]
            has_children = 2 * index + 1 < len(workers)
            copy = TaskRef(self._add("copy", worker, _same, source)) if has_children else source
            copies.append(copy)
        return dict(zip(workers, copies, strict=True))

    def _mark(self, leaves: list[Any], sizes: Sequence[int]) -> None:
        stride = max(self.placement.slots // MARKS_AT_ONCE, 1)
        for first in range(0, len(leaves), stride):
            mark = self._add("done", "", ignore, TaskRef(leaves[first]))
            self.marks[mark] = sum(sizes[first : first + stride])

    def _summed(self, tree: Tree, leaves: list[Any], orders: dict[str, Any], size: int) -> Any:
        """The key of a tree's sum. Large results are added in pairs, over many links at once."""
        if isinstance(tree, int):
            return leaves[tree]
        inputs: list[Any] = []

        def top(node: Tree, room: int) -> Tree:
            if room > 1 and not isinstance(node, int):
                return top(node[0], room // 2), top(node[1], room // 2)
            inputs.append(self._summed(node, leaves, orders, size))
            return len(inputs) - 1

        combine = partial(_combine, top(tree, SMALL_INPUTS if size < LARGE_BYTES else 2))
        worker = self.workers.get(inputs[0], "")
        return self._add("combine", worker, combine, orders[worker], *map(TaskRef, inputs))


def ignore(_: Any) -> None:
    return None


def _same(value: Any) -> Any:
    return value


def _sizes(parts: list[Reads], plan: MemoryPlan) -> list[int]:
    return [plan.row_bytes * sum(read.n_rows for read in part) for part in parts]


def _call(item: Any, orders: Orders) -> Timed:
    with recorded() as said:
        return Timed((orders.admission.guarded(orders.threads, orders.work, item), said), [])


def _read(reads: Reads, orders: Orders, *_: Timed) -> Timed:
    def timed() -> Timed:
        started, value = time.monotonic(), orders.work.fold(reads)
        worker, n_rows = distributed.get_worker().address, sum(read.n_rows for read in reads)
        return Timed(value, [Timing(worker, n_rows, time.monotonic() - started)])

    return orders.admission.guarded(orders.threads, timed)  # type: ignore[no-any-return]


def _step(
    lanes: Reads, shape: Any, leaf_spans: int, orders: Orders, state: Any, *_: Timed
) -> Timed:
    job = _lane_job(orders).with_state(state).for_wave(*shape)
    read = _read(lanes, orders._replace(work=replace(orders.work, job=job, leaf_spans=leaf_spans)))
    if read.value is None:
        return read
    return Timed(job.without_kept(read.value), read.timings, job.kept(read.value))


def _combine(tree: Tree, orders: Orders, *inputs: Timed) -> Timed:
    def total(node: Tree) -> Any:
        if isinstance(node, int):
            return inputs[node].value
        return joined(orders.work.job.combine, *map(total, node))

    return Timed(total(tree), [timing for part in inputs for timing in part.timings])


def _merge(orders: Orders, state: Any, total: Timed) -> Any:
    if total.value is None:
        return state
    return _lane_job(orders).with_state(state).after(total.value).state


def _keep(leaf: Timed) -> Timed:
    return Timed(leaf.kept, leaf.timings)


def _lane_job(orders: Orders) -> LaneJob[Any]:
    assert isinstance(orders.work.job, LaneJob)
    return orders.work.job
