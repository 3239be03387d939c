"""Runs passes on dask.distributed. Workers read the chunks, and return only results."""

import functools
import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import dask
import distributed
from dask.base import annotate

from streamhs.data.dataset import Dataset
from streamhs.data.reader import Reader
from streamhs.engine.cluster.admission import Admission, version_fault, version_probe
from streamhs.engine.cluster.graph import LARGE_BYTES, TASKS_PER_THREAD, ClusterGraph, Timed, ignore
from streamhs.engine.cluster.placement import USUAL_LINK_RATE, Placement
from streamhs.engine.memory_plan import LARGEST_TASK, MemoryPlan
from streamhs.engine.schedulers import step_in_turn
from streamhs.engine.task_graph import Reads, Wave, Work, joined
from streamhs.support.errors import ClusterError, StreamhsError
from streamhs.support.events import Advance, progress, warn

# These many waves are one graph. Only then does a state come back, to be checked or saved.
WAVES_AT_ONCE = 8
POLL_SECONDS = 0.25
MOST_SENDINGS = 4
TIMED_BYTES = 2**22

# Both can be set in dask's configuration. A warning comes after a fifth of either.
WORKER_TIMEOUT = ("streamhs.worker-timeout", "60s")
STALL_TIMEOUT = ("streamhs.stall-timeout", "600s")


@dataclass
class Cluster:
    client: Any
    admission: Admission
    placement: Placement = field(default_factory=Placement)
    waves_at_once: int = WAVES_AT_ONCE
    _checked: set[str] = field(default_factory=set)

    @classmethod
    def checked(cls, client: Any, dataset: Dataset | None = None) -> Self:
        readers = dataset.readers if dataset else []
        cluster = cls(client, Admission([reader for reader in readers if not reader.lazy]))
        if dataset and dataset.is_lazy:  # Each wave needs its own copy of the chunks' graph.
            cluster.waves_at_once = 1
        cluster._check_scheduler()
        cluster._wait_for_a_worker()
        return cluster

    @classmethod
    def attempt(
        cls,
        client: Any,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        readers: list[Reader],
    ) -> list[Any] | None:
        """`map`, or None if it fails. The client then does the work, and so meets any fault of
        the data itself. `checked` names those of the cluster, if the passes come to need it.
        """
        cluster = cls(client, Admission(readers))
        with suppress(StreamhsError, OSError, ValueError):
            cluster._check_scheduler()
            if cluster._check_new_workers():
                threads = max(cluster.placement.threads.values())
                return cluster.map(function, items, [1] * len(items), None, threads)
        return None

    @property
    def slots(self) -> int:
        return self.placement.slots

    def reduce(self, work: Work, spans: Reads, plan: MemoryPlan, advance: Advance) -> Any:
        results = self._results(lambda graph: graph.of_pass(work, spans, plan), advance, work)
        return functools.reduce(partial(joined, work.job.combine), results)

    def step(self, work: Work, waves: Sequence[Wave], advance: Advance) -> tuple[Any, list[Any]]:
        if work.pipeline.dataset.is_lazy:
            return step_in_turn(self, work, waves, advance)
        state, *kept = self._results(lambda graph: graph.of_waves(work, waves), advance, work)
        return state, [item for part in kept for item in part]

    def map(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        sizes: Sequence[int],
        title: str | None,
        threads: int = 1,
    ) -> list[Any]:
        """Each item's value, from a task that may run more than once. `sizes` are their bytes."""
        with progress(title, sum(sizes)) if title else nullcontext(ignore) as advance:
            results = self._results(lambda g: g.of_calls(function, items, sizes, threads), advance)
        for say, message in dict.fromkeys(said for _, all_said in results for said in all_said):
            say(message)
        return [value for value, _ in results]

    def task_size(self, n_rows: int, row_bytes: int) -> int:
        """How many of these rows to give to a task."""
        fair = -(-n_rows // (TASKS_PER_THREAD * self.slots))
        return max(min(fair, LARGEST_TASK // row_bytes), 1)

    def first_objection(self, probe: Callable[[], str | None]) -> str | None:
        """Call it on every worker."""
        with self._asking_scheduler():
            answers = self.client.run(probe, callback_timeout=_seconds(WORKER_TIMEOUT))
        return next(filter(None, answers.values()), None)

    def _results(
        self, build: Callable[[ClusterGraph], list[Any]], advance: Advance, work: Work | None = None
    ) -> list[Any]:
        """The values of the keys that `build` gives. It is sent again if all workers change."""
        state = work.job.footprint(work.block_rows).result if work else 0
        for _ in range(MOST_SENDINGS):
            self._check_new_workers()
            if state >= LARGE_BYTES and self.placement.link_rate is None:
                self._time_a_link(min(state, TIMED_BYTES))
            graph = ClusterGraph(self.admission, self.placement)
            with suppress(_WorkersReplaced):
                results = self._computed(graph, build(graph), advance)
                timings = [timing for result in results for timing in result.timings]
                self.placement.learn(timings, state >= LARGE_BYTES)
                return [result.value for result in results]
        raise ClusterError(
            f"All the workers were lost {MOST_SENDINGS} times in one pass. Check their logs and "
            "memory limits; --checkpoint keeps the passes that finish."
        )

    def _time_a_link(self, n_bytes: int) -> None:
        """dask's own estimate takes dozens of transfers to move, and none are made if it is low."""
        if len(workers := self.placement.quickest_first) > 1:
            options = {"workers": workers[:1], "callback_timeout": _seconds(WORKER_TIMEOUT)}
            self.placement.link_rate = USUAL_LINK_RATE
            with suppress(OSError, KeyError):  # One of the two is lost, which a pass survives.
                answers = self.client.run(_link_rate, workers[1], n_bytes, **options)
                self.placement.link_rate = answers[workers[0]]

    def _computed(self, graph: ClusterGraph, keys: list[Any], advance: Advance) -> list[Timed]:
        with (
            self._asking_scheduler(),
            annotate(workers=defaultdict(list, graph.workers).__getitem__),
            annotate(allow_other_workers=True),
            # dask would warn that a large model is data, which workers should load themselves.
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}),
        ):
            futures = self.client.get(graph.tasks, [*keys, *graph.marks], sync=False)
        roots, done = futures[: len(keys)], futures[len(keys) :]
        pending = dict(zip(done, graph.marks.values(), strict=True))
        graph.tasks.clear()  # They hold a copy of the job.
        try:
            self._wait(roots, pending, advance, bool(graph.workers))
            for failed in (root for root in roots if root.status in ("error", "cancelled")):
                failed.result()
            timeout = _seconds(STALL_TIMEOUT)
            return list(self.client.sync(self._gathered, roots, callback_timeout=timeout))
        except (ClusterError, _WorkersReplaced):
            raise
        except Exception as error:
            self._check_new_workers()  # One that has just joined may be the real cause.
            if isinstance(error, distributed.KilledWorker | CancelledError | TimeoutError):
                raise ClusterError(
                    f"The cluster lost the pass ({error}). Check the workers' logs and memory "
                    "limits; --checkpoint keeps the passes that finish."
                ) from None
            raise
        finally:
            for future in (*roots, *pending):  # This also cancels what has not run.
                future.release()

    async def _gathered(self, futures: list[Any]) -> Any:
        return await self.client.gather(futures, asynchronous=True)

    def _check_scheduler(self) -> None:
        with self._asking_scheduler():
            found = self.client.run_on_scheduler(
                version_probe(), callback_timeout=_seconds(WORKER_TIMEOUT)
            )
        if fault := version_fault(found):
            raise ClusterError(f"The dask scheduler {fault}")

    def _wait_for_a_worker(self) -> None:
        if self._check_new_workers():
            return
        # An adaptive cluster starts a worker only once a task is waiting for one.
        with self._asking_scheduler():
            demand = self.client.submit(ignore, None, pure=False)
        waiting = _Patience(WORKER_TIMEOUT, "The cluster has no workers")
        try:
            while not self._check_new_workers():
                waiting.check()
                time.sleep(POLL_SECONDS)
        finally:
            demand.release()

    def _wait(
        self, roots: list[Any], pending: dict[Any, int], advance: Advance, is_placed: bool
    ) -> None:
        stalled = _Patience(STALL_TIMEOUT, "No task of the pass has finished")
        deserted = _Patience(WORKER_TIMEOUT, "The cluster has no workers")
        known = set(self.placement.threads)
        finished, ends = threading.Event(), itertools.count(1)

        def end(root: Any) -> None:
            if next(ends) == len(roots) or root.status != "finished":
                finished.set()

        for root in roots:
            root.add_done_callback(end)
        while not finished.wait(POLL_SECONDS):
            for mark in [mark for mark in pending if mark.done()]:
                advance(pending.pop(mark))
                mark.release()  # Or its task would be run again if its worker died.
                stalled.reset()
            if workers := set(self._workers()):
                if is_placed and not workers & known:
                    raise _WorkersReplaced
                known = workers
                deserted.reset()
            deserted.check()
            stalled.check()
        advance(sum(pending.values()))

    @contextmanager
    def _asking_scheduler(self) -> Iterator[None]:
        gone = ClusterError(
            "The dask scheduler is gone or does not answer. Restart it and run again; "
            "--checkpoint keeps the passes that finish."
        )
        if self.client.status != "running":
            raise gone
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self.client.status != "running":
                raise gone from None
            raise

    def _workers(self) -> dict[str, int]:
        with self._asking_scheduler():
            return dict(self.client.nthreads(callback_timeout=_seconds(WORKER_TIMEOUT)))

    def _check_new_workers(self) -> bool:
        """Check each worker once, and say whether there are any."""
        workers = self.placement.threads = self._workers()
        if new := sorted(set(workers) - self._checked):
            self._ask(new, version_probe(), version_fault, WORKER_TIMEOUT)
            self._ask(new, self.admission.fault, lambda fault: fault, STALL_TIMEOUT)
            self._checked.update(new)
        return bool(workers)

    def _ask(
        self,
        workers: list[str],
        probe: Callable[[], Any],
        fault_of: Callable[[Any], str | None],
        timeout: tuple[str, str],
    ) -> None:
        with self._asking_scheduler():
            try:
                answers = self.client.run(
                    probe, workers=workers, on_error="return", callback_timeout=_seconds(timeout)
                )
            except TimeoutError:
                answers = {" or ".join(workers): RuntimeError("it does not answer")}
        for worker, answer in answers.items():
            if isinstance(answer, OSError):  # It died just now, which a pass survives.
                continue
            if isinstance(answer, Exception):
                raise ClusterError(f"Worker {worker} cannot be checked ({answer}). Restart it.")
            if fault := fault_of(answer):
                raise ClusterError(f"Worker {worker} {fault}")


class _WorkersReplaced(Exception):
    """If a placed task finds no worker at all, dask never offers it to those that join later."""


class _Patience:
    """Warns when a wait grows long, and gives up when it grows too long."""

    def __init__(self, setting: tuple[str, str], trouble: str) -> None:
        self._setting, self._limit, self._trouble = setting[0], _seconds(setting), trouble
        self.reset()

    def reset(self) -> None:
        self._since, self._warned = time.monotonic(), False

    def check(self) -> None:
        waited = time.monotonic() - self._since
        if waited > self._limit / 5 and not self._warned:
            warn(f"{self._trouble}. Waiting for up to {self._limit:g} s.")
            self._warned = True
        if waited > self._limit:
            raise ClusterError(
                f"{self._trouble} after {self._limit:g} s. Start or check the workers, "
                f"or raise {self._setting} in dask's configuration."
            )


async def _link_rate(other: str, n_bytes: int, dask_worker: Any) -> float:
    """The better of two round trips, the first of which also connects."""
    payload, seconds = os.urandom(n_bytes), []
    for _ in range(2):
        started = time.perf_counter()
        await dask_worker.rpc(other).echo(data=payload)
        seconds.append(time.perf_counter() - started)
    return 2 * n_bytes / min(seconds)


def _seconds(setting: tuple[str, str]) -> float:
    value = dask.config.get(*setting)
    try:
        return float(dask.utils.parse_timedelta(value))
    except (KeyError, ValueError, TypeError, IndexError):
        raise ClusterError(
            f"{setting[0]} is {value!r} in dask's configuration. Give a time, such as 60s."
        ) from None
